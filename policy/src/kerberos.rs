//! `[kerberos]`: the agent's own Kerberos identity.

use legate_dial::{KdcAddress, KerberosConfig, Principal};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::toml_reader::{ConfigPath, List, Text};

/// The account with which the agent logs in to a proxy that offers Negotiate, and to the targets of connections of the
/// kind `negotiate`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KerberosTable {
    /// The keytab, which must have an AES key. The agent reads the file each time it needs a new ticket, so you can
    /// replace it in place.
    keytab_file: ConfigPath,
    /// The principal to log in as, such as `legate@CORP.EXAMPLE`. This key is required only if the keytab has
    /// several principals.
    principal: Option<Text<Principal>>,
    /// The KDCs, which the agent tries in order, over TCP and never through the proxy. By default, the agent
    /// uses the realm's name as the KDC's host name. In Active Directory, that name resolves to the domain
    /// controllers.
    kdc: Option<List<Text<KdcAddress>>>,
}

impl From<KerberosTable> for KerberosConfig {
    fn from(table: KerberosTable) -> Self {
        Self {
            keytab_file: table.keytab_file.to_path_buf(),
            principal: table.principal.map(|principal| principal.0),
            kdcs: table.kdc.map(List::into_values).unwrap_or_default(),
        }
    }
}
