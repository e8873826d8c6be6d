//! The configured stores, behind one way to read them.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_dial::{Dialer, ServiceClient};
use legate_policy::{AgentConfig, Location, SecretRef, StoreConfig};

use crate::file::FileStore;
use crate::sharing::SharedReads;
use crate::vault::Vault;
use crate::{Cause, Secret, StoreError};

/// The longest that one read may take, retries included.
pub(crate) const READ_LIMIT: Duration = Duration::from_secs(5);

/// A store that cannot be set up.
#[derive(Debug, thiserror::Error)]
#[error("[stores.{store}]: {remedy}")]
pub struct SetupError {
    store: String,
    remedy: String,
}

enum Backend {
    Vault(Box<Vault>),
    #[cfg(feature = "aws")]
    Aws(Box<crate::aws::SecretsManager>),
    File(Arc<FileStore>),
    Env,
}

/// Every entry of `[stores]`. Setting them up touches none of them.
pub struct Stores {
    backends: HashMap<String, Backend>,
    shared: SharedReads,
}

impl Stores {
    /// Sets up the stores of `config`, which get out through `dialer`.
    pub fn new(config: &AgentConfig, dialer: &Dialer) -> Result<Self, SetupError> {
        let mut backends = HashMap::new();
        for (name, store) in &config.stores {
            let backend = Backend::new(store, config, dialer)
                .map_err(|remedy| SetupError { store: name.clone(), remedy })?;
            backends.insert(name.clone(), backend);
        }
        Ok(Self { backends, shared: SharedReads::default() })
    }

    /// The secret of each field, for a job that `arrived` at that moment. Each path is read once,
    /// so that a user name and its password come from the same version.
    pub async fn resolve<'f>(
        &self,
        fields: &'f BTreeMap<String, SecretRef>,
        arrived: Instant,
    ) -> Result<Vec<(&'f str, Secret)>, StoreError> {
        let mut documents: Vec<(&Location, Arc<Secret>)> = Vec::new();
        let mut secrets = Vec::with_capacity(fields.len());
        for (name, reference) in fields {
            let location = reference.location();
            let document = match documents.iter().find(|(read, _)| *read == location) {
                Some((_, document)) => Ok(document.clone()),
                None => self.shared.read(location, arrived, self.fetch(location)).await,
            };
            let document = document.map_err(|error| error.about(reference))?;
            secrets.push((
                name.as_str(),
                document.select(reference.field()).map_err(|error| error.about(reference))?,
            ));
            documents.push((location, document));
        }
        Ok(secrets)
    }

    async fn fetch(&self, location: &Location) -> Result<Secret, StoreError> {
        let backend = self.backends.get(location.store());
        let backend = backend.ok_or_else(|| {
            Cause::NotFound.because("there is no such store; add it to agent.toml and restart")
        })?;
        let too_slow =
            |_| Err(Cause::Unreachable.because(format!("the store gave no answer within {READ_LIMIT:?}")));
        tokio::time::timeout(READ_LIMIT, backend.read(location)).await.unwrap_or_else(too_slow)
    }
}

impl Backend {
    fn new(store: &StoreConfig, config: &AgentConfig, dialer: &Dialer) -> Result<Self, String> {
        let http = || ServiceClient::new(dialer.clone());
        Ok(match store {
            StoreConfig::Vault(vault) => Self::Vault(Box::new(Vault::new(vault, http()))),
            #[cfg(feature = "aws")]
            StoreConfig::Aws(aws) => Self::Aws(Box::new(crate::aws::SecretsManager::new(aws, http()))),
            #[cfg(not(feature = "aws"))]
            StoreConfig::Aws(_) => {
                return Err("this build has no AWS support; use one with the `aws` feature".into());
            }
            StoreConfig::File(files) => {
                let login_files =
                    config.login_files().into_iter().map(PathBuf::from).chain(aws_login_files());
                Self::File(FileStore::new(files.directory.to_path_buf(), login_files.collect()))
            }
            StoreConfig::Env(_) => Self::Env,
        })
    }

    async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        // Boxed, so that a job on a small store does not carry the state of a large client.
        match self {
            Self::Vault(vault) => Box::pin(vault.read(location)).await,
            #[cfg(feature = "aws")]
            Self::Aws(aws) => Box::pin(aws.read(location)).await,
            Self::File(files) => files.read(location.path()).await,
            Self::Env => {
                std::env::var_os(location.path()).map(|value| Secret::new(value.into_vec())).ok_or_else(
                    || Cause::NotFound.because("the variable is not set; set it where the agent is started"),
                )
            }
        }
    }
}

/// Where the AWS credential chain may find the agent's own identity.
fn aws_login_files() -> impl Iterator<Item = PathBuf> {
    let variables = [
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ];
    let in_home = std::env::var_os("HOME")
        .map(|home| [".aws/credentials", ".aws/config"].map(|file| PathBuf::from(&home).join(file)));
    variables.into_iter().filter_map(std::env::var_os).map(PathBuf::from).chain(in_home.into_iter().flatten())
}
