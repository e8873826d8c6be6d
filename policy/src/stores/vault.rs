//! A store of `type = "vault"`.

use std::path::Path;

use legate_dial::IdentityFiles;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::StorePattern;
use crate::network::identity_files;
use crate::toml_reader::{ConfigPath, List};
use crate::{CaFiles, Period, ServiceUrl};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// A HashiCorp Vault or OpenBao cluster.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultStore {
    /// The URL of Vault, or a list of the nodes of one cluster, which the agent tries in order. Each URL is
    /// `https://`, or `http://` on loopback. The agent skips a node that is down, is sealed, or does not
    /// respond within 2 seconds. If a standby node redirects a request, the agent follows the redirect only
    /// to a node in this list.
    pub address: List<ServiceUrl>,
    /// How the agent logs in to Vault, such as `{ method = "kubernetes", role = "legate" }`.
    pub auth: VaultAuth,
    /// The Vault namespace from which secrets are read. The default is the environment variable
    /// `VAULT_NAMESPACE`.
    pub namespace: Option<String>,
    /// The Vault namespace in which the agent logs in. `""` is the root namespace. By default, the agent logs
    /// in to the namespace from which it reads secrets.
    pub auth_namespace: Option<String>,
    /// PEM bundles of certificate authorities that this store trusts, in addition to the system's roots and
    /// `network.ca_files`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub ca_files: CaFiles,
    /// A PEM file with a client certificate for Vault. It requires `client_key_file`. The agent reads the
    /// file each time it connects, so you can renew the certificate in place.
    client_cert_file: Option<ConfigPath>,
    /// A PEM file with the private key for `client_cert_file`. The key must have no passphrase.
    client_key_file: Option<ConfigPath>,
    /// The paths that a connection may refer to. A connection that refers to another path does not load. `*`
    /// stands for one whole segment, and a final `**` stands for the rest of the path. By default, every path
    /// is allowed.
    pub(super) allow: Option<List<StorePattern>>,
    /// The paths that the agent and `legate secrets put` may write, with the same wildcards as `allow`. By
    /// default, nothing may be written.
    pub(super) writable: Option<List<StorePattern>>,
    /// How long the agent may reuse a value that it has read, such as `"30s"`. The cache is in memory only.
    /// By default there is no cache, and each job reads its secrets again.
    pub(super) cache: Option<Period>,
}

/// How the agent logs in to Vault. The key `method` selects the auth method.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "method", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "VaultAuth", tag = "method")]
pub enum VaultAuth {
    /// Sends no token. Use this if `address` is a Vault Proxy or Vault Agent that adds its own token to each request.
    None {},
    /// Uses a token that another program, such as Vault Agent, keeps in a file.
    Token {
        /// The file that holds the token. The agent reads the file for each call, and never revokes the token.
        token_file: ConfigPath,
    },
    /// Logs in with an AppRole.
    Approle {
        /// The role id of the AppRole.
        role_id: String,
        /// The file that holds the secret id. The agent reads the file at each login. The secret id must
        /// allow more than one login, because each replica logs in with it, and so do some `legate` commands.
        secret_id_file: ConfigPath,
        /// The path at which the auth method is enabled in Vault.
        #[schemars(extend("default" = "approle"))]
        mount: Option<String>,
    },
    /// Logs in with the token of a Kubernetes service account.
    Kubernetes {
        /// The Vault role to log in as.
        role: String,
        /// The file that holds the service account's token. The agent reads the file at each login. The
        /// default is the pod's own token.
        #[schemars(extend("default" = SERVICE_ACCOUNT_TOKEN))]
        token_file: Option<ConfigPath>,
        /// The path at which the auth method is enabled in Vault.
        #[schemars(extend("default" = "kubernetes"))]
        mount: Option<String>,
    },
    /// Logs in with a JWT from a file.
    Jwt {
        /// The Vault role to log in as. Without this key, Vault uses the auth method's default role.
        role: Option<String>,
        /// The file that holds the JWT. The agent reads the file at each login.
        token_file: ConfigPath,
        /// The path at which the auth method is enabled in Vault.
        #[schemars(extend("default" = "jwt"))]
        mount: Option<String>,
    },
    /// Logs in with the store's client certificate. The store needs `client_cert_file` and `client_key_file`.
    Cert {
        /// The certificate role to log in as. Without this key, Vault picks a role that matches.
        role: Option<String>,
        /// The path at which the auth method is enabled in Vault.
        #[schemars(extend("default" = "cert"))]
        mount: Option<String>,
    },
    /// Logs in with an AWS IAM identity. The agent signs a request to STS with credentials from the standard
    /// AWS chain.
    AwsIam {
        /// The Vault role to log in as. Without this key, Vault picks the role by the name of the IAM principal.
        role: Option<String>,
        /// The region of the STS endpoint, such as `"eu-west-1"`. The default is the global STS endpoint.
        region: Option<String>,
        /// The value of Vault's `iam_server_id_header_value` setting, if Vault has one.
        server_id: Option<String>,
        /// The path at which the auth method is enabled in Vault.
        #[schemars(extend("default" = "aws"))]
        mount: Option<String>,
    },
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
            Self::None {} | Self::Cert { .. } | Self::AwsIam { .. } => None,
        }
    }
}

impl VaultStore {
    /// Returns the client certificate for Vault, if one is configured.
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
            VaultAuth::AwsIam { region: Some(region), .. } if !crate::aws_identity::is_region(region) => {
                Err("write `region` as its code, such as \"eu-west-1\"")
            }
            _ if namespaces.any(|namespace| !namespace.bytes().all(|byte| byte.is_ascii_graphic())) => {
                Err("a namespace is a path with no spaces, such as \"team/a\"")
            }
            _ => Ok(()),
        }
    }
}
