//! What a connection speaks in place of plain HTTP (LEGATE-SEC-022).
//!
//! A protocol is one module with a `run` function, and one line of [`run`] here. It is handed a job that has passed
//! gate 4, and can reach a target only through a [`TargetSession`], which takes the job through the others.

mod bounded_vec;
mod evm;
mod mcp;
mod postgres;
mod state;
mod target_session;

use legate_policy::Protocol;
use legate_protocol::{Code, Lease};

pub(crate) use self::state::ProtocolState;
use self::target_session::TargetSession;
use crate::context::JobContext;
use crate::gates::JobResponse;
use crate::gates::WithinLimits;
use crate::refusal::Refusal;
use crate::resources::Resources;

pub(crate) async fn run<'a>(
    protocol: &'a Protocol,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
) -> Result<JobResponse, Refusal> {
    match protocol {
        Protocol::Evm(evm) => evm::run(evm, job, resources, state, context, memory).await,
        Protocol::Mcp(mcp) => mcp::run(mcp, job, resources, state, context, memory).await,
        Protocol::Postgres(postgres) => postgres::run(postgres, job, resources, context, memory).await,
    }
}

/// The target does not keep to the protocol. `detail` must not quote it.
fn garbled(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::FetchFailed, "protocol", detail)
}

/// The action's name, and its input, which has been checked against its schema.
fn action_of<'a, T: serde::de::DeserializeOwned>(job: &WithinLimits<'a>) -> Result<(&'a str, T), Refusal> {
    let read = job.action.map(|(name, _)| name).zip(serde_json::from_slice(&job.body).ok());
    read.ok_or_else(|| Refusal::new(Code::InvalidRequest, "input", "the input cannot be read"))
}
