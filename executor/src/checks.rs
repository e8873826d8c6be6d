//! Checks. A target that fails one is a verdict, and no error; a gate's no is still an error (LEGATE-SEC-022).

use std::time::{Duration, Instant};

use jiff::Timestamp;
use legate_allowlist::Scheme;
use legate_egress::{ClientCertificate, Hop, Timings, TlsOptions};
use legate_policy::Inert;
use legate_protocol::{Check, CheckKind, Code, Lease, MAX_PARSED_BYTES, parsed_size};
use legate_redact::{Redacted, Redactor};
use serde_json::{Value, json};

use crate::context::{JobContext, note_hop};
use crate::gates::{self, JobResponse, Permit, WithinLimits};
use crate::memory::{SOCKET_BYTES, reserve_memory};
use crate::offload;
use crate::refusal::Refusal;
use crate::resources::Resources;
use legate_redact::json_at;

const LONGEST: Duration = Duration::from_secs(10);
/// Kept back from the job's own time, so that a silent target gets a verdict.
const MARGIN: Duration = Duration::from_millis(100);

/// What was seen, as far as it got.
#[derive(Default)]
struct Seen {
    /// From dialling to the end.
    took: Option<Duration>,
    status: Option<u16>,
    body: Redacted,
    days_left: Option<i64>,
}

pub(crate) async fn run(
    check: &Check,
    job: WithinLimits<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
) -> Result<JobResponse, Refusal> {
    let mut seen = Seen::default();
    let looked = async {
        let permit = gates::authorize(job, resources, context).await?;
        match check.kind {
            CheckKind::Http => request(check, permit, resources, context, memory, &mut seen).await,
            CheckKind::Tcp | CheckKind::Tls => {
                knock(check, &permit, resources, context, memory, &mut seen).await
            }
        }
    };
    let trouble = match looked.await {
        Ok(()) => None,
        Err(refusal) => Some(as_trouble(refusal, seen.took.is_some())?),
    };
    let times = times(&context.timings, &seen, check.kind);
    let total = context.timings.dns.unwrap_or_default() + seen.took.unwrap_or_default();
    let (status, days_left) = (seen.status, seen.days_left);
    let failed = match trouble {
        Some(word) => vec![word],
        None => {
            let check = check.clone();
            offload::run(seen.body.as_bytes().len() <= offload::LIGHT_BYTES, move || {
                unmet(&check, &seen, total)
            })
            .await?
        }
    };
    let verdict = if failed.is_empty() { "pass" } else { "fail" };
    (context.facts.verdict, context.facts.reason) = (Some(verdict), failed.first().map(ToString::to_string));
    let result = json!({ "verdict": verdict, "failed": failed, "status": status, "days_left": days_left, "ms": times });
    // The verdict holds only fixed words and measurements. Searching it for secrets could only damage it.
    let body = Redactor::new(false).redact(result.to_string().into(), usize::MAX).unwrap_or_default();
    Ok(JobResponse::of_redacted_json(body))
}

/// The word for what went wrong at the target. Trouble on this side says nothing of it, and stays an error.
fn as_trouble(refusal: Refusal, was_dialled: bool) -> Result<&'static str, Refusal> {
    let word = match (refusal.failure.code, refusal.failure.reason()) {
        (Code::FetchFailed, Some("dns")) if !was_dialled => "dns",
        _ if !was_dialled => return Err(refusal),
        (Code::FetchFailed, Some("connect" | "proxy")) => "connect",
        (Code::FetchFailed, _) => "response",
        (Code::TlsFailed | Code::PinMismatch, _) => "tls",
        (Code::Timeout, _) => "timeout",
        (Code::SizeExceeded, _) => "size",
        _ => return Err(refusal),
    };
    tracing::info!("a check failed: {}", Inert(refusal.detail));
    Ok(word)
}

async fn in_time<T>(left: Duration, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let patience = LONGEST.min(left.saturating_sub(MARGIN).max(left / 2));
    let late =
        |_| Err(Refusal::plain(Code::Timeout, format!("the target did not answer within {patience:.1?}")));
    tokio::time::timeout(patience, work).await.unwrap_or_else(late)
}

async fn request(
    check: &Check,
    permit: Permit<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
    seen: &mut Seen,
) -> Result<(), Refusal> {
    let request = gates::add_credential(permit, resources).await?;
    let _permit = resources
        .concurrency
        .acquire(&request.origin, request.concurrency(), &request.call.job.consumer)
        .await;
    let (left, start) = (context.deadline.left(), Instant::now());
    let answer = in_time(left, gates::deliver(request, resources, context, memory)).await;
    (seen.took, seen.status) = (Some(start.elapsed()), context.facts.status);
    match answer {
        // Redacted, or `contains` could guess at an echoed secret one character at a time.
        Ok(answer) => seen.body = answer.body,
        Err(refusal) if refusal.failure.code == Code::RedirectBlocked => {}
        Err(refusal)
            if refusal.failure.code == Code::SizeExceeded
                && seen.status.is_some()
                && !check.reads_the_body() => {}
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

/// No credential is sent, and only a client certificate is read from a store.
async fn knock(
    check: &Check,
    permit: &Permit<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
    seen: &mut Seen,
) -> Result<(), Refusal> {
    let (services, wants_tls) = (&resources.services, check.kind == CheckKind::Tls);
    let unfit = |why| Refusal::new(Code::InvalidRequest, "check", why);
    if wants_tls && permit.origin.scheme() == Scheme::Http {
        return Err(unfit("a `tls` check needs an https:// or tcp:// origin"));
    }
    let client =
        if wants_tls { ClientCertificate::read(permit.connection, &services.stores).await? } else { None };
    if permit.route.first_hop() == Hop::Helper {
        return Err(unfit("a helper takes only an `http` check"));
    }
    let options = TlsOptions { connection: Some(permit.connection), client: client.as_ref() };
    let handshake = services.egress.prepare_tls(&permit.route, options)?.offering(&[]);
    let _permit =
        resources.concurrency.acquire(&permit.origin, permit.concurrency(), &permit.call.job.consumer).await;
    reserve_memory(SOCKET_BYTES, memory)?;
    let (left, start) = (context.deadline.left(), Instant::now());
    let knocking = async {
        let socket = services.egress.connect_without_tls(&permit.route, &mut context.timings).await?;
        note_hop(&mut context.facts, &permit.route, socket.hop());
        let _rechecked = gates::recheck(permit, None, resources, socket.hop())?;
        context.sent = legate_protocol::Sent::Yes;
        if !wants_tls {
            return Ok(None);
        }
        let ends_at = handshake.certificate_expiry(socket, &mut context.timings).await?;
        Ok(Some((ends_at - Timestamp::now().as_second()).div_euclid(86_400)))
    };
    let days_left = in_time(left, knocking).await;
    seen.took = Some(start.elapsed());
    days_left.map(|days_left| seen.days_left = days_left)
}

fn unmet(check: &Check, seen: &Seen, total: Duration) -> Vec<&'static str> {
    let is_expected = |status| {
        if check.status.is_empty() { (200..300).contains(&status) } else { check.status.contains(&status) }
    };
    let has_field = |pointer: &String| {
        json_at(seen.body.as_bytes(), pointer)
            .is_some_and(|found| check.json_equals.iter().all(|wanted| is_same(found.get(), wanted)))
    };
    let held = [
        ("status", seen.status.is_none_or(is_expected)),
        (
            "contains",
            check
                .contains
                .iter()
                .all(|text| memchr::memmem::find(seen.body.as_bytes(), text.as_bytes()).is_some()),
        ),
        ("json", check.json_pointer.iter().all(has_field)),
        ("days_left", check.min_days.is_none_or(|least| seen.days_left >= Some(least.into()))),
        ("time", check.max_ms.is_none_or(|most| total <= Duration::from_millis(most.into()))),
    ];
    held.into_iter().filter(|(_, holds)| !holds).map(|(word, _)| word).collect()
}

fn is_same(found: &str, wanted: &Value) -> bool {
    parsed_size(found.as_bytes()) <= MAX_PARSED_BYTES
        && serde_json::from_str::<Value>(found).is_ok_and(|found| {
            found == *wanted || (found.is_f64() || wanted.is_f64()) && found.as_f64() == wanted.as_f64()
        })
}

fn times(Timings { dns, connect, tls }: &Timings, seen: &Seen, kind: CheckKind) -> Value {
    let ms = |time: Option<Duration>| time.map(|time| time.as_micros() as f64 / 1000.0);
    let opening = connect.unwrap_or_default() + tls.unwrap_or_default();
    let response = seen
        .took
        .filter(|_| kind == CheckKind::Http && seen.status.is_some())
        .map(|took| took.saturating_sub(opening));
    let total = dns.unwrap_or_default() + seen.took.unwrap_or_default();
    json!({ "dns": ms(*dns), "connect": ms(*connect), "tls": ms(*tls), "response": ms(response), "total": ms(Some(total)) })
}
