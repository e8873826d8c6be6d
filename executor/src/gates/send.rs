//! Gate 9: the request leaves, if the policy that allowed it still stands. No redirect is followed.
//!
//! A write is on record before its first byte leaves (LEGATE-SEC-011, LEGATE-SEC-012).

use std::error::Error;
use std::sync::Arc;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use legate_allowlist::Method;
use legate_dial::Dialer;
use legate_policy::Policy;
use legate_protocol::{Code, Sent};
use legate_state::{JobFacts, Write};

use super::inject::Credentialed;
use super::{grant, network};
use crate::Executor;
use crate::pipeline::Trail;
use crate::pool::PoolKey;
use crate::reach::{self, Hop};
use crate::refusal::Refusal;
use crate::socket::Socket;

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
    trail: &mut Trail,
) -> Result<Answering<'a>, Refusal> {
    let pool_key = executor.pool.key(request.connection, &request.origin, request.client.as_ref());
    let mut pooled = executor.pool.take(&pool_key, &request.admitted);
    let (response, socket) = loop {
        let was_pooled = pooled.is_some();
        let mut socket = match pooled.take() {
            Some(socket) => socket,
            None => Box::pin(dial(&request, &executor.services.dialer)).await?,
        };
        network::note_hop(&request.admitted, socket.hop, &mut trail.facts);
        if request.is_write() && !trail.journalled {
            announce_write(&request, executor, trail).await?;
        }
        recheck(&request, &executor.policy(), socket.hop, &mut trail.facts)?;

        let before = std::mem::replace(&mut trail.sent, Sent::Maybe);
        let unanswered = match socket.send(request.request()).await {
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
    if response.status() == StatusCode::UNAUTHORIZED {
        executor.services.stores.rejected(&request.connection.credential.secrets);
    }
    refuse_redirect(response.status())?;
    Ok(Answering { request, response, socket, pool_key })
}

async fn dial(request: &Credentialed<'_>, dialer: &Dialer) -> Result<Socket, Refusal> {
    let (stream, hop) = reach::open(
        dialer,
        &request.origin,
        &request.admitted,
        &request.connection.tls,
        request.client.as_ref(),
    )
    .await?;
    Socket::over(stream, hop).await.map_err(|error| broken(&error))
}

async fn announce_write(
    request: &Credentialed<'_>,
    executor: &Executor,
    trail: &mut Trail,
) -> Result<(), Refusal> {
    let (call, services) = (request.call, &executor.services);
    services
        .audit
        .intent(&call.job.id, &trail.facts)
        .await
        .map_err(|error| Refusal::new(Code::Internal, "audit", error))?;
    services
        .journal
        .record(&call.job.id, Write { digest: call.digest, sent_at: call.job.sent_at, sent: Sent::Maybe });
    trail.journalled = true;
    Ok(())
}

/// The job has waited since it was judged: for a slot, DNS, a store, a socket, the disk.
fn recheck(
    request: &Credentialed<'_>,
    current: &Arc<Policy>,
    hop: Hop,
    facts: &mut JobFacts,
) -> Result<(), Refusal> {
    let connection = grant::by_name(&request.connection.name, current)?;
    if Arc::ptr_eq(current, request.policy) {
        return Ok(());
    }
    if connection != request.connection {
        return Err(Refusal::new(
            Code::NotApproved,
            "changed",
            "the connection's file changed while the job waited",
        ));
    }
    let admitted = current.allowlist().admit(request.network_request(), hop.address().as_slice());
    match hop.rule_in(&admitted.map_err(|denial| network::blocked(&denial, facts))?) {
        Some(_) => Ok(()),
        None => Err(Refusal::plain(
            Code::NetworkBlocked,
            "the allowlist now sends this request through the proxy",
        )),
    }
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
pub(super) fn broken(error: &hyper::Error) -> Refusal {
    let detail = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    if error.is_parse_too_large() {
        return Refusal::new(Code::SizeExceeded, "headers", detail);
    }
    Refusal::new(Code::FetchFailed, if error.is_parse() { "protocol" } else { "closed" }, detail)
}
