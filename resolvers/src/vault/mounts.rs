//! Asks Vault which engine serves a path, because only Vault knows (LEGATE-SEC-006).

use parking_lot::Mutex;
use serde::Deserialize;
use vaultrs::api::kv1::requests::GetSecretRequest;

use super::cluster::{Data, RequestKind, parse};
use super::session::Session;
use crate::{Cause, StoreError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    KvV1,
    KvV2,
    /// Any other engine. The path is read unchanged. Most such engines issue a new credential with a lease.
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Mount {
    /// The mount's path, without a trailing slash.
    pub(super) path: String,
    pub(super) engine: Engine,
}

impl Mount {
    fn contains(&self, path: &str) -> bool {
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

/// The mounts that have been looked up so far.
#[derive(Default)]
pub(super) struct Mounts(Mutex<Vec<Mount>>);

impl Mounts {
    pub(super) async fn of(&self, path: &str, session: &Session) -> Result<Mount, StoreError> {
        let known = self.0.lock().iter().find(|mount| mount.contains(path)).cloned();
        match known {
            Some(mount) => Ok(mount),
            None => self.look_up(path, session).await,
        }
    }

    /// Uses the same endpoint as `vault kv get`. The endpoint needs no policy besides the policy for the
    /// secret.
    pub(super) async fn look_up(&self, path: &str, session: &Session) -> Result<Mount, StoreError> {
        let request = || GetSecretRequest { mount: "sys/internal/ui/mounts".into(), path: path.into() };
        let (response, _) = session
            .call(RequestKind::Idempotent, request)
            .await
            .map_err(|error| error.about("finding the engine that is mounted there"))?;
        let description = parse::<Data<Description>>(&response)?.data;
        let version = description.options.and_then(|options| options.version);
        let engine = match (description.engine.as_str(), version.as_deref()) {
            ("kv", Some("2")) => Engine::KvV2,
            ("kv" | "generic", _) => Engine::KvV1,
            // References to these engines are refused when the config is loaded, but a namespace prefix
            // bypasses that check.
            ("system" | "token" | "identity" | "ns_system" | "ns_token" | "ns_identity", _) => {
                return Err(Cause::Denied.because("Vault's auth/, sys/ and identity/ are never read"));
            }
            _ => Engine::Other,
        };
        let mount = Mount { path: description.path.trim_end_matches('/').to_owned(), engine };
        if !mount.contains(path) {
            return Err(Cause::NotFound.because("the path must be an engine's mount path followed by a secret's name; put a namespace in the store's `namespace`"));
        }
        let mut known = self.0.lock();
        known.retain(|stale| !stale.contains(path));
        known.push(mount.clone());
        Ok(mount)
    }
}
