//! `legate connections test`.

use std::process::ExitCode;

use anyhow::Context;
use legate_executor::Finished;
use legate_protocol::{HttpRequest, Outcome, Task};
use legate_resolvers::Caller;
use serde_json::Value;

use super::Books;
use crate::cli::call::{execute, local_call};
use crate::cli::{Directories, REFUSED, output};
use crate::setup::{Setup, ways_out};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The connection
    name: String,
    /// The device, of a connection that has several
    #[arg(long)]
    device: Option<String>,
}

pub(super) async fn run(
    Arguments { name, device }: Arguments,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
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
    let consumer = connection.consumers.iter().flatten().next().map_or("local", String::as_str);
    let mut call = local_call(Some(name), consumer.into(), task)?;
    (call.job.device, call.job.timeout_ms) = (device, 30_000);
    // Never a write, whatever standing approval would cover it.
    call.job.failover = true;

    let (dialer, stores) = ways_out(&directories.config(), &books.config, Caller::Admin)?;
    let setup = Setup { config: books.config, policy: books.policy, dialer, stores: stores.into() };
    let verdict = judge(execute(&call, setup, directories).await?);
    output::line(verdict.as_ref().map_or_else(
        |why| format!("failed: {test}: {why}"),
        |status| format!("ok: {test} answered {status}"),
    ));
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { REFUSED.into() })
}

fn judge(finished: Finished) -> Result<u16, String> {
    // Some APIs, Slack's among them, report a bad credential with status 200.
    let says_no = serde_json::from_slice::<Value>(&finished.body).is_ok_and(|body| body["ok"] == false);
    match finished.outcome {
        Outcome::Answered { http, .. } => match http.status {
            200..300 if says_no => {
                Err("the answer says `\"ok\": false`; check the credential and its scopes".into())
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
