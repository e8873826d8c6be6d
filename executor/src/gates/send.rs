//! Gate 9: the request leaves, if the policy that allowed it still stands. No redirect is followed.
//!
//! A write is on record before its first byte leaves (LEGATE-SEC-011, LEGATE-SEC-012).
//! It is judged again if the policy has changed under it (LEGATE-SEC-015).

use std::error::Error;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use legate_allowlist::Method;
use legate_policy::Policy;
use legate_protocol::{Code, Sent};
use legate_state::{Pins, Write};

use super::grant;
use super::inject::Credentialed;
use super::network::Route;
use crate::pipeline::Trail;
use crate::pool::PoolKey;
use crate::reach::{self, Destination, Hop};
use crate::refusal::Refusal;
use crate::socket::Socket;
use crate::{Executor, Services};

/// The target has sent a status and headers that are no redirect.
pub(crate) struct Answering<'a> {
    pub(super) request: Credentialed<'a>,
    pub(super) response: Response<Incoming>,
    pub(super) socket: Socket,
    pub(super) pool_key: PoolKey,
}

pub(crate) async fn request<'a>(
    request: Credentialed<'a>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Answering<'a>, Refusal> {
    let pool_key = executor.pool.key(
        request.connection,
        &request.origin,
        request.client.as_ref(),
        request.pinned.map(|pinned| pinned.pin),
    );
    let mut pooled = executor.pool.take(&pool_key, |hop| request.route.leads_to(hop));
    let (response, socket) = loop {
        let was_pooled = pooled.is_some();
        let mut socket = match pooled.take() {
            Some(socket) => socket,
            None => Box::pin(dial(&request, &executor.services)).await?,
        };
        request.route.note_hop(socket.hop, &mut trail.facts);
        let outgoing = request.outgoing.to_http()?;
        if request.is_write() {
            announce_write(&request, &executor.services, trail).await?;
        }
        if request.is_write() && executor.is_paused() {
            return Err(Refusal::paused());
        }
        if !still_holds(&request, &executor.policy(), &executor.services.pins, socket.hop) {
            return Err(Refusal::stale());
        }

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
        let is_repeatable = !request.is_write() && matches!(request.method, Method::Get | Method::Head);
        if !(was_pooled && (unanswered.unsent || (is_repeatable && !unanswered.cause.is_parse()))) {
            return Err(broken(&unanswered.cause));
        }
    };
    trail.sent = Sent::Yes;
    trail.facts.status = Some(response.status().as_u16());
    refuse_redirect(response.status())?;
    Ok(Answering { request, response, socket, pool_key })
}

async fn dial(request: &Credentialed<'_>, services: &Services) -> Result<Socket, Refusal> {
    let (stream, hop) = match &request.route {
        Route::Helper(socket) => (reach::helper(socket).await?, Hop::Helper),
        Route::Network(admitted) => {
            let (origin, tls, client) = (&request.origin, &request.connection.tls, request.client.as_ref());
            Destination { origin, admitted, tls, client, pinned: request.pinned }
                .open(&services.dialer, &services.pins)
                .await?
        }
    };
    Socket::over(stream, hop).await.map_err(|error| broken(&error))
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
    audited.map_err(|error| Refusal::new(Code::Internal, "audit", error))?;
    journalled.map_err(|error| Refusal::new(Code::Internal, "journal", error))
}

/// The job has waited since it was judged: for a slot, DNS, a store, a socket, the disk.
fn still_holds(request: &Credentialed<'_>, current: &Policy, pins: &Pins, hop: Hop) -> bool {
    grant::is_current(request.connection, current)
        && (hop == Hop::Helper
            || reach::still_admits(current, pins, request.network_request(), request.pinned, hop))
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
