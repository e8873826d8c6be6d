//! Writing a secret to a store.

use std::time::Instant;

use anyhow::anyhow;
use legate_daemon::build_dialer_and_stores;
use legate_policy::{AgentConfig, SecretRef};
use legate_resolvers::{Secret, Stores};

use crate::Directories;

/// This is the largest secret that AWS Secrets Manager accepts.
pub const MAX_SECRET_BYTES: usize = 64 << 10;

/// Whether `reference` is under its store's `writable` list.
pub(crate) fn is_writable(reference: &SecretRef, config: &AgentConfig) -> bool {
    let location = reference.location();
    config.stores.get(location.store()).is_some_and(|store| store.may_write(location.path()))
}

/// Whether a secret can be read at `reference`.
pub(crate) async fn exists(reference: &SecretRef, stores: &Stores) -> bool {
    stores.resolve(&[(String::new(), reference.clone())].into(), Instant::now()).await.is_ok()
}

/// Returns a reference into one of the configured stores, to show as an example. A writable store is preferred.
pub(crate) fn example_reference(config: &AgentConfig, name: &str, field: &str) -> Option<String> {
    let examples =
        config.stores.iter().map(|(store, kind)| format!("{store}:{}", kind.example_location(name, field)));
    examples.min_by_key(|example| !example.parse().is_ok_and(|reference| is_writable(&reference, config)))
}

/// Stores a secret at `reference`. Unless `may_replace` is set, a secret that is there already stays.
///
/// `read_value` supplies the secret. It is called only after the reference has been checked.
pub async fn put(
    reference: &SecretRef,
    may_replace: bool,
    read_value: impl FnOnce() -> anyhow::Result<Secret>,
    directories: &Directories,
) -> anyhow::Result<Result<(), String>> {
    let config = directories.config().agent()?;
    config.check_reference(reference).map_err(|error| anyhow!(error))?;
    let (_, stores) = build_dialer_and_stores(&directories.config(), &config, &directories.caller())?;

    let value = read_value()?;
    let written = match !may_replace && exists(reference, &stores).await {
        true => {
            Err(format!("{reference} holds a secret already; use that secret, or choose another reference"))
        }
        false => stores.write(reference, &value).await.map_err(|error| error.to_string()),
    };
    stores.shut_down().await;
    Ok(written)
}
