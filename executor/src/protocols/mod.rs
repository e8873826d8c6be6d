//! The protocols that a connection can use in place of plain HTTP (LEGATE-SEC-022).
//!
//! Each protocol has one module with a `run` function, and one line in [`run`] here. A protocol receives a job that
//! has passed gate 4. It can reach a target only through a [`TargetSession`], which runs the remaining gates.

mod bounded_vec;
mod evm;
mod mcp;
mod postgres;
mod state;
mod target_session;

use legate_policy::Protocol;
use legate_protocol::{Code, Reservation};

pub(crate) use self::state::ProtocolState;
use self::target_session::TargetSession;
use crate::context::JobContext;
use crate::gates::{JobResponse, WithinLimits};
use crate::refusal::Refusal;
use crate::resources::Resources;

pub(crate) async fn run<'a>(
    protocol: &'a Protocol,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    protocol_state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    match protocol {
        Protocol::Evm(evm) => evm::run(evm, job, resources, protocol_state, context, memory).await,
        Protocol::Mcp(mcp) => mcp::run(mcp, job, resources, protocol_state, context, memory).await,
        Protocol::Postgres(postgres) => {
            postgres::run(postgres, job, resources, &protocol_state.postgres, context, memory).await
        }
    }
}

/// The refusal for a target that does not follow the protocol. `detail` must not quote the target's raw text.
fn protocol_error(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::FetchFailed, "protocol", detail)
}

/// Returns the action's name and its input. The input has already been validated against the action's schema.
fn action_of<'a, T: serde::de::DeserializeOwned>(job: &WithinLimits<'a>) -> Result<(&'a str, T), Refusal> {
    let read = job.action.map(|(name, _)| name).zip(serde_json::from_slice(&job.body).ok());
    read.ok_or_else(|| Refusal::new(Code::InvalidRequest, "input", "the input cannot be read"))
}
