//! A store of `type = "cyberark"`.

use legate_dial::IdentityFiles;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::StorePattern;
use crate::network::identity_files;
use crate::toml_reader::{ConfigPath, List};
use crate::{CaFiles, Location, Period, Selector, ServiceUrl};

/// CyberArk documents that its web service cannot take these characters in a value.
const UNSUPPORTED: [char; 4] = ['+', '&', '%', ';'];

/// CyberArk's Central Credential Provider.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CyberarkStore {
    /// The URL of the server, such as `https://ccp.corp.example`. If the web service is not at `/AIMWebService`, add its
    /// path. With a list, the agent tries the next server when one is down.
    pub address: List<ServiceUrl>,
    /// The application id under which the agent is registered in CyberArk.
    pub app_id: String,
    /// A PEM file with the application's client certificate. It requires `client_key_file`. The agent reads the file
    /// each time it connects, so you can renew the certificate in place.
    client_cert_file: Option<ConfigPath>,
    /// A PEM file with the private key for `client_cert_file`. The key must have no passphrase.
    pub(super) client_key_file: Option<ConfigPath>,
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

impl CyberarkStore {
    /// Returns the client certificate, if one is configured.
    pub fn identity(&self) -> Option<IdentityFiles> {
        identity_files(&self.client_cert_file, &self.client_key_file).ok()?
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        identity_files(&self.client_cert_file, &self.client_key_file)?;
        if self.app_id.is_empty() || self.app_id.contains(UNSUPPORTED) {
            return Err("write the application's id in `app_id`, without any of + & % ;");
        }
        Ok(())
    }

    pub(super) fn location_error(location: &Location) -> Option<&'static str> {
        let names = Vec::from_iter(location.path().split('/'));
        if names.len() != 2 || names.contains(&"") {
            Some("write the account as SAFE/OBJECT, where OBJECT is the account's name")
        } else if location.path().contains(UNSUPPORTED) {
            Some("CyberArk cannot look up a name with any of + & % ; so rename the safe or the account")
        } else {
            (*location.selector() != Selector::Current)
                .then_some("this store serves no versions; take out the `?` part")
        }
    }
}
