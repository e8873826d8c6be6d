//! `legate allowlist explain`.

use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use legate_allowlist::{Method, Nearest, Request, RequestUrl};
use legate_policy::{Judgement, Rules};
use legate_protocol::{Code, Failure, HttpRequest};
use legate_state::Pins;
use serde_json::{Value, json};

use super::call::local_call;
use super::{Directories, REFUSED, output};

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

struct Explanation<'a> {
    judgement: Judgement,
    device: Option<&'a str>,
    nearest: Option<Nearest<'a>>,
    /// The smallest change that would allow the request.
    change: Option<String>,
    /// With a connection: the gate that refuses, and the code that the platform would get.
    refusal: Option<(u8, Code)>,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    if let Some(connection) = &arguments.connection {
        return run_for_job(connection, arguments, directories).await;
    }
    let rules = directories.config().rules()?;
    let url = RequestUrl::parse(&arguments.url)?;
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let request = Request { origin, method: Some(arguments.method), path: Some(url.path()) };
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
            explain(
                policy.rules(),
                Request { origin, method: Some(arguments.method), path: Some(path) },
                &arguments.address,
            )
            .await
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

/// The same steps as the gate takes for a job.
async fn explain<'a>(rules: &'a Rules, request: Request<'_>, given: &[IpAddr]) -> Explanation<'a> {
    let (allowlist, host, device) =
        (&rules.allowlist, request.origin.host(), rules.device_at(request.origin));
    let needs_lookup = given.is_empty()
        && host.address().is_none()
        && !allowlist.goes_via_proxy(request)
        && allowlist.refusal_before_lookup(request).is_none();
    let found = if needs_lookup { legate_dial::resolve(&host.to_string()).await } else { Ok(given.to_vec()) };
    let addresses = match found {
        Ok(addresses) => addresses,
        Err(error) => {
            let judgement =
                Judgement { reason: format!("{error}, or give --address"), ..Judgement::default() };
            return Explanation::bare(judgement);
        }
    };
    let judgement = Judgement::offline(allowlist, device, request, &addresses);

    // One open address is enough, even where a deny rule closes the name's others.
    let openable =
        addresses.iter().copied().find(|&address| !allowlist.verdict(request, Some(address)).is_final());
    let (nearest, change) = if judgement.allowed {
        (None, None)
    } else if judgement.is_final && openable.is_none() {
        let deny = judgement.rule.as_ref();
        (None, deny.map(|rule| format!("deny wins over every allow rule; narrow or remove `{rule}`")))
    } else {
        let nearest = allowlist.nearest(request, openable);
        let change = nearest.as_ref().map_or_else(|| new_rule(request, given), changed_rule);
        (nearest, Some(change))
    };
    Explanation {
        judgement,
        device: device.map(|device| device.name.as_str()),
        nearest,
        change,
        refusal: None,
    }
}

fn changed_rule(nearest: &Nearest<'_>) -> String {
    let changes: Vec<_> = nearest.misses.iter().map(|miss| miss.change.as_str()).collect();
    format!("in rule `{}`, {}", nearest.rule, changes.join("; "))
}

fn new_rule(request: Request<'_>, given: &[IpAddr]) -> String {
    let path = request.path.map_or("", |path| path.as_str()).replace('\'', r"'\''");
    let method =
        request.method.filter(|&method| method != Method::Get).map(|method| format!(" --method {method}"));
    let flags: String =
        method.into_iter().chain(given.iter().map(|address| format!(" --address {address}"))).collect();
    format!("add a rule, with: legate allowlist add '{}{path}'{flags}", request.origin)
}

impl Explanation<'_> {
    fn bare(judgement: Judgement) -> Self {
        Self { judgement, device: None, nearest: None, change: None, refusal: None }
    }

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
