//! `legate allowlist explain`.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Context;
use legate_allowlist::{Method, Nearest, Request, RequestUrl};
use legate_policy::{Judgement, Rules};
use serde_json::{Value, json};

use super::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A whole URL, such as https://grafana.corp.example/api/health
    url: String,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET")]
    method: Method,
    /// Judge the name as if it resolved to this, with no DNS query; may be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Print {"verdict", "rule", "line", "reason", "device", "nearest", "change"} as JSON
    #[arg(long)]
    json: bool,
}

struct Explanation<'a> {
    judgement: Judgement,
    device: Option<&'a str>,
    nearest: Option<Nearest<'a>>,
    /// The smallest change that would allow the request.
    change: Option<String>,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let rules = directories.config().rules()?;
    let url = RequestUrl::parse(&arguments.url)?;
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let request = Request { origin, method: Some(arguments.method), path: Some(url.path()) };
    let explanation = explain(&rules, request, &arguments.address).await;
    if arguments.json {
        output::json(&explanation.to_json());
    } else {
        explanation.print();
    }
    Ok(if explanation.judgement.allowed { ExitCode::SUCCESS } else { REFUSED.into() })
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
            return Explanation { judgement, device: None, nearest: None, change: None };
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
    Explanation { judgement, device: device.map(|device| device.name.as_str()), nearest, change }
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
        })
    }

    fn print(&self) {
        output::line(format!("{}: {}", self.verdict(), self.judgement.reason));
        if let Some(device) = self.device.filter(|_| !self.judgement.allowed) {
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
