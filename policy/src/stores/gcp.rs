//! A store of `type = "gcp"`.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::StorePattern;
use crate::toml_reader::{ConfigPath, List};
use crate::{CaFiles, Location, Period, Selector, ServiceUrl};

/// Google Secret Manager.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GcpStore {
    /// The id or the number of the project that holds the secrets.
    pub project: String,
    /// How the agent logs in to Google, such as `{ method = "metadata" }`.
    pub auth: GcpAuth,
    /// A URL that replaces the public endpoint of Secret Manager, such as a Private Service Connect endpoint.
    pub endpoint: Option<ServiceUrl>,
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

/// How the agent logs in to Google. The key `method` selects the auth method.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename = "method", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "GcpAuth", tag = "method")]
#[allow(clippy::large_enum_variant, reason = "there is one value for each store")]
pub enum GcpAuth {
    /// Asks the metadata server for a token. Use this on Compute Engine, on Cloud Run, and on GKE with its workload
    /// identity.
    Metadata {},
    /// Logs in with a service account's key.
    KeyFile {
        /// The JSON file that Google created for the key. The agent reads the file at each login.
        key_file: ConfigPath,
    },
    /// Logs in by workload identity federation: the agent exchanges a token from another issuer, such as a
    /// Kubernetes cluster, for a Google token.
    WorkloadIdentity {
        /// The full name of the workload identity provider, which starts with
        /// `//iam.googleapis.com/projects/`.
        audience: String,
        /// The file that holds the token. The agent reads the file at each login.
        token_file: ConfigPath,
        /// The email address of a service account to impersonate. By default, the federated identity reads the secrets
        /// itself.
        service_account: Option<String>,
        /// A URL that replaces `https://sts.googleapis.com`.
        sts_endpoint: Option<ServiceUrl>,
        /// A URL that replaces `https://iamcredentials.googleapis.com`.
        iam_endpoint: Option<ServiceUrl>,
    },
}

/// These names become part of a URL, so they may hold nothing that could change its structure.
fn is_name(text: &str, symbols: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

impl GcpStore {
    pub(super) fn login_file(&self) -> Option<&Path> {
        match &self.auth {
            GcpAuth::Metadata {} => None,
            GcpAuth::KeyFile { key_file: file } | GcpAuth::WorkloadIdentity { token_file: file, .. } => {
                Some(file)
            }
        }
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        match &self.auth {
            _ if !is_name(&self.project, "-.:") => Err("write `project` as its id, such as \"acme-prod\""),
            GcpAuth::WorkloadIdentity { audience, .. } if !audience.starts_with("//") => {
                Err("write `audience` without `https:`, as in \"//iam.googleapis.com/projects/…\"")
            }
            GcpAuth::WorkloadIdentity { service_account: Some(account), .. } if !is_name(account, "-_.@") => {
                Err("write `service_account` as the account's email address")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn location_error(location: &Location) -> Option<&'static str> {
        match location.selector() {
            _ if !is_name(location.path(), "-_") => {
                Some("write only the secret's id, which has letters, digits, dashes and underscores")
            }
            Selector::Stage(_) => {
                Some("Secret Manager has no stages; write `?version=N` or `?version=ALIAS`")
            }
            Selector::Version(version) if !is_name(version, "-_") => {
                Some("write the version's number or its alias")
            }
            Selector::Version(_) | Selector::Current => None,
        }
    }
}
