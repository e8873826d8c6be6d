//! The `[stores]` of `agent.toml`.

mod access;
mod azure;
mod cyberark;
mod gcp;
mod vault;

use std::path::Path;
use std::time::Duration;

pub use azure::{AzureAuth, AzureStore};
pub use cyberark::CyberarkStore;
pub use gcp::{GcpAuth, GcpStore};
use schemars::JsonSchema;
use serde::Deserialize;
pub use vault::{VaultAuth, VaultStore};

pub(crate) use self::access::StorePattern;
use crate::toml_reader::{ConfigPath, List};
use crate::{AwsIdentity, Period, ServiceUrl};

/// A secret store, from which the agent reads secrets. A secret reference starts with the store's name, as in
/// `vault:kv/grafana#token`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "type", rename_all = "snake_case")]
#[schemars(rename = "Store", tag = "type")]
pub enum StoreConfig {
    /// A HashiCorp Vault or OpenBao cluster.
    Vault(Box<VaultStore>),
    /// AWS Secrets Manager. Credentials come from the standard AWS chain: the environment, a profile, a web
    /// identity, the container, and then the instance. SSO and `credential_process` are not supported.
    Aws(Box<AwsStore>),
    /// CyberArk's Central Credential Provider. A reference is `STORE:SAFE/OBJECT`. The agent only reads this store.
    Cyberark(Box<CyberarkStore>),
    /// An Azure Key Vault. A reference is `STORE:NAME`. The agent only reads this store.
    Azure(Box<AzureStore>),
    /// Google Secret Manager. A reference is `STORE:NAME`. The agent only reads this store.
    Gcp(Box<GcpStore>),
    /// A directory with one file for each secret, such as a mounted Kubernetes Secret or systemd's
    /// credentials directory.
    File(FileStore),
    /// The agent's environment variables.
    Env(EnvStore),
}

/// A store of `type = "aws"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwsStore {
    /// The region to read secrets from, such as `"eu-west-1"`. A secret that is named by an ARN uses the
    /// region in its ARN instead.
    pub region: String,
    /// A URL that replaces the public endpoint of Secrets Manager, such as a VPC endpoint. The store sends
    /// every request to this URL, even for a secret whose ARN names another region. To use VPC endpoints in
    /// several regions, define one store for each region.
    pub endpoint: Option<ServiceUrl>,
    /// The AWS profile to take credentials from. The agent then uses only this profile, instead of the
    /// standard chain.
    pub profile: Option<String>,
    /// The ARN of a role to assume. The session is named `legate-AGENT_ID`.
    pub role_arn: Option<String>,
    /// The external id that the role's trust policy asks for. It requires `role_arn`.
    pub external_id: Option<String>,
    /// A URL that replaces the public endpoint of STS when the agent assumes the role. It requires
    /// `role_arn`.
    pub sts_endpoint: Option<ServiceUrl>,
    /// The paths that a connection may refer to. A connection that refers to another path does not load. `*`
    /// stands for one whole segment, and a final `**` stands for the rest of the path. By default, every path
    /// is allowed.
    allow: Option<List<StorePattern>>,
    /// The paths that the agent and `legate secrets put` may write, with the same wildcards as `allow`. By
    /// default, nothing may be written.
    writable: Option<List<StorePattern>>,
    /// How long the agent may reuse a value that it has read, such as `"30s"`. The cache is in memory only.
    /// By default there is no cache, and each job reads its secrets again.
    cache: Option<Period>,
}

impl AwsStore {
    /// Returns the identity that the store is read with.
    pub fn identity(&self) -> AwsIdentity {
        let Self { region, profile, role_arn, external_id, sts_endpoint, .. } = self.clone();
        AwsIdentity { region, profile, role_arn, external_id, sts_endpoint }
    }
}

/// A store of `type = "file"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileStore {
    /// The directory that holds the secrets. Each file may have up to 256 KiB. A symbolic link must not lead
    /// out of the directory. The agent does not check the files' permissions, so make sure that other users
    /// cannot read the directory.
    pub directory: ConfigPath,
    /// The paths that a connection may refer to. A connection that refers to another path does not load. `*`
    /// stands for one whole segment, and a final `**` stands for the rest of the path. By default, every path
    /// is allowed.
    allow: Option<List<StorePattern>>,
    /// The paths that the agent and `legate secrets put` may write, with the same wildcards as `allow`. By
    /// default, nothing may be written. The running agent never writes inside the config directory. So if the
    /// agent must save a secret, such as a rotating refresh token, keep this store outside the config
    /// directory.
    writable: Option<List<StorePattern>>,
    /// How long the agent may reuse a value that it has read, such as `"30s"`. The cache is in memory only.
    /// By default there is no cache, and each job reads its secrets again.
    cache: Option<Period>,
}

/// A store of `type = "env"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvStore {
    /// The names of the environment variables that a connection may refer to. A connection that refers to
    /// another variable does not load. `"*"` allows every variable, except those that may hold the agent's
    /// own credentials, such as `VAULT_TOKEN`, `AWS_SECRET_ACCESS_KEY` and `HTTPS_PROXY`.
    allow: List<StorePattern>,
}

impl StoreConfig {
    /// Returns how long a value may be reused. The time is zero unless the store has a `cache`.
    pub fn cache(&self) -> Duration {
        let cache = match self {
            Self::Vault(vault) => vault.cache,
            Self::Aws(aws) => aws.cache,
            Self::Cyberark(store) => store.cache,
            Self::Azure(store) => store.cache,
            Self::Gcp(store) => store.cache,
            Self::File(file) => file.cache,
            Self::Env(_) => None,
        };
        cache.map_or(Duration::ZERO, |period| period.0)
    }

    /// Returns the folder, if this is a file store with a `writable` list.
    pub fn writable_folder(&self) -> Option<&Path> {
        if let Self::File(FileStore { directory, writable: Some(_), .. }) = self {
            Some(directory)
        } else {
            None
        }
    }

    /// The files that the agent logs in to this store with.
    pub(crate) fn login_files(&self) -> Vec<&Path> {
        match self {
            Self::Vault(vault) => vault.login_files(),
            Self::Cyberark(store) => Vec::from_iter(store.client_key_file.as_deref()),
            Self::Azure(store) => Vec::from_iter(store.login_file()),
            Self::Gcp(store) => Vec::from_iter(store.login_file()),
            Self::Aws(_) | Self::File(_) | Self::Env(_) => Vec::new(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        match self {
            Self::Vault(vault) => vault.validate(),
            Self::Aws(aws) => aws.identity().validate(),
            Self::Cyberark(store) => store.validate(),
            Self::Azure(store) => store.validate(),
            Self::Gcp(store) => store.validate(),
            Self::File(_) | Self::Env(_) => Ok(()),
        }
    }

    /// Whether two paths name one secret. CyberArk and Key Vault ignore case.
    pub(crate) fn is_same_path(&self, one: &str, other: &str) -> bool {
        one == other
            || matches!(self, Self::Cyberark(_) | Self::Azure(_))
                && one.to_lowercase() == other.to_lowercase()
    }
}
