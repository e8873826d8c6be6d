//! Which engine serves a path. Only Vault knows, so it is asked (LEGATE-SEC-006).

use parking_lot::Mutex;
use serde::Deserialize;
use vaultrs::api::kv1::requests::GetSecretRequest;

use super::cluster::{Data, Kind, parse};
use super::session::Session;
use crate::{Cause, StoreError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    KvV1,
    KvV2,
    /// Read as it is. Most such engines issue a new credential, under a lease.
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Mount {
    /// With no final slash.
    pub(super) path: String,
    pub(super) engine: Engine,
}

impl Mount {
    fn holds(&self, path: &str) -> bool {
        path.strip_prefix(&self.path).is_some_and(|rest| rest.starts_with('/'))
    }

    pub(super) fn relative<'p>(&self, path: &'p str) -> &'p str {
        path.get(self.path.len() + 1..).unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Description {
    path: String,
    #[serde(rename = "type")]
    engine: String,
    options: Option<Options>,
}

#[derive(Deserialize)]
struct Options {
    version: Option<String>,
}

/// The mounts that references have led to so far.
#[derive(Default)]
pub(super) struct Mounts(Mutex<Vec<Mount>>);

impl Mounts {
    pub(super) async fn of(&self, path: &str, session: &Session) -> Result<Mount, StoreError> {
        let known = self.0.lock().iter().find(|mount| mount.holds(path)).cloned();
        match known {
            Some(mount) => Ok(mount),
            None => self.look_up(path, session).await,
        }
    }

    /// Asks as `vault kv get` does, which needs no policy beyond the one for the secret.
    pub(super) async fn look_up(&self, path: &str, session: &Session) -> Result<Mount, StoreError> {
        let request = || GetSecretRequest { mount: "sys/internal/ui/mounts".into(), path: path.into() };
        let (answer, _) = session
            .call(Kind::Plain, request)
            .await
            .map_err(|error| error.about("finding the engine that is mounted there"))?;
        let description = parse::<Data<Description>>(&answer)?.data;
        let version = description.options.and_then(|options| options.version);
        let engine = match (description.engine.as_str(), version.as_deref()) {
            ("kv", Some("2")) => Engine::KvV2,
            ("kv" | "generic", _) => Engine::KvV1,
            // Behind a namespace's prefix, these get past the check that the reference had at load.
            ("system" | "token" | "identity" | "ns_system" | "ns_token" | "ns_identity", _) => {
                return Err(Cause::Denied.because("Vault's auth/, sys/ and identity/ are never read"));
            }
            _ => Engine::Other,
        };
        let mount = Mount { path: description.path.trim_end_matches('/').to_owned(), engine };
        if !mount.holds(path) {
            return Err(Cause::NotFound.because("the path must start with an engine and go on to a secret; a namespace goes in the store's `namespace`"));
        }
        let mut known = self.0.lock();
        known.retain(|stale| !stale.holds(path));
        known.push(mount.clone());
        Ok(mount)
    }
}
