//! Runs `http`, `tcp` and `tls` checks (LEGATE-SEC-022).
//!
//! If the target fails a check, the job still succeeds, with the verdict `fail`. A refusal by a gate is an error, as
//! it is for any other job.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use legate_allowlist::Scheme;
use legate_egress::{ClientCertificate, Hop, Timings, TlsOptions};
use legate_policy::Inert;
use legate_protocol::{Check, CheckKind, Code, MAX_PARSED_BYTES, Reservation, parsed_size};
use legate_redact::{Redacted, json_at};
use serde_json::Value;

use crate::context::{JobContext, note_hop};
use crate::gates::{self, CheckVerdict, JobResponse, Permit, WithinLimits};
use crate::memory::{SOCKET_BYTES, reserve_memory};
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::{accounting, offload};

const MAX_TIMEOUT: Duration = Duration::from_secs(10);
/// A check times out this long before its job does, so that a silent target gets a verdict.
const MARGIN: Duration = Duration::from_millis(100);

/// What a check observed before it finished or failed.
#[derive(Default)]
struct Observation {
    /// The time from the start of connecting to the end of the check.
    elapsed: Option<Duration>,
    status: Option<u16>,
    body: Redacted,
    days_left: Option<i64>,
}

pub(crate) async fn run(
    check: &Check,
    job: WithinLimits<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    let mut observation = Observation::default();
    let observe = async {
        let permit = gates::authorize(job, resources, context).await?;
        match check.kind {
            CheckKind::Http => check_http(check, permit, resources, context, memory, &mut observation).await,
            CheckKind::Tcp | CheckKind::Tls => {
                check_socket(check, &permit, resources, context, memory, &mut observation).await
            }
        }
    };
    let target_failure = match observe.await {
        Ok(()) => None,
        Err(refusal) => {
            let failure = refusal.failure.clone();
            let name = as_target_failure(refusal, observation.elapsed.is_some())?;
            accounting::alert_if_needed(resources, &context.facts, &failure);
            Some(name)
        }
    };
    let ms = times(&context.timings, &observation, check.kind);
    let total = context.timings.dns.unwrap_or_default() + observation.elapsed.unwrap_or_default();
    let (status, days_left) = (observation.status, observation.days_left);
    let failed = match target_failure {
        Some(name) => vec![name],
        None => {
            let check = check.clone();
            offload::run(observation.body.as_bytes().len() <= offload::LIGHT_BYTES, move || {
                failed_conditions(&check, &observation, total)
            })
            .await?
        }
    };
    let verdict = if failed.is_empty() { "pass" } else { "fail" };
    (context.facts.verdict, context.facts.reason) = (Some(verdict), failed.first().map(ToString::to_string));
    Ok(JobResponse::of_check(CheckVerdict { verdict, failed, status, days_left, ms }))
}

/// Turns a failure of the target into its entry in the verdict's `failed` list. A problem on the agent's side says
/// nothing about the target, so it stays an error.
fn as_target_failure(refusal: Refusal, tried_to_connect: bool) -> Result<&'static str, Refusal> {
    let name = match (refusal.failure.code, refusal.failure.reason()) {
        (Code::FetchFailed, Some("dns")) if !tried_to_connect => "dns",
        _ if !tried_to_connect => return Err(refusal),
        (Code::FetchFailed, Some("connect" | "proxy")) => "connect",
        (Code::FetchFailed, _) => "response",
        (Code::TlsFailed | Code::PinMismatch, _) => "tls",
        (Code::Timeout, _) => "timeout",
        (Code::SizeExceeded, _) => "size",
        _ => return Err(refusal),
    };
    tracing::info!("a check failed: {}", Inert(refusal.detail));
    Ok(name)
}

async fn with_timeout<T>(
    left: Duration,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let timeout = MAX_TIMEOUT.min(left.saturating_sub(MARGIN).max(left / 2));
    let timed_out =
        |_| Err(Refusal::plain(Code::Timeout, format!("the target did not respond within {timeout:.1?}")));
    tokio::time::timeout(timeout, work).await.unwrap_or_else(timed_out)
}

async fn check_http(
    check: &Check,
    permit: Permit<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
    observation: &mut Observation,
) -> Result<(), Refusal> {
    let request = gates::add_credential(permit, resources).await?;
    let _running = resources.concurrency.acquire(request.requester()).await;
    let (left, start) = (context.deadline.left(), Instant::now());
    let response = with_timeout(left, gates::deliver(request, resources, context, memory)).await;
    (observation.elapsed, observation.status) = (Some(start.elapsed()), context.facts.status);
    match response {
        // The body is redacted and filtered. Otherwise `contains` could guess a hidden value one character at a time.
        Ok(response) => observation.body = response.into_result().1,
        Err(refusal) if refusal.failure.code == Code::RedirectBlocked => {}
        Err(refusal)
            if (refusal.failure.code == Code::SizeExceeded || refusal.is_withheld())
                && observation.status.is_some()
                && !check.reads_the_body() => {}
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

/// Runs a `tcp` or `tls` check. No credential is sent, and only a client certificate is read from a store.
async fn check_socket(
    check: &Check,
    permit: &Permit<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
    observation: &mut Observation,
) -> Result<(), Refusal> {
    let (services, wants_tls) = (&resources.services, check.kind == CheckKind::Tls);
    let invalid = |why| Refusal::new(Code::InvalidRequest, "check", why);
    if wants_tls && permit.origin.scheme() == Scheme::Http {
        return Err(invalid("a `tls` check needs an https:// or tcp:// origin"));
    }
    let certificate =
        if wants_tls { ClientCertificate::read(permit.connection, &services.stores).await? } else { None };
    if permit.route.first_hop() == Hop::Helper {
        return Err(invalid("a helper takes only an `http` check"));
    }
    let options = TlsOptions { connection: Some(permit.connection), client: certificate.as_ref() };
    let handshake = services.egress.prepare_tls(&permit.route, options)?.with_alpn(&[]);
    let _running = resources.concurrency.acquire(permit.requester()).await;
    reserve_memory(SOCKET_BYTES, memory)?;
    let (left, start) = (context.deadline.left(), Instant::now());
    let connect = async {
        let socket = services.egress.connect_without_tls(&permit.route, &mut context.timings).await?;
        note_hop(&mut context.facts, &permit.route, socket.hop());
        let _rechecked = gates::recheck(permit, None, resources, socket.hop())?;
        context.sent = legate_protocol::Sent::Yes;
        if !wants_tls {
            return Ok(None);
        }
        let expires_at = handshake.certificate_expiry(socket, &mut context.timings).await?;
        Ok(Some((expires_at - Timestamp::now().as_second()).div_euclid(86_400)))
    };
    let days_left = with_timeout(left, connect).await;
    observation.elapsed = Some(start.elapsed());
    days_left.map(|days_left| observation.days_left = days_left)
}

fn failed_conditions(check: &Check, observation: &Observation, total: Duration) -> Vec<&'static str> {
    let is_expected = |status| {
        if check.status.is_empty() { (200..300).contains(&status) } else { check.status.contains(&status) }
    };
    let has_field = |pointer: &String| {
        json_at(observation.body.as_bytes(), pointer)
            .is_some_and(|found| check.json_equals.iter().all(|wanted| is_same(found.get(), wanted)))
    };
    let conditions = [
        ("status", observation.status.is_none_or(is_expected)),
        (
            "contains",
            check
                .contains
                .iter()
                .all(|text| memchr::memmem::find(observation.body.as_bytes(), text.as_bytes()).is_some()),
        ),
        ("json", check.json_pointer.iter().all(has_field)),
        ("days_left", check.min_days.is_none_or(|min| observation.days_left >= Some(min.into()))),
        ("time", check.max_ms.is_none_or(|max| total <= Duration::from_millis(max.into()))),
    ];
    conditions.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
}

fn is_same(found: &str, wanted: &Value) -> bool {
    parsed_size(found.as_bytes()) <= MAX_PARSED_BYTES
        && serde_json::from_str::<Value>(found).is_ok_and(|found| {
            found == *wanted || (found.is_f64() || wanted.is_f64()) && found.as_f64() == wanted.as_f64()
        })
}

fn times(
    Timings { dns, connect, tls }: &Timings,
    observation: &Observation,
    kind: CheckKind,
) -> [(&'static str, Option<f64>); 5] {
    let connecting = connect.unwrap_or_default() + tls.unwrap_or_default();
    let response = observation
        .elapsed
        .filter(|_| kind == CheckKind::Http && observation.status.is_some())
        .map(|elapsed| elapsed.saturating_sub(connecting));
    let total = dns.unwrap_or_default() + observation.elapsed.unwrap_or_default();
    [("dns", *dns), ("connect", *connect), ("tls", *tls), ("response", response), ("total", Some(total))]
        .map(|(step, time)| (step, time.map(|time| time.as_micros() as f64 / 1000.0)))
}
