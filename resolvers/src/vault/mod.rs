//! Vault and OpenBao: reading a path in whichever engine is mounted there.

mod api;
mod mounts;

use legate_dial::ServiceClient;
use legate_policy::{Location, Selector, VaultStore};
use serde::Deserialize;
use serde_json::value::RawValue;
use vaultrs::api::kv1::requests::GetSecretRequest;
use vaultrs::api::kv2::requests::ReadSecretRequest;

use self::api::Api;
use self::mounts::{Engine, Mount, Mounts};
use crate::{Cause, Secret, StoreError};

pub(crate) struct Vault {
    api: Api,
    mounts: Mounts,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
}

impl Vault {
    pub(crate) fn new(config: &VaultStore, http: ServiceClient) -> Self {
        Self { api: Api::new(config, http), mounts: Mounts::default() }
    }

    /// The secret's fields, as a JSON object.
    pub(crate) async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        let known = self.mounts.of(location.path(), &self.api).await?;
        match self.read_in(&known, location).await {
            // The engine may have been moved, or upgraded to version 2, since it was looked up.
            Err(error) if matches!(error.cause(), Cause::NotFound | Cause::Denied) => {
                match self.mounts.look_up(location.path(), &self.api).await {
                    Ok(current) if current != known => self.read_in(&current, location).await,
                    _ => Err(error),
                }
            }
            read => read,
        }
    }

    async fn read_in(&self, mount: &Mount, location: &Location) -> Result<Secret, StoreError> {
        let (mount_path, path) = (mount.path.clone(), mount.relative(location.path()).to_owned());
        let version = match location.selector() {
            Selector::Version(version) => version.parse().ok(),
            Selector::Current | Selector::Stage(_) => None,
        };
        match mount.engine {
            Engine::KvV2 => {
                let answer = self.api.call(ReadSecretRequest { mount: mount_path, path, version }).await;
                let answer = answer.map_err(|error| hint_at_data_segment(error, mount, location))?;
                Ok(Secret::new(data_of(data_of(answer.expose())?)?))
            }
            Engine::KvV1 if version.is_some() => {
                Err(Cause::Invalid
                    .because("this engine keeps no versions; take `?version` out of the reference"))
            }
            Engine::KvV1 => {
                let answer = self.api.call(GetSecretRequest { mount: mount_path, path }).await?;
                Ok(Secret::new(data_of(answer.expose())?))
            }
        }
    }
}

fn data_of(json: &[u8]) -> Result<&[u8], StoreError> {
    api::parse::<Data>(json).map(|envelope| envelope.data.get().as_bytes())
}

/// People often copy the API's path from a policy, where the reference takes the CLI's.
fn hint_at_data_segment(error: StoreError, mount: &Mount, location: &Location) -> StoreError {
    match mount.relative(location.path()).strip_prefix("data/") {
        Some(rest) if matches!(error.cause(), Cause::NotFound | Cause::Denied) => {
            error.cause().because(format!(
                "{error}; a reference takes the path that `vault kv get` takes, so did you mean `{}/{rest}`?",
                mount.path
            ))
        }
        _ => error,
    }
}
