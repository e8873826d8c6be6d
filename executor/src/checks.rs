//! Checks. A target that fails one is a verdict, and no error; a gate's no is still an error (LEGATE-SEC-022).

use std::time::{Duration, Instant};

use jiff::Timestamp;
use legate_allowlist::Scheme;
use legate_policy::Inert;
use legate_protocol::{Check, CheckKind, Code, Lease, MAX_PARSED_BYTES, parsed_size};
use serde_json::{Value, json};

use crate::gates::ceiling::Inside;
use crate::gates::confirm::Permit;
use crate::gates::read::Answer;
use crate::gates::{inject, send, strip};
use crate::json_at::json_at;
use crate::pipeline::{SOCKET_BYTES, Trail};
use crate::reach::{ClientPem, Phases, timed};
use crate::refusal::Refusal;
use crate::room::take_room;
use crate::{Executor, heavy};

const LONGEST: Duration = Duration::from_secs(10);
/// Kept back from the job's own time, so that a silent target gets a verdict.
const MARGIN: Duration = Duration::from_millis(100);

/// What was seen, as far as it got.
#[derive(Default)]
struct Seen {
    /// From dialling to the end.
    took: Option<Duration>,
    status: Option<u16>,
    body: Vec<u8>,
    days_left: Option<i64>,
}

pub(crate) async fn run(
    check: &Check,
    inside: Inside<'_>,
    executor: &Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
) -> Result<Answer, Refusal> {
    let mut seen = Seen::default();
    let looked = async {
        let permit = executor.permit(inside, trail).await?;
        match check.kind {
            CheckKind::Http => request(check, permit, executor, trail, memory, &mut seen).await,
            CheckKind::Tcp | CheckKind::Tls => {
                knock(check, &permit, executor, trail, memory, &mut seen).await
            }
        }
    };
    let trouble = match looked.await {
        Ok(()) => None,
        Err(refusal) => Some(as_trouble(refusal, seen.took.is_some())?),
    };
    let times = times(&trail.phases, &seen, check.kind);
    let total = trail.phases.dns.unwrap_or_default() + seen.took.unwrap_or_default();
    let (status, days_left) = (seen.status, seen.days_left);
    let failed = match trouble {
        Some(word) => vec![word],
        None => {
            let check = check.clone();
            heavy::run(seen.body.len() <= heavy::LIGHT_BYTES, move || unmet(&check, &seen, total)).await?
        }
    };
    let verdict = if failed.is_empty() { "pass" } else { "fail" };
    (trail.facts.verdict, trail.facts.reason) = (Some(verdict), failed.first().map(ToString::to_string));
    let result = json!({ "verdict": verdict, "failed": failed, "status": status, "days_left": days_left, "ms": times });
    Ok(Answer::of_own_json(result.to_string().into()))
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
    executor: &Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
    seen: &mut Seen,
) -> Result<(), Refusal> {
    let request = inject::credential(strip::headers_and_query(permit), executor).await?;
    let _turn = executor.slots.turn(&request.origin, request.concurrency(), &request.call.job.consumer).await;
    let (left, start) = (trail.deadline.left(), Instant::now());
    let answer = in_time(left, executor.deliver(request, trail, memory)).await;
    (seen.took, seen.status) = (Some(start.elapsed()), trail.facts.status);
    match answer {
        // Scrubbed, or `contains` could guess at an echoed secret one character at a time.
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
    executor: &Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
    seen: &mut Seen,
) -> Result<(), Refusal> {
    let (services, wants_tls) = (&executor.services, check.kind == CheckKind::Tls);
    let unfit = |why| Refusal::new(Code::InvalidRequest, "check", why);
    if wants_tls && permit.origin.scheme() == Scheme::Http {
        return Err(unfit("a `tls` check needs an https:// or tcp:// origin"));
    }
    let client = if wants_tls { ClientPem::read(permit.connection, &services.stores).await? } else { None };
    let destination =
        permit.destination(client.as_ref()).map_err(|_| unfit("a helper takes only an `http` check"))?;
    let tls = destination.tls_client(&services.dialer)?.offering(&[]);
    let _turn = executor.slots.turn(&permit.origin, permit.concurrency(), &permit.call.job.consumer).await;
    take_room(SOCKET_BYTES, memory)?;
    let (left, start) = (trail.deadline.left(), Instant::now());
    let knocking = async {
        let (stream, hop) = timed(&mut trail.phases.connect, destination.connect(&services.dialer)).await?;
        permit.route.note_hop(hop, &mut trail.facts);
        send::check_again(permit, None, executor, hop)?;
        trail.sent = legate_protocol::Sent::Yes;
        let ends_at = match permit.pinned {
            _ if !wants_tls => return Ok(None),
            Some(pinned) => {
                let handshake =
                    timed(&mut trail.phases.tls, destination.meet_device(pinned, stream, &services.pins))
                        .await?;
                let ends_at = handshake.shown.ends_at;
                pinned.accept(handshake).map(|_| ends_at)?
            }
            None => {
                timed(&mut trail.phases.tls, tls.inspect(&permit.origin.host().to_string(), stream))
                    .await?
                    .ends_at
            }
        };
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
        json_at(&seen.body, pointer)
            .is_some_and(|found| check.json_equals.iter().all(|wanted| is_same(found.get(), wanted)))
    };
    let held = [
        ("status", seen.status.is_none_or(is_expected)),
        (
            "contains",
            check.contains.iter().all(|text| memchr::memmem::find(&seen.body, text.as_bytes()).is_some()),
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

fn times(Phases { dns, connect, tls }: &Phases, seen: &Seen, kind: CheckKind) -> Value {
    let ms = |time: Option<Duration>| time.map(|time| time.as_micros() as f64 / 1000.0);
    let opening = connect.unwrap_or_default() + tls.unwrap_or_default();
    let response = seen
        .took
        .filter(|_| kind == CheckKind::Http && seen.status.is_some())
        .map(|took| took.saturating_sub(opening));
    let total = dns.unwrap_or_default() + seen.took.unwrap_or_default();
    json!({ "dns": ms(*dns), "connect": ms(*connect), "tls": ms(*tls), "response": ms(response), "total": ms(Some(total)) })
}
