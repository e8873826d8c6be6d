//! The settings of the link's client.

use http::Uri;
use legate_protocol::PublicKey;
use tokio::sync::watch;

/// Where to connect, and what to send in `hello`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The control plane's URL: `wss://…`, or `ws://…` on loopback.
    pub url: Uri,
    /// The agent's id.
    pub agent: String,
    /// The name of this instance's journal.
    pub instance: String,
    /// How many jobs the agent runs at once.
    pub capacity: u32,
    /// The features that the agent supports besides `http` jobs.
    pub features: Vec<String>,
    /// The keys that may sign the control plane's messages. When the keys change, the client reconnects.
    pub keys: watch::Receiver<Vec<PublicKey>>,
}
