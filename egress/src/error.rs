//! Why a target was not reached.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use legate_dial::{DialError, Pin};
use legate_resolvers::StoreError;

/// The step that failed on the way to a target. The text may name hosts, so it is only for the local admin.
#[derive(Debug, thiserror::Error)]
pub enum EgressError {
    /// The request may not go to this target.
    #[error("{}", .0.reason)]
    Denied(Denial),
    /// The allowlist or the device's pin changed after the route was admitted.
    #[error("the allowlist changed while the request waited; try again")]
    Stale,
    /// The device is waiting for its first-use pin.
    #[error("the device `{device}` has no pin yet; the running agent takes the pin once the device responds")]
    Unpinned {
        /// The device's name.
        device: String,
    },
    /// The device presented a certificate that does not match its pin.
    #[error(
        "the device `{device}` is pinned to {pinned} but shows {presented}; if its certificate was replaced, run \
         `legate devices repin {device}`"
    )]
    PinMismatch {
        /// The device's name.
        device: String,
        /// The pin that was expected.
        pinned: Pin,
        /// The fingerprint that the device presented.
        presented: Pin,
    },
    /// The connection's client certificate, its key or one of its CA files cannot be used.
    #[error("{0}")]
    Certificate(String),
    /// The client certificate or its key could not be read from the store.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// DNS, TCP, the proxy or TLS failed.
    #[error(transparent)]
    Dial(#[from] DialError),
    /// The connection's helper did not accept a connection on its Unix socket.
    #[error("cannot reach the helper at {} ({cause}); start it, and let the agent's user open it", socket.display())]
    Helper {
        /// The path of the socket.
        socket: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
}

/// A refusal by the allowlist, or the refusal of the agent's own listener.
#[derive(Debug)]
pub struct Denial {
    /// The reason, in words.
    pub reason: String,
    /// The deny rule that matched, if there is one.
    pub rule: Option<String>,
    /// The addresses that were checked. There are none if the name was refused before its lookup.
    pub addresses: Vec<IpAddr>,
    /// Whether the target is the agent's own listener, which no rule can allow.
    pub is_own_listener: bool,
}

impl EgressError {
    pub(crate) fn certificate(error: impl ToString) -> Self {
        Self::Certificate(error.to_string())
    }
}
