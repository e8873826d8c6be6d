//! The ordered gates between a job and its target.
//!
//! This is the only crate that both holds a credential and talks to a target. Start at
//! `pipeline.rs`: it is the whole life of a job, read downwards.

mod account;
mod checks;
mod credentials;
mod deadline;
mod executor;
mod gates;
mod heavy;
mod json_at;
mod kill_switch;
mod limits;
mod outgoing;
mod pairing;
mod pipeline;
mod pool;
mod probe;
mod protocols;
mod reach;
mod refusal;
mod room;
mod scrub;
mod slots;
mod socket;
mod waiting;

pub use credentials::{Authorization, Courier, claim};
pub use executor::{Call, Executor, Finished, Observer, OnWait, Services};
pub use heavy::Lane;
pub use kill_switch::{KillSwitch, PausedByFiles};
pub use pairing::{Provider, exchange};
pub use probe::{Prober, first_contact, rehearse};
pub use waiting::{Notice, WaitingRoom, WaitingWrite};
