//! `legate allowlist explain`.

use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use legate_allowlist::{Method, Nearest, Request, RequestUrl};
use legate_policy::Judgement;
use legate_protocol::{Code, Failure, HttpRequest};
use legate_state::Pins;
use serde_json::{Value, json};

use super::{Directories, REFUSED, output};
use crate::manage::explain::{Explanation, explain};
use crate::manage::trial::local_call;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A whole URL, such as https://grafana.corp.example/api/health, or with --connection a path
    url: String,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET")]
    method: Method,
    /// Judge the name as if it resolved to this, with no DNS query; may be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Judge a job on this connection by every gate up to the approval of writes; it needs all the files
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// That job's consumer
    #[arg(long, default_value = "local", requires = "connection")]
    consumer: String,
    /// That job's device
    #[arg(long, requires = "connection")]
    device: Option<String>,
    /// Print {"verdict", "rule", "line", "reason", "device", "nearest", "change", "gate", "code"} as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    if let Some(connection) = &arguments.connection {
        return run_for_job(connection, arguments, directories).await;
    }
    let rules = directories.config().rules()?;
    let url = RequestUrl::parse(&arguments.url)?;
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let request = Request::new(origin, arguments.method, url.path());
    Ok(explain(&rules, request, &arguments.address).await.report(arguments.json))
}

async fn run_for_job(
    connection: &str,
    arguments: &Arguments,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let policy = Arc::new(directories.config().load()?.1);
    let pins = Pins::open(&directories.state_dir)?;
    let http =
        HttpRequest { method: arguments.method.to_string(), url: arguments.url.clone(), headers: Vec::new() };
    let mut call = local_call(
        Some(connection.to_owned()),
        arguments.consumer.clone(),
        legate_protocol::Task::Http(http),
    )?;
    call.job.device = arguments.device.clone();

    let (facts, passed) = legate_executor::rehearse(&policy, &pins, &call, &arguments.address).await;
    let refusal = passed.as_ref().err().map(|(failure, _)| (gate_of(failure), failure.code));
    let target =
        facts.origin.zip(facts.path).and_then(|(origin, path)| RequestUrl::parse(&(origin + &path)).ok());
    let mut explanation = match target.as_ref().and_then(|url| Some((url.origin()?, url.path()))) {
        // No name is looked up for a job that does not reach the allowlist.
        Some((origin, path)) if refusal.is_none_or(|(gate, _)| gate >= 5) => {
            explain(policy.rules(), Request::new(origin, arguments.method, path), &arguments.address).await
        }
        _ => Explanation::bare(Judgement::default()),
    };
    (explanation.refusal, explanation.judgement.allowed) = (refusal, passed.is_ok());
    if let Err((_, detail)) = passed {
        explanation.judgement.reason = detail;
    }
    Ok(explanation.report(arguments.json))
}

fn gate_of(failure: &Failure) -> u8 {
    match (failure.code, failure.reason()) {
        (Code::InvalidRequest, _) => 1,
        (Code::NotApproved, Some("consumer")) => 3,
        (Code::NotApproved | Code::AmbiguousConnection, _) => 2,
        (Code::NetworkBlocked | Code::FetchFailed, _) => 5,
        (Code::ConfirmDenied, _) => 6,
        _ => 4,
    }
}

impl Explanation<'_> {
    fn report(&self, as_json: bool) -> ExitCode {
        if as_json {
            output::json(&self.to_json())
        } else {
            self.print()
        }
        if self.judgement.allowed { ExitCode::SUCCESS } else { REFUSED.into() }
    }

    fn verdict(&self) -> &'static str {
        if self.judgement.allowed { "allow" } else { "deny" }
    }

    fn to_json(&self) -> Value {
        let Judgement { rule, line, reason, .. } = &self.judgement;
        let nearest = self
            .nearest
            .as_ref()
            .map(|near| json!({ "rule": near.rule, "line": near.line, "failed": keys(near) }));
        json!({
            "verdict": self.verdict(), "rule": rule, "line": line, "reason": reason,
            "device": self.device, "nearest": nearest, "change": self.change,
            "gate": self.refusal.map(|(gate, _)| gate), "code": self.refusal.map(|(_, code)| code),
        })
    }

    fn print(&self) {
        output::line(format!("{}: {}", self.verdict(), self.judgement.reason));
        if let Some((gate, code)) = self.refusal {
            output::line(format!("gate: {gate}; the platform would get {code}"));
        } else if let Some(device) = self.device.filter(|_| !self.judgement.allowed) {
            output::line(format!(
                "device: `{device}`, which is reached only through a connection that names it"
            ));
        }
        if let Some(nearest @ Nearest { rule, line, .. }) = &self.nearest {
            output::line(format!(
                "nearest: rule `{rule}` (line {line}), which fails on `{}`",
                keys(nearest).join("`, `")
            ));
        }
        if let Some(change) = &self.change {
            output::line(format!("to allow it: {change}"));
        }
    }
}

fn keys(nearest: &Nearest<'_>) -> Vec<&'static str> {
    nearest.misses.iter().map(|miss| miss.key).collect()
}
