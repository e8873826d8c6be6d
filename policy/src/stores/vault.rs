//! A store of `type = "vault"`.

use std::path::Path;

use legate_dial::IdentityFiles;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::StorePattern;
use crate::network::identity_files;
use crate::reading::{ConfigPath, List};
use crate::{CaFiles, Period, ServiceUrl};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// HashiCorp Vault or OpenBao.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultStore {
    /// The nodes of one cluster, tried in this order.
    pub address: List<ServiceUrl>,
    /// How the agent logs in.
    pub auth: VaultAuth,
    /// The namespace that secrets are read from.
    pub namespace: Option<String>,
    /// The namespace to log in at, if it is another. Empty is the root.
    pub auth_namespace: Option<String>,
    /// Trusted for this store, besides the shared roots.
    #[serde(default)]
    pub ca_files: CaFiles,
    client_cert_file: Option<ConfigPath>,
    client_key_file: Option<ConfigPath>,
    pub(super) allow: Option<List<StorePattern>>,
    pub(super) writable: Option<List<StorePattern>>,
    pub(super) cache: Option<Period>,
}

/// How the agent logs in to Vault. Each file is read at each login. `mount` is where the method is
/// enabled, if that is not under its usual name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "method", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "VaultAuth", tag = "method")]
#[allow(missing_docs, reason = "the fields are named as Vault names them")]
pub enum VaultAuth {
    /// With a token that something else keeps in a file.
    Token { token_file: ConfigPath },
    /// With a role id, and a secret id from a file.
    Approle { role_id: String, secret_id_file: ConfigPath, mount: Option<String> },
    /// With a service account's token: the pod's own, unless `token_file` says otherwise.
    Kubernetes { role: String, token_file: Option<ConfigPath>, mount: Option<String> },
    /// With a JWT from a file.
    Jwt { role: Option<String>, token_file: ConfigPath, mount: Option<String> },
    /// With the store's client certificate.
    Cert { role: Option<String>, mount: Option<String> },
    /// With a request to STS, signed with the standard chain's credentials.
    AwsIam { role: Option<String>, region: Option<String>, server_id: Option<String>, mount: Option<String> },
}

impl VaultAuth {
    /// The file that holds the token, the secret id or the JWT.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Token { token_file: file }
            | Self::Jwt { token_file: file, .. }
            | Self::Approle { secret_id_file: file, .. } => Some(file),
            Self::Kubernetes { token_file, .. } => {
                Some(token_file.as_deref().unwrap_or(Path::new(SERVICE_ACCOUNT_TOKEN)))
            }
            Self::Cert { .. } | Self::AwsIam { .. } => None,
        }
    }
}

impl VaultStore {
    /// The certificate to show to Vault.
    pub fn identity(&self) -> Option<IdentityFiles> {
        identity_files(&self.client_cert_file, &self.client_key_file).ok()?
    }

    pub(super) fn login_files(&self) -> Vec<&Path> {
        self.auth.file().into_iter().chain(self.client_key_file.as_deref()).collect()
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let identity = identity_files(&self.client_cert_file, &self.client_key_file)?;
        let mut namespaces = [&self.namespace, &self.auth_namespace].into_iter().flatten();
        match &self.auth {
            VaultAuth::Cert { .. } if identity.is_none() => {
                Err("this login needs `client_cert_file` and `client_key_file`; add them beside `address`")
            }
            VaultAuth::AwsIam { region: Some(region), .. } if !super::is_region(region) => {
                Err("write `region` as its code, such as \"eu-west-1\"")
            }
            _ if namespaces.any(|namespace| !namespace.bytes().all(|byte| byte.is_ascii_graphic())) => {
                Err("a namespace is a path with no spaces, such as \"team/a\"")
            }
            _ => Ok(()),
        }
    }
}
