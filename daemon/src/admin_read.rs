//! A read that an admin asks for, such as a connection's test. It passes the same gates as a job.

use std::time::Instant;

use legate_executor::{Call, Executor};
use legate_policy::{ConnectionState, Mcp};
use legate_protocol::{HttpRequest, Job, JobId, Outcome, Reservation, Task};
use serde::{Deserialize, Serialize};

/// This is shorter than the admin socket's timeout, so that the admin learns why a read failed.
const TIMEOUT_MS: u64 = 25_000;

/// A read on one connection.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdminRead {
    /// The connection's name.
    pub connection: String,
    /// The device, if the connection has several.
    pub device: Option<String>,
    /// What is read.
    pub subject: ReadSubject,
    /// The admin who asks.
    pub admin: String,
}

/// What an admin may read through the agent.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadSubject {
    /// The call that the connection's `test` names.
    Test,
    /// The list of an MCP server's tools.
    Tools,
}

/// How a read ended.
#[derive(Serialize, Deserialize)]
pub struct ReadResult {
    /// The action or the path that was called.
    pub called: String,
    /// The device that was called, if the connection is for devices.
    pub device: Option<String>,
    /// The HTTP status and the redacted body, or the error's code and its cause.
    pub response: Result<(u16, String), String>,
}

/// Builds a job as the platform would send it, with no body.
pub fn local_call(connection: Option<String>, consumer: String, task: Task) -> anyhow::Result<Call> {
    let job = Job {
        id: format!("local-{}", JobId::random()).try_into()?,
        consumer,
        sent_at: jiff::Timestamp::now().as_millisecond().try_into()?,
        timeout_ms: u64::MAX,
        connection,
        device: None,
        instance: None,
        failover: false,
        audience: None,
        traceparent: None,
        stream: None,
        task,
    };
    // The id is never sent again, so nothing is compared with the digest.
    Ok(Call {
        job,
        body: bytes::Bytes::new(),
        digest: [0; 32],
        arrived: Instant::now(),
        approved_by: None,
        stream: None,
        removals: None,
    })
}

impl AdminRead {
    /// Runs the read as one of the connection's consumers. An error means that the read could not be started.
    pub async fn run(
        self,
        executor: &Executor,
        mut memory: Reservation,
        cancelled: impl Future<Output = ()>,
    ) -> Result<ReadResult, String> {
        let (policy, name) = (executor.policy(), &self.connection);
        let Some(ConnectionState::Approved(connection)) = policy.connection_state(name) else {
            return Err(format!("the agent has not loaded `{name}`; see `legate status`"));
        };
        let called = match self.subject {
            ReadSubject::Tools => Mcp::LISTING.into(),
            ReadSubject::Test => connection.test.clone().ok_or_else(|| {
                format!("`{name}` has no `test`; add one that names a read action or a path, or run `legate doctor`")
            })?,
        };
        let task = match self.subject {
            ReadSubject::Test if !connection.actions.contains_key(&called) => {
                Task::Http(HttpRequest { method: "GET".into(), url: called.clone(), headers: Vec::new() })
            }
            _ => Task::Action { name: called.clone() },
        };
        let devices = Vec::from_iter(policy.devices_of(connection).take(2).map(|device| device.name.clone()));
        let device = self.device.or_else(|| devices.first().cloned().filter(|_| devices.len() == 1));
        let consumer = connection.consumers.iter().flatten().next().map_or("local", String::as_str);
        let mut call =
            local_call(Some(name.clone()), consumer.into(), task).map_err(|error| error.to_string())?;
        (call.job.device, call.job.timeout_ms, call.approved_by) =
            (device.clone(), TIMEOUT_MS, Some(self.admin));
        // A failover job can never be a write, even if an approval would cover the write.
        call.job.failover = true;

        let finished = executor.run(&call, &mut memory, cancelled, None).await;
        let response = match finished.outcome {
            Outcome::Answered { http, .. } => {
                Ok((http.status, String::from_utf8_lossy(finished.body.as_bytes()).into()))
            }
            Outcome::Failed { error } if error.reason() == Some("failover") => {
                Err("the connection classes this call as a write; set `test` to a read".into())
            }
            Outcome::Failed { error } => {
                Err(format!("{}: {}", error.code, finished.detail.unwrap_or_default()))
            }
        };
        Ok(ReadResult { called, device, response })
    }
}
