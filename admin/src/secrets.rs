//! Writing a secret to a store, for `legate secrets put`.

use anyhow::anyhow;
use legate_daemon::build_dialer_and_stores;
use legate_policy::SecretRef;
use legate_resolvers::Secret;

use crate::Directories;

/// Stores a secret at `reference`.
///
/// `read_value` supplies the secret. It is called only after the reference has been checked.
pub async fn put(
    reference: &SecretRef,
    read_value: impl FnOnce() -> anyhow::Result<Secret>,
    directories: &Directories,
) -> anyhow::Result<Result<(), String>> {
    let config = directories.config().agent()?;
    config.check_reference(reference).map_err(|error| anyhow!(error))?;
    let (_, stores) = build_dialer_and_stores(&directories.config(), &config, &directories.caller())?;

    let written = stores.write(reference, &read_value()?).await;
    stores.shut_down().await;
    Ok(written.map_err(|error| error.to_string()))
}
