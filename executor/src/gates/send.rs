//! Gate 9: the request leaves, if the policy that allowed it still stands. No redirect is followed.
//!
//! A write is on record before its first byte leaves (LEGATE-SEC-011, LEGATE-SEC-012).
//! It is judged again if the policy has changed under it (LEGATE-SEC-015).

use std::error::Error;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use legate_allowlist::{Method, Request};
use legate_protocol::{Code, Sent};
use legate_state::Write;

use super::grant::{self, Granted};
use super::inject::Credentialed;
use crate::outgoing::Outgoing;
use crate::pipeline::Trail;
use crate::pool::PoolKey;
use crate::reach::{self, Hop};
use crate::refusal::{Refusal, Stale};
use crate::socket::Socket;
use crate::{Executor, Services};

const MAX_GREETING_BYTES: usize = 4 << 10;

/// The target has sent a status and headers that are no redirect.
pub(crate) struct Heard {
    pub(crate) response: Response<Incoming>,
    pub(crate) socket: Socket,
    pub(crate) pool_key: PoolKey,
}

pub(crate) struct Answering<'a> {
    pub(super) request: Credentialed<'a>,
    pub(super) heard: Heard,
}

/// One request of a job. A protocol makes several.
pub(crate) struct Step<'a> {
    pub(crate) outgoing: &'a Outgoing,
    pub(crate) writes: bool,
    /// Running it twice does no harm.
    pub(crate) is_repeatable: bool,
    pub(crate) greeting: Option<&'a Greeting>,
}

/// What each new socket is asked first. It is used, or pooled, only if the answer is accepted.
pub(crate) struct Greeting {
    pub(crate) outgoing: Outgoing,
    pub(crate) accept: Box<Judge>,
}

type Judge = dyn Fn(StatusCode, &[u8]) -> Result<(), Refusal> + Send + Sync;

pub(crate) async fn request<'a>(
    request: Credentialed<'a>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Answering<'a>, Refusal> {
    let writes = request.is_write();
    let is_repeatable = !writes && matches!(request.method, Method::Get | Method::Head);
    let heard = step(
        &request,
        Step { outgoing: &request.outgoing, writes, is_repeatable, greeting: None },
        executor,
        trail,
    )
    .await?;
    Ok(Answering { request, heard })
}

pub(crate) async fn step(
    request: &Credentialed<'_>,
    step: Step<'_>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Heard, Refusal> {
    let pool_key = executor.pool.key(
        request.connection,
        &request.origin,
        request.client.as_ref(),
        request.pinned.map(|pinned| pinned.pin),
    );
    // A check times every phase, so it takes no idle socket.
    let mut pooled =
        executor.pool.take(&pool_key, |hop| request.check.is_none() && request.route.leads_to(hop));
    let (response, socket) = loop {
        let was_pooled = pooled.is_some();
        let mut socket = match pooled.take() {
            Some(socket) => socket,
            None => Box::pin(dial(request, step.greeting, executor, trail)).await?,
        };
        request.route.note_hop(socket.hop, &mut trail.facts);
        let outgoing = step.outgoing.to_http()?;
        if step.writes {
            announce_write(request, &executor.services, trail).await?;
            executor.kill_switch.check_write()?;
        }
        check_again(request, Some(step.outgoing.method), executor, socket.hop)?;

        let before = std::mem::replace(&mut trail.sent, Sent::Maybe);
        let unanswered = match socket.send(outgoing).await {
            Ok(response) => break (response, socket),
            Err(unanswered) => unanswered,
        };
        if unanswered.unsent {
            trail.sent = before;
        }
        // A server may close an idle socket just as it is reused. One more try is safe only for a
        // request that did not leave, or that changes nothing.
        if !(was_pooled && (unanswered.unsent || (step.is_repeatable && !unanswered.cause.is_parse()))) {
            return Err(broken(&unanswered.cause));
        }
    };
    trail.sent = Sent::Yes;
    trail.facts.status = Some(response.status().as_u16());
    refuse_redirect(response.status())?;
    Ok(Heard { response, socket, pool_key })
}

async fn dial(
    request: &Credentialed<'_>,
    greeting: Option<&Greeting>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Socket, Refusal> {
    let services = &executor.services;
    let (stream, hop) = match request.destination(request.client.as_ref()) {
        Ok(destination) => destination.open(&services.dialer, &services.pins, &mut trail.phases).await?,
        Err(socket) => (reach::helper(socket).await?, Hop::Helper),
    };
    let mut socket = Socket::over(stream, hop).await.map_err(|error| broken(&error))?;
    let Some(Greeting { outgoing, accept }) = greeting else { return Ok(socket) };
    check_again(request, Some(outgoing.method), executor, hop)?;
    let response = socket.send(outgoing.to_http()?).await.map_err(|unanswered| broken(&unanswered.cause))?;
    refuse_redirect(response.status())?;
    let (head, incoming) = response.into_parts();
    let body = socket.whole_body(incoming, MAX_GREETING_BYTES).await.map_err(|error| broken(&error))?;
    let body =
        body.ok_or_else(|| Refusal::new(Code::FetchFailed, "protocol", "its first answer is far too long"))?;
    accept(head.status, &body)?;
    let closed = || {
        Refusal::new(
            Code::FetchFailed,
            "closed",
            "it closes each socket after one answer, so the one that was checked cannot be used; turn keep-alive on",
        )
    };
    socket.is_reusable().then_some(socket).ok_or_else(closed)
}

async fn announce_write(
    request: &Credentialed<'_>,
    services: &Services,
    trail: &mut Trail<'_>,
) -> Result<(), Refusal> {
    let call = request.call;
    services
        .journal
        .record(&call.job.id, Write { digest: call.digest, sent_at: call.job.sent_at, sent: Sent::Maybe });
    trail.journalled = true;
    let (audited, journalled) =
        tokio::join!(services.audit.intent(&call.job.id, &trail.facts), services.journal.commit());
    audited?;
    journalled.map_err(|error| Refusal::new(Code::Internal, "journal", error))
}

/// The job has waited since it was judged: for a slot, DNS, a store, a socket, the disk.
pub(crate) fn check_again(
    request: &Granted<'_>,
    method: Option<Method>,
    executor: &Executor,
    hop: Hop,
) -> Result<(), Refusal> {
    executor.kill_switch.check_job()?;
    let (current, judged) = (executor.policy(), Request { method, ..request.network_request() });
    let still_holds = grant::is_current(request.connection, &current)
        && (hop == Hop::Helper
            || reach::still_admits(&current, &executor.services.pins, judged, request.pinned, hop));
    still_holds.then_some(()).ok_or_else(|| Stale.into())
}

fn refuse_redirect(status: StatusCode) -> Result<(), Refusal> {
    if status.is_redirection() && status != StatusCode::NOT_MODIFIED {
        let detail =
            format!("the target answered {status}; ask for the final URL, which the connection must allow");
        return Err(Refusal::plain(Code::RedirectBlocked, detail));
    }
    if status.is_informational() {
        return Err(Refusal::new(Code::FetchFailed, "protocol", "the target tried to switch protocols"));
    }
    Ok(())
}

/// hyper's errors never quote the request or the response.
pub(crate) fn broken(error: &hyper::Error) -> Refusal {
    let detail = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    if error.is_parse_too_large() {
        return Refusal::new(Code::SizeExceeded, "headers", detail);
    }
    Refusal::new(Code::FetchFailed, if error.is_parse() { "protocol" } else { "closed" }, detail)
}
