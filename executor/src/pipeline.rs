//! The life of a job. Each gate takes the value that the gate before it made, so none can be skipped.

use std::sync::Arc;

use legate_policy::Policy;
use legate_protocol::Reservation;

use crate::call::Call;
use crate::checks;
use crate::context::JobContext;
use crate::gates::{self, JobRequest, JobResponse, WithinLimits};
use crate::memory::reserve_memory;
use crate::protocols::{self, ProtocolState};
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::stream_limits::JobPermits;

pub(crate) async fn run(
    call: &Call,
    resources: &Resources,
    protocol_state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    let policy = resources.policy();

    let request = gates::build_request(call, &policy, &mut context.facts, memory).await?;
    if request.action.is_some() {
        reserve_memory(request.body.len() + request.http.url.len(), memory)?;
    }
    let job = check_request(request, &policy, resources, context)?;
    let connection = job.connection;

    resources.kill_switch.check_job()?;
    resources.services.audit.admit(false)?;
    resources.byte_limits.admit(connection, &resources.rate_limits)?;
    resources.rate_limits.charge_connection(connection, &mut context.charges)?;
    let response = respond(job, resources, protocol_state, context, memory).await;
    if let Some(location) = response.as_ref().err().and_then(|refusal| refusal.failure.location()) {
        resources.byte_limits.charge(connection, location.len()).await?;
    }
    let response = response?;
    // A stream has already been charged, piece by piece.
    if call.stream.as_ref().is_none_or(|stream| stream.streamed_bytes().is_none()) {
        resources.byte_limits.charge(connection, response.chargeable_bytes()).await?;
    }
    Ok(response)
}

/// Runs gates 1 to 4, and then masks the path for the audit log, whether or not the job has passed.
fn check_request<'a>(
    request: JobRequest<'a>,
    policy: &'a Arc<Policy>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<WithinLimits<'a>, Refusal> {
    let facts = &mut context.facts;
    let checked = gates::check_request(request, policy, &resources.services.pins, facts);
    if let Some(path) = &mut facts.path {
        resources.services.label_keys.mask_for_log(path, facts.connection.as_deref(), policy);
    }
    checked
}

async fn respond(
    mut job: WithinLimits<'_>,
    resources: &Resources,
    protocol_state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    let call = job.call;
    let queued = resources.concurrency.enter_queue(job.requester())?;
    if let Some(check) = job.check {
        return Box::pin(checks::run(check, job, resources, context, memory)).await;
    }
    if let Some(protocol) = &job.connection.protocol {
        return Box::pin(protocols::run(protocol, job, resources, protocol_state, context, memory)).await;
    }

    if gates::needs_whole_upload(&job, context) {
        let request = Box::pin(gates::read_whole_upload(&job, context, memory)).await?;
        job = check_request(request, job.policy, resources, context)?;
    }

    let permit = gates::authorize(job, resources, context).await?;
    let request = gates::add_credential(permit, resources).await?;
    // This permit is taken late, so that a slow store or resolver delays only its own jobs.
    let running = resources.concurrency.acquire(request.requester()).await;
    let request = gates::with_open_session(request, resources).await?;
    if let Some(streaming) = call.streaming() {
        let permits = JobPermits::new(queued, running);
        return Box::pin(gates::deliver_stream(request, streaming, permits, resources, context, memory))
            .await;
    }
    gates::deliver(request, resources, context, memory).await
}
