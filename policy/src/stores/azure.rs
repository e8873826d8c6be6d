//! A store of `type = "azure"`.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::StorePattern;
use crate::toml_reader::{ConfigPath, List};
use crate::{CaFiles, Location, Period, Selector, ServiceUrl};

/// An Azure Key Vault.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AzureStore {
    /// The URL of the vault, such as `https://acme.vault.azure.net`.
    pub vault_url: ServiceUrl,
    /// How the agent logs in to Entra ID, such as `{ method = "workload_identity" }`.
    pub auth: AzureAuth,
    /// The URL of Entra ID. The default is the environment variable `AZURE_AUTHORITY_HOST`, or else the usual URL for
    /// the cloud that the vault is in.
    pub authority: Option<ServiceUrl>,
    /// PEM bundles of certificate authorities that this store trusts, in addition to the system's roots and
    /// `network.ca_files`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub ca_files: CaFiles,
    /// The paths that a connection may refer to. A connection that refers to another path does not load. `*`
    /// stands for one whole segment, and a final `**` stands for the rest of the path. By default, every path
    /// is allowed.
    pub(super) allow: Option<List<StorePattern>>,
    /// How long the agent may reuse a value that it has read, such as `"30s"`. The cache is in memory only.
    /// By default there is no cache, and each job reads its secrets again.
    pub(super) cache: Option<Period>,
}

/// How the agent logs in to Entra ID. The key `method` selects the auth method.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "method", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "AzureAuth", tag = "method")]
pub enum AzureAuth {
    /// Logs in with a federated token, such as that of a Kubernetes service account. Each key below defaults
    /// to an environment variable. On AKS, the workload identity webhook sets those variables, so you can
    /// leave the keys out.
    WorkloadIdentity {
        /// The id of the tenant. The default is the environment variable `AZURE_TENANT_ID`.
        tenant_id: Option<String>,
        /// The client id of the application or the managed identity. The default is the environment variable
        /// `AZURE_CLIENT_ID`.
        client_id: Option<String>,
        /// The file that holds the token. The agent reads the file at each login. The default is the environment
        /// variable `AZURE_FEDERATED_TOKEN_FILE`.
        token_file: Option<ConfigPath>,
    },
    /// Uses the managed identity of the virtual machine, the App Service or the Container App.
    ManagedIdentity {
        /// The client id of a user-assigned identity. By default, the agent uses the system-assigned identity.
        client_id: Option<String>,
    },
    /// Logs in as an application, with its certificate.
    Certificate {
        /// The id of the tenant.
        tenant_id: String,
        /// The client id of the application.
        client_id: String,
        /// A PEM file with the certificate. The agent reads the file at each login.
        cert_file: ConfigPath,
        /// A PEM file with the certificate's RSA key, which must have no passphrase. It may be the same file
        /// as `cert_file`.
        key_file: ConfigPath,
    },
}

impl AzureStore {
    pub(super) fn login_file(&self) -> Option<&Path> {
        match &self.auth {
            AzureAuth::WorkloadIdentity { token_file, .. } => token_file.as_deref(),
            AzureAuth::ManagedIdentity { .. } => None,
            AzureAuth::Certificate { key_file, .. } => Some(key_file),
        }
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        if self.vault_url.has_path() {
            return Err("write `vault_url` without a path, such as \"https://acme.vault.azure.net\"");
        }
        Ok(())
    }

    pub(super) fn location_error(location: &Location) -> Option<&'static str> {
        let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        match location.selector() {
            _ if !is_name(location.path()) => {
                Some("write only the secret's name, which has letters, digits and dashes")
            }
            Selector::Stage(_) => Some("Key Vault has no stages; write `?version=ID`"),
            Selector::Version(version) if !is_name(version) => {
                Some("write the version's id as Key Vault shows it")
            }
            Selector::Version(_) | Selector::Current => None,
        }
    }
}
