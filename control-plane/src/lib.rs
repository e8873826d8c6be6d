//! The platform's end of the Legate link, as a library and a binary.
//!
//! [`init`] and an [`Admin`] prepare a directory, a [`Server`] serves the link and the HTTP API from
//! it, and a [`Plane`] runs jobs from inside the same process. `docs/reference/control-plane.md` is the manual.

mod admin;
mod agent_id;
mod api;
mod config;
mod connections;
mod directory;
mod error;
mod fleet;
mod job;
mod limits;
mod link;
mod login;
mod metrics;
mod names;
mod plane;
mod seal;
mod server;
mod service;
mod signing_keys;
mod socket;
mod standing;
mod store;
mod token;
mod trust;

pub use admin::{Admin, KeyStatus, NewApiToken, NewToken};
pub use api::openapi;
pub use connections::Proposal;
pub use directory::init;
pub use error::Error;
pub use fleet::{InstanceStatus, Inventory, WaitingWrite};
pub use job::{Refusal, Reply, Request, WriteStatus};
pub use plane::{AgentStatus, Plane};
pub use server::Server;
pub use store::{AgentRecord, ApiTokenRecord, LoginRecord, Scope};
