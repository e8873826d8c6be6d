//! Why no socket could be made, in words for the local log.

use std::io;
use std::net::SocketAddr;

/// A failure to reach a peer, by the step that failed.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The name has no address.
    #[error("the name {name} does not resolve ({cause}); check its spelling and this machine's DNS")]
    Dns {
        /// The name.
        name: String,
        /// What the resolver said.
        cause: io::Error,
    },
    /// No address took the connection.
    #[error(
        "cannot connect to {address} ({cause}); check that it listens, and that no firewall is in the way"
    )]
    Connect {
        /// The last address that was tried.
        address: SocketAddr,
        /// What happened there.
        cause: io::Error,
    },
    /// The proxy gave no tunnel.
    #[error("the proxy {proxy} {explanation}")]
    Proxy {
        /// Its address, with no login.
        proxy: String,
        /// The cause and the remedy.
        explanation: String,
    },
    /// A tunnel was asked for, and there is no proxy.
    #[error("this goes through the proxy, but none is set; set `proxy` under [network], or HTTPS_PROXY")]
    NoProxy,
    /// A service on another machine was to be reached without TLS.
    #[error("{name} is not on this machine, so credentials go to it only over TLS; use https")]
    PlainText {
        /// Its name.
        name: String,
    },
    /// The peer was reached, but no trusted session came of it.
    #[error("TLS with {name} failed: {explanation}")]
    Tls {
        /// The name that the certificate had to have.
        name: String,
        /// The cause and the remedy.
        explanation: String,
    },
}
