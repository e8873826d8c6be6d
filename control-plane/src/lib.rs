//! The platform's end of the Legate link, as a library and a binary.
//!
//! [`init`] and [`add_agent`] prepare a directory, a [`Server`] serves the link and the HTTP API from
//! it, and a [`Plane`] runs jobs from inside the same process. `docs/control-plane.md` is the manual.

mod api;
mod config;
mod directory;
mod error;
mod fleet;
mod job;
mod limits;
mod link;
mod outbox;
mod plane;
mod roster;
mod server;
mod socket;
mod token;

pub use directory::{add_agent, init, public_key};
pub use error::Error;
pub use fleet::InstanceStatus;
pub use job::{Refusal, Reply, Request};
pub use plane::{AgentStatus, Plane};
pub use server::Server;
