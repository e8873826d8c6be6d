//! Errors from opening a socket. The messages are for the local log.

use std::io;
use std::net::SocketAddr;

/// How a TLS error names the setting that lists trusted CAs.
pub(crate) const CA_SETTING: &str = "`ca_files`";

/// A failure to reach a peer. Each variant names the step that failed.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The name has no address.
    #[error("the name {name} does not resolve ({cause}); check its spelling and this machine's DNS")]
    Dns {
        /// The name that was looked up.
        name: String,
        /// The resolver's error.
        cause: io::Error,
    },
    /// No address accepted the connection.
    #[error(
        "cannot connect to {address} ({cause}); check that a server listens there, and that no firewall blocks the connection"
    )]
    Connect {
        /// The last address that was tried.
        address: SocketAddr,
        /// The error at that address.
        cause: io::Error,
    },
    /// The proxy did not open a tunnel.
    #[error("the proxy {proxy} {explanation}")]
    Proxy {
        /// The proxy's URL, without its user name and password.
        proxy: String,
        /// The cause and the fix.
        explanation: String,
    },
    /// A tunnel is required, but no proxy is configured.
    #[error(
        "this request must go through the proxy, but none is set; set `proxy` under [network], or HTTPS_PROXY"
    )]
    NoProxy,
    /// The URL has no TLS, but the service is on another machine.
    #[error("{name} is not on this machine, so credentials may be sent to it only over TLS; use https")]
    PlainText {
        /// The service's host name.
        name: String,
    },
    /// The peer was reached, but no trusted TLS session could be established.
    #[error("TLS with {name} failed: {explanation}")]
    Tls {
        /// The name that the certificate had to have.
        name: String,
        /// The cause and the fix.
        explanation: String,
    },
}

impl DialError {
    /// If the error recommends trusting a certificate, makes it name `setting` as the place to list it.
    pub fn with_ca_setting(self, setting: &str) -> Self {
        match self {
            Self::Tls { name, explanation } => {
                Self::Tls { name, explanation: explanation.replace(CA_SETTING, setting) }
            }
            other => other,
        }
    }
}
