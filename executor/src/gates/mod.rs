//! The ten gates, one file each. Only a gate can make the value that proves that it was passed.
//!
//! The functions here run the gates in order, in the groups that their callers need.

mod action;
mod ask;
mod confirm;
mod connection;
mod consumer;
mod content;
mod inject;
mod network;
mod read;
mod rejection;
mod scope;
mod send;
mod shape;
mod strip;
mod upload;
mod withdrawal;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use legate_egress::timed;
use legate_policy::Policy;
use legate_protocol::Reservation;
use legate_state::{JobFacts, Pins};

pub(crate) use self::action::{JobRequest, build_request};
pub(crate) use self::confirm::Permit;
use self::confirm::Verdict;
pub(crate) use self::inject::{Authenticated, with_new_credential, with_open_session};
pub use self::read::format::filter_format;
pub(crate) use self::read::{BodyReader, CheckVerdict, JobRedactor, JobResponse, too_large};
pub(crate) use self::scope::WithinLimits;
pub(crate) use self::send::{Preflight, ResponseHead, Step, recheck};
pub(crate) use self::upload::{needs_whole_upload, read_whole_upload};
use crate::call::Streaming;
use crate::context::JobContext;
use crate::memory::{SOCKET_BYTES, STREAM_BYTES, reserve_memory};
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::stream_limits::JobPermits;

/// Runs gates 1 to 4. They use only the policy: no DNS, no store and no socket.
pub(crate) fn check_request<'a>(
    request: JobRequest<'a>,
    policy: &'a Arc<Policy>,
    pins: &Pins,
    facts: &mut JobFacts,
) -> Result<WithinLimits<'a>, Refusal> {
    let job = shape::check(request, facts)?;
    let job = connection::find(job, policy, pins, facts)?;
    let job = consumer::check(job)?;
    scope::check(job)
}

/// Inspects the request's content, and runs gates 5 and 6.
pub(crate) async fn authorize<'a>(
    job: WithinLimits<'a>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<Permit<'a>, Refusal> {
    let job = content::inspect(job).await?;
    let admit = resources.services.egress.admit(job.policy.network_rules(), job.target(&[]));
    let route = timed(&mut context.timings.dns, admit).await;
    let job = network::check(job, route, &mut context.facts)?;
    confirm::check(job, resources, context).await
}

/// Returns the decision that [`authorize`] would make, without charging a rate limit or asking a person.
///
/// If `addresses` is not empty, those addresses are used in place of DNS.
pub(crate) async fn dry_run(
    job: WithinLimits<'_>,
    addresses: &[IpAddr],
    pins: &Pins,
    own_listener: Option<SocketAddr>,
    facts: &mut JobFacts,
) -> Result<(), Refusal> {
    let job = content::inspect(job).await?;
    let route =
        legate_egress::admit(job.policy.network_rules(), job.target(addresses), pins, own_listener).await;
    let job = network::check(job, route, facts)?;
    match confirm::verdict(&job, confirm::classify(&job, facts))? {
        Verdict::Read | Verdict::Standing(_) => Ok(()),
        Verdict::Unapproved(refusal) if job.connection.confirm.is_some() => Err(Refusal {
            detail: "the write would wait for a person, and be denied if nobody approves it".into(),
            ..refusal
        }),
        Verdict::Unapproved(refusal) => Err(refusal),
    }
}

/// Runs gates 7 and 8.
pub(crate) async fn add_credential<'a>(
    permit: Permit<'a>,
    resources: &Resources,
) -> Result<Authenticated<'a>, Refusal> {
    inject::credential(strip::headers_and_query(permit), resources).await
}

/// Runs gate 9, for one of the requests of a protocol.
pub(crate) async fn send_step(
    request: &Authenticated<'_>,
    step: Step<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<ResponseHead, Refusal> {
    let head = send::exchange(request, step, resources, context).await?;
    read::refuse_redirect(request, &head.response).map(|()| head)
}

/// Runs gates 9 and 10, for a job that is one HTTP request.
pub(crate) async fn deliver(
    request: Authenticated<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    // A write reserves memory for its response first, so that it never runs and then loses its result.
    let response_bytes = if request.is_write() { request.connection.max_whole_response_bytes() } else { 0 };
    let mut share = resources.memory_queues.for_job(&request.connection.name);
    share.reserve(SOCKET_BYTES + response_bytes, memory).await?;
    let in_flight = send::request(request, resources, context).await?;
    let in_flight = rejection::check(in_flight, resources, context).await?;
    read::refuse_redirect(&in_flight.request, &in_flight.head.response)?;
    read::response(in_flight, resources, &mut share, memory, response_bytes).await
}

/// Runs gates 9 and 10, for an HTTP request whose bodies may travel in pieces.
pub(crate) async fn deliver_stream(
    request: Authenticated<'_>,
    streaming: Streaming<'_>,
    mut permits: JobPermits<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    reserve_memory(STREAM_BYTES, memory)?;
    if request.has_unread_upload {
        reserve_memory(upload::WORKING_BYTES, memory)?;
        permits.open_stream(
            request.has_concurrency_limit(),
            &resources.streams,
            memory,
            &context.facts,
            streaming.caller,
        )?;
    }
    let in_flight = send::request(request, resources, context).await?;
    let in_flight = rejection::check(in_flight, resources, context).await?;
    read::refuse_redirect(&in_flight.request, &in_flight.head.response)?;
    read::stream(in_flight, streaming, permits, resources, context, memory).await
}

/// Lets a gate's value be read as the earlier gate's value that it holds in `$field`.
macro_rules! reads_as {
    ($later:ident.$field:tt: $earlier:ident) => {
        impl<'a> std::ops::Deref for $later<'a> {
            type Target = $earlier<'a>;

            fn deref(&self) -> &$earlier<'a> {
                &self.$field
            }
        }
    };
}
use reads_as;
