//! The agent's end of the link: handshake, liveness and reconnect.
//!
//! It knows nothing of what a job does. It hands verified records to a [`Handler`], and sends what
//! the handler puts on the [`Link`].

mod backoff;
mod client;
mod error;
mod handshake;
mod link;
mod session;

pub use client::{Client, Credential, Handler, Settings, Token};
pub use error::LinkError;
pub use link::{Link, Outgoing};
