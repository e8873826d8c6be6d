//! The agent's end of the link: handshake, liveness and reconnection.
//!
//! This crate does not know what a job does. It passes verified records to a [`Handler`], and sends the
//! records that the handler queues on the [`Link`].

mod backoff;
mod client;
mod error;
mod handshake;
mod link;
mod session;

pub use client::{Client, Credential, Handler, Settings, Token};
pub use error::LinkError;
pub use link::{Link, Outgoing};
