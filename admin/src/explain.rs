//! Why the allowlist admits or refuses a request, and what would change that.

use std::net::IpAddr;
use std::sync::Arc;

use legate_allowlist::{Method, Nearest, PathPattern, Request, RequestUrl};
use legate_daemon::local_call;
use legate_policy::{Judgement, Policy, Rules};
use legate_protocol::{Code, Failure, HttpRequest, Task};
use legate_state::Pins;

use crate::Directories;

/// The verdict on a request, with its reasons.
pub struct Explanation<'a> {
    /// The verdict, and the rule that decided it.
    pub judgement: Judgement,
    /// The name of the device at the request's origin, if there is one.
    pub device: Option<&'a str>,
    /// For a refused request, the allow rule that comes closest to admitting it.
    pub nearest: Option<Nearest<'a>>,
    /// The smallest change that would allow the request.
    pub change: Option<String>,
    /// For a refused job, the number of the gate that refuses it and the error code that the platform would
    /// get.
    pub refusal: Option<(u8, Code)>,
}

impl Explanation<'_> {
    pub(crate) fn bare(judgement: Judgement) -> Self {
        Self { judgement, device: None, nearest: None, change: None, refusal: None }
    }
}

/// Checks a request against the allowlist, with the same steps as for a job.
///
/// If `given` is not empty, those addresses are used instead of a DNS lookup.
pub async fn explain<'a>(rules: &'a Rules, request: Request<'_>, given: &[IpAddr]) -> Explanation<'a> {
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

    // One allowed address is enough, even if a deny rule blocks the name's other addresses.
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

/// An HTTP job for [`explain_job`] to check.
pub struct JobQuery<'a> {
    /// The name of the job's connection.
    pub connection: &'a str,
    /// The job's consumer.
    pub consumer: &'a str,
    /// The job's device, if the connection has several devices.
    pub device: Option<&'a str>,
    /// The request's method.
    pub method: Method,
    /// A whole URL, or a path on the connection's origin.
    pub url: &'a str,
}

/// Checks a job against gates 1 to 6, without reading a secret or connecting to the target.
///
/// If `addresses` is not empty, those addresses are used instead of a DNS lookup.
pub async fn explain_job<'a>(
    policy: &'a Arc<Policy>,
    job: &JobQuery<'_>,
    addresses: &[IpAddr],
    directories: &Directories,
) -> anyhow::Result<Explanation<'a>> {
    let pins = Pins::open(&directories.state_dir)?;
    let http = HttpRequest { method: job.method.to_string(), url: job.url.into(), headers: Vec::new() };
    let mut call = local_call(Some(job.connection.to_owned()), job.consumer.into(), Task::Http(http))?;
    call.job.device = job.device.map(Into::into);

    let (facts, passed) =
        legate_executor::dry_run_job(policy, &pins, directories.own_listener(), &call, addresses).await;
    let refusal = passed.as_ref().err().map(|(failure, _)| (gate_of(failure), failure.code));
    let target =
        facts.origin.zip(facts.path).and_then(|(origin, path)| RequestUrl::parse(&(origin + &path)).ok());
    let mut explanation = match target.as_ref().and_then(|url| Some((url.origin()?, url.path()))) {
        // No name is looked up for a job that does not reach the allowlist.
        Some((origin, path)) if refusal.is_none_or(|(gate, _)| gate >= 5) => {
            explain(policy.rules(), Request::new(origin, job.method, path), addresses).await
        }
        _ => Explanation::bare(Judgement::default()),
    };
    (explanation.refusal, explanation.judgement.allowed) = (refusal, passed.is_ok());
    if let Err((_, detail)) = passed {
        explanation.judgement.reason = detail;
    }
    Ok(explanation)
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
    // The command refuses a path that reads as a pattern, unless it is given the pattern.
    let is_pattern = request.path.is_some_and(|path| PathPattern::only(path).is_none());
    let pattern = if is_pattern { " --path PATTERN" } else { "" };
    format!("add a rule, with: legate allowlist add '{}{path}'{flags}{pattern}", request.origin)
}
