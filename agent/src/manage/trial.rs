//! Jobs that an admin runs in this process, through the same gates as the platform's.

use std::time::Instant;

use anyhow::Context;
use legate_executor::{Call, Finished};
use legate_policy::Connection;
use legate_protocol::{Budget, HttpRequest, Job, JobId, Outcome, Task};
use legate_state::{Journal, Share, StateDir};
use serde_json::Value;

use super::Directories;
use super::books::Books;
use super::record::admin_name;
use crate::setup::{Setup, ways_out};

/// A job as the platform would send it, with no body.
pub(crate) fn local_call(connection: Option<String>, consumer: String, task: Task) -> anyhow::Result<Call> {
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
        task,
    };
    // The id is never sent again, so nothing is compared with the digest.
    Ok(Call { job, body: bytes::Bytes::new(), digest: [0; 32], arrived: Instant::now(), approved_by: None })
}

/// Runs one job in this process, and audits it.
pub(crate) async fn execute(
    call: &Call,
    setup: Setup,
    directories: &Directories,
) -> anyhow::Result<Finished> {
    let mut memory = Budget::new(setup.config.limits.memory.0).empty_lease();
    let (state, own_listener) = (StateDir::create(&directories.state_dir)?, setup.config.observe.listen());
    let executor = setup.into_executor(
        &state,
        Journal::unsaved(),
        Share::WHOLE,
        own_listener,
        Box::new(|_, _, _| ()),
    )?;
    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    let finished = executor.run(call, &mut memory, interrupted, None).await;
    executor.shut_down().await;
    Ok(finished)
}

/// Makes a connection's test call. Returns what was called, and its status or why it failed.
pub(crate) async fn test(
    name: String,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<(String, Result<u16, String>)> {
    let books = Books::open(directories)?;
    let connection = books.standing(&name)?.connection();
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
    let verdict = judge(read(books, &connection, task, device, directories).await?);
    Ok((test, verdict))
}

/// Runs a job that only reads, as one of the connection's consumers.
pub(super) async fn read(
    books: Books,
    connection: &Connection,
    task: Task,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<Finished> {
    let consumer = connection.consumers.iter().flatten().next().map_or("local", String::as_str);
    let mut call = local_call(Some(connection.name.clone()), consumer.into(), task)?;
    (call.job.device, call.job.timeout_ms, call.approved_by) = (device, 30_000, Some(admin_name()));
    // Never a write, whatever approval would cover it.
    call.job.failover = true;
    let (dialer, stores) = ways_out(&directories.config(), &books.config, &directories.caller())?;
    let setup = Setup { config: books.config, policy: books.policy, dialer, stores: stores.into() };
    execute(&call, setup, directories).await
}

fn judge(finished: Finished) -> Result<u16, String> {
    // Some APIs, Slack's among them, report a bad credential with status 200.
    let body = serde_json::from_slice::<Value>(&finished.body).unwrap_or_default();
    let says_no = body["ok"] == false;
    match finished.outcome {
        Outcome::Answered { http, .. } => match http.status {
            200..300 if says_no => {
                Err("the answer says `\"ok\": false`; check the credential and its scopes".into())
            }
            200..300 if body["verdict"] == "fail" || body["isError"] == true => {
                Err(format!("{:.500}", body.to_string()))
            }
            status @ 200..300 => Ok(status),
            status @ (401 | 403) => Err(format!("HTTP {status}; check the credential and its rights")),
            status => Err(format!("HTTP {status}")),
        },
        Outcome::Failed { error } if error.reason() == Some("failover") => {
            Err("the files class it as a write; name a read".into())
        }
        Outcome::Failed { error } => Err(format!("{}: {}", error.code, finished.detail.unwrap_or_default())),
    }
}
