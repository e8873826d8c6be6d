//! Gate 10 for a job with `stream`: sends the response on as it arrives (LEGATE-SEC-011, LEGATE-SEC-025).
//!
//! The start of the body is collected for a moment. A small response then goes out as an ordinary result, and a
//! response that is too large gets a clear error instead of a cut stream.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::response::Parts;
use legate_protocol::{Code, MAX_WHOLE_BODY_BYTES, Reservation, StreamHead};
use legate_redact::Redacted;
use legate_state::JobFacts;
use tokio::time::{Instant, timeout, timeout_at};

use super::body_stream::{BodyStream, Step, StepMemory};
use super::format::passes_without_body;
use super::{JobResponse, has_no_body};
use crate::call::Streaming;
use crate::context::JobContext;
use crate::gates::inject::Authenticated;
use crate::gates::send::{InFlight, ResponseHead};
use crate::gates::withdrawal;
use crate::job_stream::{JobStream, SharedProgress};
use crate::leak_warnings::Leak;
use crate::memory::SPARE_PERCENT;
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::stream_limits::JobPermits;

/// How long the start of a body is collected. Server-sent events are not collected at all.
const COLLECT_TIME: Duration = Duration::from_millis(200);
/// Collecting stops before memory is so short that a new stream would be refused.
const COLLECT_SPARE_PERCENT: usize = SPARE_PERCENT + 10;
/// During a drain, a read that has been silent for this long is taken for a watch, which would never end by itself.
const DRAIN_IDLE_TIME: Duration = Duration::from_secs(5);

pub(in crate::gates) async fn stream(
    in_flight: InFlight<'_>,
    Streaming { caller, options }: Streaming<'_>,
    mut permits: JobPermits<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    let InFlight { mut request, head: ResponseHead { response, socket, pool_key } } = in_flight;
    let ((head, incoming), hop, upload) = (response.into_parts(), socket.hop(), context.upload.clone());
    if let Some(upload) = &upload {
        Arc::make_mut(&mut request.redactor).copy_request_notes(&upload.lock().redactor);
    }
    if let Some(response) = JobResponse::of_redirect_elsewhere(&request, &head, resources)? {
        return Ok(response);
    }
    let is_bodiless = has_no_body(&request, head.status);
    let mut response =
        JobResponse::of_http(&request, &head, (!is_bodiless).then_some(0), Redacted::default(), resources)?;

    let limit = request.connection.max_response_bytes;
    let mut body =
        BodyStream::new(socket, incoming, &head, &request, upload.clone(), &resources.streams, memory)?;
    let declared_bytes = body.declared_bytes();
    let first_credit = (options.credit as usize).min(MAX_WHOLE_BODY_BYTES);
    let may_exceed_soon = declared_bytes.is_none() && limit <= MAX_WHOLE_BODY_BYTES;
    let mut start =
        match collect(&mut body, &head, if may_exceed_soon { limit } else { first_credit }, memory).await {
            Err(refusal) if passes_without_body(head.status, &refusal) => return Ok(response),
            start => start?,
        };

    if body.has_ended() && start.body.as_bytes().len() <= first_credit {
        if let Some(held) = start.memory.take() {
            memory.absorb(held.reserved);
        }
        if start.body.had_secret() {
            resources.leak_warnings.report(request.connection, Leak::InResponse);
        }
        if !is_bodiless {
            response.set_length(Some(start.body.as_bytes().len() as u64));
        }
        response.redactions += start.body.redactions();
        response.filtered += start.body.filtered();
        response.body = start.body;
    } else {
        // Redaction may change the length of text, so only other bodies keep their `Content-Length`.
        response.set_length(declared_bytes.filter(|_| body.is_verbatim() && request.filters.is_empty()));
        match permits.open_stream(
            request.has_concurrency_limit(),
            &resources.streams,
            memory,
            &context.facts,
            caller,
        ) {
            // A write has already run, so it goes on under its ordinary permits instead of losing its response.
            Err(refusal) if !request.is_write() => return Err(refusal),
            _ => context.deadline.start_stream(resources.streams.max_time(request.connection)),
        }
        let relay = async {
            let first_bytes = response.chargeable_bytes().max(start.body.as_bytes().len());
            resources.byte_limits.charge(request.connection, first_bytes).await?;
            if !context.journalled {
                resources.services.audit.stream(&request.call.job.id, &context.facts)?;
            }
            let (id, http) = (request.call.job.id.clone(), response.http.clone());
            caller.send_head(StreamHead { id, http, dropped_headers: response.dropped_headers.clone() });
            (context.facts.redactions, context.facts.filtered) =
                (Some(response.redactions), response.filtered);
            relay(start, &mut body, caller.as_ref(), &request, resources, &mut context.facts).await
        };
        withdrawal::unless(withdrawal::wait(&request, hop, upload.as_ref(), resources), relay).await??;
        (response.redactions, response.filtered) =
            (context.facts.redactions.unwrap_or(0), context.facts.filtered);
    }

    let mut socket = body.into_socket();
    if let Some(upload) = &upload {
        // A target that accepts an upload may respond before it has read all of it.
        if head.status.is_success() {
            let withdrawn = withdrawal::wait(&request, hop, Some(upload), resources);
            withdrawal::unless(withdrawn, socket.finish_request()).await?;
        }
        check_upload(upload, &head, &request, resources)?;
    }
    resources.pool.give_back(pool_key, socket);
    Ok(response)
}

/// Collects the start of the body, until the body ends, is over `max_bytes`, or has taken too long.
async fn collect(
    body: &mut BodyStream<'_>,
    head: &Parts,
    max_bytes: usize,
    memory: &mut Reservation,
) -> Result<Step, Refusal> {
    let is_events =
        head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    let until = Instant::now() + if is_events { Duration::ZERO } else { COLLECT_TIME };
    let (mut start, mut reserved) = (Redacted::default(), memory.sibling());
    while !body.has_ended() && start.as_bytes().len() <= max_bytes && Instant::now() < until {
        let Ok(readable) = timeout_at(until, body.readable()).await else { break };
        readable?;
        let step = body.step(max_bytes).await?;
        // A growing vector takes up to twice its length.
        let is_reserved = reserved.grow_leaving(2 * step.body.as_bytes().len(), COLLECT_SPARE_PERCENT);
        start.append(step.body);
        if !is_reserved {
            return Ok(Step {
                body: start,
                memory: Some(StepMemory { bulk: step.memory.and_then(|held| held.bulk), reserved }),
            });
        }
    }
    Ok(Step { body: start, memory: Some(StepMemory { bulk: None, reserved }) })
}

/// Sends `step`, which has been charged to the `bytes_limit`, and the rest of the body. Each step is prepared while the step before it is being sent.
async fn relay(
    mut step: Step,
    body: &mut BodyStream<'_>,
    caller: &dyn JobStream,
    request: &Authenticated<'_>,
    resources: &Resources,
    facts: &mut JobFacts,
) -> Result<(), Refusal> {
    loop {
        *facts.redactions.get_or_insert(0) += step.body.redactions();
        facts.filtered += step.body.filtered();
        if step.body.had_secret() {
            resources.leak_warnings.report(request.connection, Leak::InResponse);
        }
        // Reading no more than can be sent keeps a stalled stream small.
        let wanted = caller.credit().saturating_sub(step.body.as_bytes().len());
        let send = async move {
            let Step { body: part, memory: _memory } = step;
            caller.send_body(part).await;
        };
        if body.has_ended() {
            send.await;
            return Ok(());
        }
        let next = async {
            while timeout(DRAIN_IDLE_TIME, body.readable()).await.ok().transpose()?.is_none() {
                if resources.streams.is_draining() && !request.is_write() {
                    return Err(Refusal::plain(
                        Code::Draining,
                        "an idle stream was ended, because the agent is stopping",
                    ));
                }
            }
            body.step(wanted).await
        };
        step = tokio::join!(send, next).1?;
        resources.byte_limits.charge(request.connection, step.body.as_bytes().len()).await?;
    }
}

/// Makes sure that a cut upload is not reported as a success.
fn check_upload(
    upload: &SharedProgress,
    head: &Parts,
    request: &Authenticated<'_>,
    resources: &Resources,
) -> Result<(), Refusal> {
    let upload = upload.lock();
    if upload.redactor.request_held_a_secret() {
        resources.leak_warnings.report(request.connection, Leak::InRequest);
    }
    if head.status.is_success() && !upload.is_complete {
        return Err(Refusal::new(
            Code::FetchFailed,
            "closed",
            "the target closed the socket before it had read the whole upload",
        ));
    }
    Ok(())
}
