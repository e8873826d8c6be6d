//! The kinds of store, behind one set of operations.

use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use legate_dial::Dialer;
use legate_policy::{AgentConfig, Location, SecretRef, StoreConfig};

use crate::file::FileStore;
use crate::vault::Vault;
use crate::{Caller, Cause, Secret, StoreError};

/// The longest that anyone waits for one operation on a store, retries included.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(5);

/// What a path holds.
pub(crate) struct Fetched {
    pub(crate) value: Arc<Secret>,
    /// The store's own limit on how long it may be cached.
    pub(crate) good_for: Duration,
}

impl From<Secret> for Fetched {
    fn from(value: Secret) -> Self {
        Self { value: value.into(), good_for: Duration::MAX }
    }
}

pub(crate) enum Backend {
    Vault(Arc<Vault>),
    #[cfg(feature = "aws")]
    Aws(Box<crate::aws::SecretsManager>),
    File(Arc<FileStore>),
    Env,
}

impl Backend {
    pub(crate) fn new(
        store: &StoreConfig,
        config: &AgentConfig,
        dialer: &Dialer,
        caller: Caller<'_>,
    ) -> Result<Self, &'static str> {
        Ok(match store {
            StoreConfig::Vault(vault) => Self::Vault(Vault::new(vault, dialer, config.limits.job_timeout.0)),
            #[cfg(feature = "aws")]
            StoreConfig::Aws(aws) => {
                Self::Aws(Box::new(crate::aws::SecretsManager::new(aws, &config.id, dialer)))
            }
            #[cfg(not(feature = "aws"))]
            StoreConfig::Aws(_) => {
                return Err("this build has no AWS support; use one with the `aws` feature");
            }
            StoreConfig::File(files) => Self::File(FileStore::new(&files.directory, config, caller)),
            StoreConfig::Env(_) => Self::Env,
        })
    }

    /// A value under a lease, which needs no call to the store.
    pub(crate) fn leased(&self, location: &Location) -> Option<Arc<Secret>> {
        if let Self::Vault(vault) = self { vault.leases.reuse(location) } else { None }
    }

    pub(crate) async fn read(&self, location: &Location) -> Result<Fetched, StoreError> {
        // Boxed, so that a read of a small store does not carry the state of a large client.
        match self {
            Self::Vault(vault) => Box::pin(vault.read(location)).await,
            #[cfg(feature = "aws")]
            Self::Aws(aws) => Box::pin(aws.read(location)).await.map(Fetched::from),
            Self::File(files) => files.read(location.path()).await.map(Fetched::from),
            Self::Env => std::env::var_os(location.path())
                .map(|value| Secret::new(value.into_vec()).into())
                .ok_or_else(|| {
                    Cause::NotFound.because("the variable is not set; set it where the agent is started")
                }),
        }
    }

    pub(crate) async fn write(&self, reference: &SecretRef, value: &Secret) -> Result<(), StoreError> {
        match self {
            Self::Vault(vault) => vault.write(reference, value).await,
            #[cfg(feature = "aws")]
            Self::Aws(aws) => aws.write(reference, value).await,
            Self::File(files) => files.write(reference, value).await,
            Self::Env => Err(Cause::Denied.because("the environment cannot be written")),
        }
    }

    /// Logs in, and says how that went in words for an admin.
    pub(crate) async fn log_in(&self) -> Result<String, StoreError> {
        match self {
            Self::Vault(vault) => vault.check_login().await,
            #[cfg(feature = "aws")]
            Self::Aws(aws) => aws.check_login().await,
            Self::File(files) => files.check().await,
            Self::Env => Ok("needs no login".into()),
        }
    }

    /// The addresses that it is reached at, and the dialer that reaches them.
    pub(crate) fn services(&self) -> Vec<(String, &Dialer)> {
        match self {
            Self::Vault(vault) => vault.services(),
            #[cfg(feature = "aws")]
            Self::Aws(aws) => aws.services(),
            Self::File(_) | Self::Env => Vec::new(),
        }
    }
}

pub(crate) async fn in_time<T>(
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(TIME_LIMIT, operation).await.unwrap_or_else(|_| Err(stalled()))
}

pub(crate) fn stalled() -> StoreError {
    Cause::Stalled.because(format!("the store gave no answer within {TIME_LIMIT:?}; check that it is up"))
}
