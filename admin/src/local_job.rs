//! Jobs that an admin runs in this process. They pass the same gates as the platform's jobs.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use legate_daemon::{Setup, build_dialer_and_stores};
use legate_executor::{Call, Finished};
use legate_policy::Connection;
use legate_protocol::{Budget, HttpRequest, Job, JobId, Outcome, Task};
use legate_state::{Journal, ReplicaShare, StateDir};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::audit::admin_name;
use crate::{Catalog, Directories};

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

/// Loads the config, runs one job in this process, and writes the job to the audit log.
pub async fn run(call: &Call, directories: &Directories) -> anyhow::Result<Finished> {
    execute(call, Setup::load(&directories.config(), &directories.caller())?, directories).await
}

async fn execute(call: &Call, setup: Setup, directories: &Directories) -> anyhow::Result<Finished> {
    let mut memory = Budget::new(setup.config.limits.memory.0).empty_reservation();
    let (state, own_listener) = (StateDir::create(&directories.state_dir)?, setup.config.observe.listen());
    let executor = setup.into_executor(
        &state,
        Journal::unsaved(),
        ReplicaShare::WHOLE,
        own_listener,
        Box::new(|_, _, _| ()),
        Arc::new(drop),
    )?;
    // A signal cancels the job, so that it is still audited, and its caller can remove a partial download.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let interrupted = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let finished = executor.run(call, &mut memory, interrupted, None).await;
    executor.shut_down().await;
    Ok(finished)
}

/// Makes a connection's test call. Returns what was called, and the HTTP status or the reason for the
/// failure.
pub async fn test(
    name: String,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<(String, Result<u16, String>)> {
    let catalog = Catalog::open(directories)?;
    let connection = catalog.status_of(&name)?.connection();
    let connection = connection
        .with_context(|| format!("`{name}` is not approved, so no secret may be used for it"))?
        .clone();
    let test = connection.test.clone().with_context(|| {
        format!("`{name}` has no `test`; add one that names a read action or a path, or run `legate doctor`")
    })?;
    let task = match connection.actions.contains_key(&test) {
        true => Task::Action { name: test.clone() },
        false => Task::Http(HttpRequest { method: "GET".into(), url: test.clone(), headers: Vec::new() }),
    };
    let verdict = test_result(read(catalog, &connection, task, device, directories).await?);
    Ok((test, verdict))
}

/// Runs a job that only reads, as one of the connection's consumers.
pub(super) async fn read(
    catalog: Catalog,
    connection: &Connection,
    task: Task,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<Finished> {
    let consumer = connection.consumers.iter().flatten().next().map_or("local", String::as_str);
    let mut call = local_call(Some(connection.name.clone()), consumer.into(), task)?;
    (call.job.device, call.job.timeout_ms, call.approved_by) = (device, 30_000, Some(admin_name()));
    // A failover job can never be a write, even if an approval would cover the write.
    call.job.failover = true;
    let (dialer, stores) =
        build_dialer_and_stores(&directories.config(), &catalog.config, &directories.caller())?;
    let setup = Setup { config: catalog.config, policy: catalog.policy, dialer, stores: stores.into() };
    execute(&call, setup, directories).await
}

fn test_result(finished: Finished) -> Result<u16, String> {
    // Some APIs, Slack's among them, report a bad credential with status 200.
    let body = serde_json::from_slice::<Value>(finished.body.as_bytes()).unwrap_or_default();
    let reports_failure = body["ok"] == false;
    match finished.outcome {
        Outcome::Answered { http, .. } => match http.status {
            200..300 if reports_failure => {
                Err("the response says `\"ok\": false`; check the credential and its scopes".into())
            }
            200..300 if body["verdict"] == "fail" || body["isError"] == true => {
                Err(format!("{:.500}", body.to_string()))
            }
            status @ 200..300 => Ok(status),
            status @ (401 | 403) => Err(format!("HTTP {status}; check the credential and its rights")),
            status => Err(format!("HTTP {status}")),
        },
        Outcome::Failed { error } if error.reason() == Some("failover") => {
            Err("the connection classes this call as a write; set `test` to a read".into())
        }
        Outcome::Failed { error } => Err(format!("{}: {}", error.code, finished.detail.unwrap_or_default())),
    }
}
