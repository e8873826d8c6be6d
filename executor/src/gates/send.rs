//! Gate 9: sends the request, if the policy that allowed it is still in force. No redirect is followed.
//!
//! A write is in the audit log and the journal before its first byte is sent (LEGATE-SEC-011, LEGATE-SEC-012). If the
//! policy has changed, the job goes through the gates again (LEGATE-SEC-015).

use http::{Response, StatusCode};
use hyper::body::Incoming;
use legate_allowlist::Method;
use legate_egress::{Hop, HttpSocket, PoolKey, Rechecked};
use legate_protocol::{Code, Sent};
use legate_state::Write;

use super::confirm::Permit;
use super::inject::Authenticated;
use super::{upload, withdrawal};
use crate::context::{JobContext, note_hop};
use crate::current::is_current;
use crate::location::location_for_log;
use crate::refusal::{Refusal, Stale};
use crate::request::OutgoingRequest;
use crate::resources::Resources;
use crate::services::Services;

const MAX_PREFLIGHT_BYTES: usize = 4 << 10;

/// The status and headers of a response. The body has not been read yet.
pub(crate) struct ResponseHead {
    pub(crate) response: Response<Incoming>,
    pub(crate) socket: HttpSocket,
    pub(crate) pool_key: PoolKey,
}

pub(crate) struct InFlight<'a> {
    pub(super) request: Authenticated<'a>,
    pub(super) head: ResponseHead,
}

/// One request of a job. A protocol makes several.
pub(crate) struct Step<'a> {
    pub(crate) outgoing: &'a OutgoingRequest,
    pub(crate) writes: bool,
    /// Whether sending the request twice is harmless.
    pub(crate) is_repeatable: bool,
    pub(crate) preflight: Option<&'a Preflight>,
}

/// A request that is sent first on each new socket. The socket is used or pooled only if `accept` accepts the
/// response. For example, an EVM node is asked for its chain id.
pub(crate) struct Preflight {
    pub(crate) outgoing: OutgoingRequest,
    pub(crate) accept: Box<ResponseCheck>,
}

type ResponseCheck = dyn Fn(StatusCode, &[u8]) -> Result<(), Refusal> + Send + Sync;

pub(crate) async fn request<'a>(
    request: Authenticated<'a>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<InFlight<'a>, Refusal> {
    let writes = request.is_write();
    let is_repeatable = !writes && matches!(request.method, Method::Get | Method::Head);
    let head = exchange(
        &request,
        Step { outgoing: &request.outgoing, writes, is_repeatable, preflight: None },
        resources,
        context,
    )
    .await?;
    Ok(InFlight { request, head })
}

pub(super) async fn exchange(
    request: &Authenticated<'_>,
    step: Step<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<ResponseHead, Refusal> {
    let pool_key = resources.pool.key(request.connection, &request.route, request.certificate.as_ref());
    // A check times every step of connecting. An upload cannot be retried if the target has just closed the socket.
    let needs_new_socket = request.check.is_some() || request.has_unread_upload;
    let mut pooled = (!needs_new_socket).then(|| resources.pool.take(&pool_key, &request.route)).flatten();
    let (response, socket) = loop {
        let was_pooled = pooled.is_some();
        let mut socket = match pooled.take() {
            Some(socket) => socket,
            None => Box::pin(open_socket(request, step.preflight, resources, context)).await?,
        };
        note_hop(&mut context.facts, &request.route, socket.hop());
        let outgoing = step.outgoing.to_http()?;
        if step.writes {
            record_write_intent(request, &resources.services, context).await?;
            resources.kill_switch.check_write()?;
        }
        let rechecked = recheck(request, Some(step.outgoing.method), resources, socket.hop())?;

        let before = std::mem::replace(&mut context.sent, Sent::Maybe);
        let sent = match request.call.uploading().filter(|_| request.has_unread_upload) {
            None => socket.send(outgoing, rechecked).await,
            Some(stream) => {
                let (outgoing, progress) = upload::attach(outgoing, request, stream);
                context.upload = Some(progress);
                context.deadline.start_stream(resources.streams.max_time(request.connection));
                let withdrawn = withdrawal::wait(request, socket.hop(), context.upload.as_ref(), resources);
                Box::pin(withdrawal::unless(withdrawn, socket.send(outgoing, rechecked))).await?
            }
        };
        let failure = match sent {
            Ok(response) => break (response, socket),
            Err(failure) => failure,
        };
        if failure.unsent {
            context.sent = before;
        }
        // A server may close an idle socket just as it is reused. A retry is safe only if the request was not sent,
        // or if it changes nothing.
        if !(was_pooled && (failure.unsent || (step.is_repeatable && !failure.cause.is_parse()))) {
            return Err(failure.cause.into());
        }
    };
    context.sent = Sent::Yes;
    context.facts.status = Some(response.status().as_u16());
    refuse_upgrade(response.status())?;
    Ok(ResponseHead { response, socket, pool_key })
}

async fn open_socket(
    request: &Authenticated<'_>,
    preflight: Option<&Preflight>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<HttpSocket, Refusal> {
    let socket =
        resources.services.egress.connect(&request.route, request.tls_options(), &mut context.timings);
    let mut socket = socket.await?.into_http().await?;
    let Some(Preflight { outgoing, accept }) = preflight else { return Ok(socket) };
    let rechecked = recheck(request, Some(outgoing.method), resources, socket.hop())?;
    let response = socket.send(outgoing.to_http()?, rechecked).await.map_err(|failure| failure.cause)?;
    refuse_upgrade(response.status())?;
    if response.status().is_redirection() {
        let detail = format!(
            "the target responded with {}{}; correct the URL",
            response.status(),
            location_for_log(response.headers(), &request.redactor)
        );
        return Err(Refusal::plain(Code::RedirectBlocked, detail));
    }
    let (parts, incoming) = response.into_parts();
    let body = socket.whole_body(incoming, MAX_PREFLIGHT_BYTES).await?;
    let body = body.ok_or_else(|| {
        Refusal::new(
            Code::FetchFailed,
            "protocol",
            "the target's first response on a new socket is over 4 KiB",
        )
    })?;
    accept(parts.status, &body)?;
    let closed = || {
        Refusal::new(
            Code::FetchFailed,
            "closed",
            "the target closes each socket after one response, so the socket that was checked cannot be used; turn keep-alive on at the target",
        )
    };
    socket.is_reusable().then_some(socket).ok_or_else(closed)
}

async fn record_write_intent(
    request: &Authenticated<'_>,
    services: &Services,
    context: &mut JobContext<'_>,
) -> Result<(), Refusal> {
    let call = request.call;
    services
        .journal
        .record(&call.job.id, Write { digest: call.digest, sent_at: call.job.sent_at, sent: Sent::Maybe });
    context.journalled = true;
    let (audited, journalled) =
        tokio::join!(services.audit.intent(&call.job.id, &context.facts), services.journal.commit());
    audited?;
    journalled.map_err(|error| Refusal::new(Code::Internal, "journal", error))
}

/// Checks the job against the policy in force now. Since it passed the gates, the job may have waited for a
/// permit, DNS, a store, a socket or the disk.
pub(crate) fn recheck(
    job: &Permit<'_>,
    method: Option<Method>,
    resources: &Resources,
    hop: Hop,
) -> Result<Rechecked, Refusal> {
    resources.kill_switch.check_job()?;
    let policy = resources.policy();
    if !is_current(job.connection, &policy) {
        return Err(Stale.into());
    }
    Ok(resources.services.egress.recheck(policy.network_rules(), &job.route, method, hop)?)
}

fn refuse_upgrade(status: StatusCode) -> Result<(), Refusal> {
    if status.is_informational() {
        return Err(Refusal::new(
            Code::FetchFailed,
            "protocol",
            "the target tried to switch protocols, and the agent speaks only HTTP/1.1; request another path",
        ));
    }
    Ok(())
}
