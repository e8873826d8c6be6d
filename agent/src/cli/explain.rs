//! `legate allowlist explain`.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Context;
use legate_allowlist::{Allowlist, Method, Request, RequestUrl, Verdict};
use serde_json::json;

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
    /// Print {"verdict", "rule", "reason"} as JSON
    #[arg(long)]
    json: bool,
}

struct Explanation {
    allowed: bool,
    rule: Option<String>,
    reason: String,
}

impl From<Verdict<'_>> for Explanation {
    fn from(verdict: Verdict<'_>) -> Self {
        Self {
            allowed: verdict.is_allowed(),
            rule: verdict.rule().map(str::to_owned),
            reason: verdict.to_string(),
        }
    }
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let rules = directories.config().rules()?;
    let url = RequestUrl::parse(&arguments.url)?;
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let request = Request { origin, method: Some(arguments.method), path: Some(url.path()) };
    let Explanation { allowed, rule, reason } = explain(&rules.allowlist, request, &arguments.address).await;

    let verdict = if allowed { "allow" } else { "deny" };
    if arguments.json {
        output::json(&json!({ "verdict": verdict, "rule": rule, "reason": reason }));
    } else {
        output::line(format!("{verdict}: {reason}"));
    }
    Ok(if allowed { ExitCode::SUCCESS } else { REFUSED.into() })
}

/// The same steps as the gate takes for a job.
async fn explain(allowlist: &Allowlist, request: Request<'_>, given: &[IpAddr]) -> Explanation {
    let addresses = if !given.is_empty() {
        given.to_vec()
    } else if allowlist.goes_via_proxy(request) {
        Vec::new()
    } else if let Some(denial) = allowlist.refusal_before_lookup(request) {
        return denial.into();
    } else {
        match legate_dial::resolve(&request.origin.host().to_string()).await {
            Ok(addresses) => addresses,
            Err(error) => {
                return Explanation {
                    allowed: false,
                    rule: None,
                    reason: format!("{error}, or give --address"),
                };
            }
        }
    };
    match allowlist.admit(request, &addresses) {
        Ok(admitted) => {
            allowlist.verdict(request, admitted.addresses().first().map(|address| address.ip())).into()
        }
        Err(denial) => denial.into(),
    }
}
