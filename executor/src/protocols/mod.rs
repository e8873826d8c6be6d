//! What a connection speaks in place of plain HTTP (LEGATE-SEC-022).
//!
//! A protocol is one module with a `run` function, and one line of [`run`] here. It is handed a job that has passed
//! gate 4, and can reach a target only through a [`Line`], which takes the job through the others.

mod evm;
mod few;
mod line;
mod mcp;
mod notes;
mod postgres;

use legate_policy::Protocol;
use legate_protocol::{Code, Lease};

use self::line::Line;
pub(crate) use self::notes::Notes;
use crate::Executor;
use crate::gates::ceiling::Inside;
use crate::gates::read::Answer;
use crate::pipeline::Trail;
use crate::refusal::Refusal;

pub(crate) async fn run<'a>(
    protocol: &'a Protocol,
    job: Inside<'a>,
    executor: &'a Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
) -> Result<Answer, Refusal> {
    match protocol {
        Protocol::Evm(evm) => evm::run(evm, job, executor, trail, memory).await,
        Protocol::Mcp(mcp) => mcp::run(mcp, job, executor, trail, memory).await,
        Protocol::Postgres(postgres) => postgres::run(postgres, job, executor, trail, memory).await,
    }
}

/// The target does not keep to the protocol. `detail` must not quote it.
fn garbled(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::FetchFailed, "protocol", detail)
}

/// The action's name, and its input, which has been checked against its schema.
fn action_of<'a, T: serde::de::DeserializeOwned>(job: &Inside<'a>) -> Result<(&'a str, T), Refusal> {
    let read = job.action.map(|(name, _)| name).zip(serde_json::from_slice(&job.body).ok());
    read.ok_or_else(|| Refusal::new(Code::InvalidRequest, "input", "the input cannot be read"))
}
