//! The `[hooks]` table of `agent.toml` (LEGATE-SEC-031).

use std::net::SocketAddr;

use legate_dial::IdentityFiles;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::observe::Listen;
use crate::toml_reader::{ConfigPath, ParseError, WithLine};

/// The listener for webhooks from internal systems. Without this table, the agent opens no port for them. Each file in
/// `hooks/` adds one path, `/hooks/NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerTable {
    /// The IP address and port to listen on, such as `"0.0.0.0:9466"`.
    listen: Listen,
    /// The listener's certificate, followed by its chain, in PEM. The agent reads the file again each time a
    /// sender connects.
    cert_file: Option<ConfigPath>,
    /// The private key of `cert_file`, in PEM.
    key_file: Option<ConfigPath>,
    /// Accepts plain HTTP on an address other than loopback. Bodies and tokens then cross the network in the clear.
    #[serde(default)]
    plain_http: bool,
}

/// The validated `[hooks]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HookListener {
    /// Where the agent listens.
    pub address: SocketAddr,
    /// The listener's certificate. Without one, the listener speaks plain HTTP.
    pub identity: Option<IdentityFiles>,
}

impl ListenerTable {
    pub(crate) fn validate(
        WithLine { line, value: table }: WithLine<Self>,
    ) -> Result<HookListener, ParseError> {
        let (address, refuse) =
            (table.listen.0, |why: &str| Err(ParseError::at(line, format!("[hooks]: {why}"))));
        match (table.cert_file, table.key_file, table.plain_http) {
            (Some(certificate), Some(key), false) => {
                let identity =
                    IdentityFiles { certificate: certificate.to_path_buf(), key: key.to_path_buf() };
                Ok(HookListener { address, identity: Some(identity) })
            }
            (None, None, is_allowed) if is_allowed || address.ip().is_loopback() => {
                Ok(HookListener { address, identity: None })
            }
            (None, None, _) => {
                refuse("add `cert_file` and `key_file`, or accept plain HTTP with `plain_http = true`")
            }
            _ => refuse("give both `cert_file` and `key_file`, and no `plain_http`"),
        }
    }
}
