//! The life of a job. Each gate takes the value that the one before it made, so none can be skipped.

use std::time::Instant;

use legate_protocol::{Job, Lease, Sent};
use legate_state::JobFacts;

use crate::deadline::Deadline;
use crate::gates::ceiling::Inside;
use crate::gates::confirm::Permit;
use crate::gates::inject::Credentialed;
use crate::gates::read::Answer;
use crate::gates::{
    action, ask, binding, ceiling, confirm, content, grant, inject, network, read, renew, send, shape, strip,
};
use crate::limits::Charges;
use crate::reach::{Phases, timed};
use crate::refusal::Refusal;
use crate::room::take_room;
use crate::{Call, Executor, OnWait, checks, protocols};

/// What a running job holds besides bodies: the buffers of its socket, of TLS and of HTTP.
pub(crate) const SOCKET_BYTES: usize = 128 << 10;
/// How much of a name from the platform goes into the audit record.
const NAME_CHARS: usize = 128;

/// What a job has done so far. It outlives the pipeline, which a timeout can cut at any wait.
pub(crate) struct Trail<'a> {
    pub(crate) facts: JobFacts,
    pub(crate) sent: Sent,
    /// A request that does not count as the job's own has reached the target, such as a protocol's handshake.
    pub(crate) has_called_target: bool,
    pub(crate) charges: Charges,
    /// It is a write, and the journal knows of it.
    pub(crate) journalled: bool,
    pub(crate) deadline: &'a Deadline,
    pub(crate) on_wait: Option<OnWait<'a>>,
    /// Set at its first wait for a person, so that being judged again buys it no time.
    pub(crate) waits_until: Option<Instant>,
    pub(crate) given: Option<ask::Given>,
    pub(crate) phases: Phases,
}

impl<'a> Trail<'a> {
    pub(crate) fn new(job: &Job, deadline: &'a Deadline, on_wait: Option<OnWait<'a>>) -> Self {
        let facts = first_facts(job);
        Self {
            facts,
            sent: Sent::No,
            has_called_target: false,
            charges: Charges::default(),
            journalled: false,
            deadline,
            on_wait,
            waits_until: None,
            given: None,
            phases: Phases::default(),
        }
    }
}

pub(crate) fn first_facts(job: &Job) -> JobFacts {
    let shorten = |name: &String| name.chars().take(NAME_CHARS).collect();
    JobFacts {
        consumer: Some(shorten(&job.consumer)),
        connection: job.connection.as_ref().map(shorten),
        ..JobFacts::default()
    }
}

impl Executor {
    pub(crate) async fn pipeline(
        &self,
        call: &Call,
        trail: &mut Trail<'_>,
        memory: &mut Lease,
    ) -> Result<Answer, Refusal> {
        let policy = self.policy();

        let asked = action::expand(call, &policy, &mut trail.facts, memory).await?;
        if asked.action.is_some() {
            take_room(asked.body.len() + asked.http.url.len(), memory)?;
        }
        let shaped = shape::check(asked, &mut trail.facts)?;
        let granted = grant::find(shaped, &policy, &self.services.pins, &mut trail.facts)?;
        let bound = binding::check(granted)?;
        let inside = ceiling::check(bound)?;

        self.kill_switch.check_job()?;
        self.services.audit.admit(false)?;
        self.limits.charge_connection(inside.connection, &mut trail.charges)?;
        let _place = self.slots.place((&inside.connection.name, &inside.origin), &call.job.consumer)?;
        if let Some(check) = inside.check {
            return Box::pin(checks::run(check, inside, self, trail, memory)).await;
        }
        if let Some(protocol) = &inside.connection.protocol {
            return Box::pin(protocols::run(protocol, inside, self, trail, memory)).await;
        }
        let permit = self.permit(inside, trail).await?;
        let credentialed = inject::credential(strip::headers_and_query(permit), self).await?;
        // Taken this late so that a slow store or resolver holds up only its own jobs.
        let _turn =
            self.slots.turn(&credentialed.origin, credentialed.concurrency(), &call.job.consumer).await;
        self.deliver(credentialed, trail, memory).await
    }

    /// Gates 5 and 6.
    pub(crate) async fn permit<'a>(
        &self,
        inside: Inside<'a>,
        trail: &mut Trail<'_>,
    ) -> Result<Permit<'a>, Refusal> {
        let inspected = content::inspect(inside).await?;
        let clearing = network::clear(inspected, &[], self.services.own_listener, &mut trail.facts);
        let cleared = timed(&mut trail.phases.dns, clearing).await?;
        confirm::check(cleared, self, trail).await
    }

    /// Gates 9 and 10.
    pub(crate) async fn deliver(
        &self,
        request: Credentialed<'_>,
        trail: &mut Trail<'_>,
        memory: &mut Lease,
    ) -> Result<Answer, Refusal> {
        // A write takes room for its answer beforehand, so that it never runs only to lose it.
        let answer_bytes = if request.is_write() { request.connection.max_response_bytes } else { 0 };
        take_room(SOCKET_BYTES + answer_bytes, memory)?;
        let answering = send::request(request, self, trail).await?;
        let answering = renew::once(answering, self, trail).await?;
        read::answer(answering, self, memory, answer_bytes).await
    }
}
