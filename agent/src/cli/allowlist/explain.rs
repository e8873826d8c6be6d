//! `legate allowlist explain`.

use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use legate_admin::explain::{Explanation, JobQuery, explain, explain_job};
use legate_allowlist::{Method, Nearest, Request, RequestUrl};
use legate_policy::Judgement;
use serde_json::{Value, json};

use crate::cli::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The whole URL, such as `https://grafana.corp.example/api/health`. With --connection, a path is enough
    url: String,
    /// The request's HTTP method
    #[arg(long, short = 'X', default_value = "GET")]
    method: Method,
    /// Use this address for the host, instead of a DNS lookup. May be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Check the request as a job on this connection.
    ///
    /// The command then checks the connection as well as the allowlist. If the request is a write, the
    /// command also checks whether the write is approved. With this flag, all the config files must be valid.
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// The job's consumer
    #[arg(long, default_value = "local", requires = "connection")]
    consumer: String,
    /// The job's device, if the connection has several devices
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
    Ok(report(&explain(&rules, request, &arguments.address).await, arguments.json))
}

async fn run_for_job(
    connection: &str,
    arguments: &Arguments,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let policy = Arc::new(directories.config().load()?.1);
    let job = JobQuery {
        connection,
        consumer: &arguments.consumer,
        device: arguments.device.as_deref(),
        method: arguments.method,
        url: &arguments.url,
    };
    let explanation = explain_job(&policy, &job, &arguments.address, directories).await?;
    Ok(report(&explanation, arguments.json))
}

fn report(explanation: &Explanation<'_>, as_json: bool) -> ExitCode {
    if as_json {
        output::json(&to_json(explanation))
    } else {
        print(explanation)
    }
    if explanation.judgement.allowed { ExitCode::SUCCESS } else { REFUSED.into() }
}

fn verdict(explanation: &Explanation<'_>) -> &'static str {
    if explanation.judgement.allowed { "allow" } else { "deny" }
}

fn to_json(explanation: &Explanation<'_>) -> Value {
    let Judgement { rule, line, reason, .. } = &explanation.judgement;
    let nearest = explanation
        .nearest
        .as_ref()
        .map(|near| json!({ "rule": near.rule, "line": near.line, "failed": keys(near) }));
    json!({
        "verdict": verdict(explanation), "rule": rule, "line": line, "reason": reason,
        "device": explanation.device, "nearest": nearest, "change": explanation.change,
        "gate": explanation.refusal.map(|(gate, _)| gate), "code": explanation.refusal.map(|(_, code)| code),
    })
}

fn print(explanation: &Explanation<'_>) {
    output::line(format!("{}: {}", verdict(explanation), explanation.judgement.reason));
    if let Some((gate, code)) = explanation.refusal {
        output::line(format!("gate: {gate}; the platform would get {code}"));
    } else if let Some(device) = explanation.device.filter(|_| !explanation.judgement.allowed) {
        output::line(format!("device: `{device}`, which is reached only through a connection that names it"));
    }
    if let Some(nearest @ Nearest { rule, line, .. }) = &explanation.nearest {
        output::line(format!(
            "nearest: rule `{rule}` (line {line}), which fails on `{}`",
            keys(nearest).join("`, `")
        ));
    }
    if let Some(change) = &explanation.change {
        output::line(format!("to allow it: {change}"));
    }
}

fn keys(nearest: &Nearest<'_>) -> Vec<&'static str> {
    nearest.misses.iter().map(|miss| miss.key).collect()
}
