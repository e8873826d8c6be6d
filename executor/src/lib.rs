//! The ordered gates between a job and its target.
//!
//! This is the only crate that both holds a credential and talks to a target. Start at `pipeline.rs`, which is the
//! whole life of a job. Sockets come only from `legate-egress`, and a result's body only from `legate-redact`.

mod accounting;
mod approvals;
mod auth;
mod byte_limits;
mod call;
mod checks;
mod concurrency;
mod context;
mod current;
mod deadline;
mod executor;
mod filters;
mod gates;
mod header_hints;
mod http_errors;
mod job_stream;
mod kill_switch;
mod leak_warnings;
mod location;
mod log_throttle;
mod memory;
mod offload;
mod open_streams;
mod pairing;
mod pipeline;
mod probe;
mod protocols;
mod rate_limits;
mod refusal;
mod request;
mod resources;
mod response_memory;
mod services;
mod stream_limits;

pub use approvals::{ApprovalNotice, ApprovalQueue, WaitingWrite};
pub use auth::{AuthClient, Authorization, LoginFailure, claim_setup_token, has_one_token, needs_token};
pub use call::{Call, Finished, OnWait};
pub use executor::Executor;
pub use filters::LabelKeys;
pub use gates::filter_format;
pub use job_stream::{Interruption, JobStream};
pub use kill_switch::{KillSwitch, PausedByFiles};
pub use offload::SerialWorker;
pub use open_streams::OpenStream;
pub use pairing::{PairingProvider, pair_device};
pub use probe::{Prober, Reached, dry_run_job};
pub use services::{Alert, AlertSink, Observer, Services};
