//! The `[stores]` of `agent.toml`.

mod access;
mod vault;

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
pub use vault::{VaultAuth, VaultStore};

pub(crate) use self::access::StorePattern;
use crate::reading::{ConfigPath, List};
use crate::{Period, ServiceUrl};

/// One entry of `[stores]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "type", rename_all = "snake_case")]
#[schemars(rename = "Store", tag = "type")]
pub enum StoreConfig {
    /// HashiCorp Vault or OpenBao.
    Vault(Box<VaultStore>),
    /// AWS Secrets Manager.
    Aws(Box<AwsStore>),
    /// A folder with one file per secret.
    File(FileStore),
    /// The agent's environment.
    Env(EnvStore),
}

/// A store of `type = "aws"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwsStore {
    /// The region of secrets that are not named by ARN.
    pub region: String,
    /// Replaces the public endpoint of Secrets Manager, such as with a VPC endpoint.
    pub endpoint: Option<ServiceUrl>,
    /// The one profile to take credentials from, in place of the chain.
    pub profile: Option<String>,
    /// A role to assume with the chain's credentials.
    pub role_arn: Option<String>,
    /// What that role's trust policy asks for.
    pub external_id: Option<String>,
    /// Replaces the public endpoint of STS, for assuming that role.
    pub sts_endpoint: Option<ServiceUrl>,
    allow: Option<List<StorePattern>>,
    writable: Option<List<StorePattern>>,
    cache: Option<Period>,
}

/// A store of `type = "file"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileStore {
    /// The folder.
    pub directory: ConfigPath,
    allow: Option<List<StorePattern>>,
    writable: Option<List<StorePattern>>,
    cache: Option<Period>,
}

/// A store of `type = "env"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvStore {
    allow: List<StorePattern>,
}

impl StoreConfig {
    /// How long a value may be reused. It is zero unless the store has a `cache`.
    pub fn cache(&self) -> Duration {
        let cache = match self {
            Self::Vault(vault) => vault.cache,
            Self::Aws(aws) => aws.cache,
            Self::File(file) => file.cache,
            Self::Env(_) => None,
        };
        cache.map_or(Duration::ZERO, |period| period.0)
    }

    /// The folder, of a file store that has a `writable` list.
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
            Self::Aws(_) | Self::File(_) | Self::Env(_) => Vec::new(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        match self {
            Self::Vault(vault) => vault.validate(),
            Self::Aws(aws) if !is_region(&aws.region) => {
                Err("write `region` as its code, such as \"eu-west-1\"")
            }
            Self::Aws(aws)
                if aws.role_arn.is_none() && (aws.external_id.is_some() || aws.sts_endpoint.is_some()) =>
            {
                Err("`external_id` and `sts_endpoint` are for assuming a role; add `role_arn`")
            }
            Self::Aws(aws) if aws.role_arn.as_ref().is_some_and(|role| !role.starts_with("arn:")) => {
                Err("write `role_arn` whole, as in \"arn:aws:iam::123456789012:role/legate\"")
            }
            Self::Aws(_) | Self::File(_) | Self::Env(_) => Ok(()),
        }
    }
}

fn is_region(text: &str) -> bool {
    text.contains('-') && crate::units::is_name(text)
}
