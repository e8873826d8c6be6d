//! The life of a job. Each gate takes the value that the one before it made, so none can be skipped.

use legate_protocol::{Job, Lease, Sent};
use legate_state::JobFacts;

use crate::gates::read::Answer;
use crate::gates::{binding, ceiling, confirm, grant, inject, network, read, send, shape, strip};
use crate::refusal::Refusal;
use crate::{Call, Executor};

/// What a running job holds besides bodies: the buffers of its socket, of TLS and of HTTP.
const SOCKET_BYTES: usize = 128 << 10;
/// How much of a name from the platform goes into the audit record.
const NAME_CHARS: usize = 128;

/// What a job has done so far. It outlives the pipeline, which a timeout can cut at any wait.
pub(crate) struct Trail {
    pub(crate) facts: JobFacts,
    pub(crate) sent: Sent,
    /// It is a write, and the journal knows of it.
    pub(crate) journalled: bool,
}

impl Trail {
    pub(crate) fn new(job: &Job) -> Self {
        let shorten = |name: &String| name.chars().take(NAME_CHARS).collect();
        let facts = JobFacts {
            consumer: Some(shorten(&job.consumer)),
            connection: job.connection.as_ref().map(shorten),
            ..JobFacts::default()
        };
        Self { facts, sent: Sent::No, journalled: false }
    }
}

impl Executor {
    pub(crate) async fn pipeline(
        &self,
        call: &Call,
        trail: &mut Trail,
        memory: &mut Lease,
    ) -> Result<Answer, Refusal> {
        let policy = self.policy();

        let shaped = shape::check(call, &mut trail.facts)?;
        let granted = grant::find(shaped, &policy, &self.services.pins, &mut trail.facts)?;
        let bound = binding::check(granted)?;
        let inside = ceiling::check(bound, &self.counters)?;

        let _place = self.slots.place((&inside.connection.name, &inside.origin), &call.job.consumer)?;
        let cleared = network::clear(inside, &[], self.services.own_listener, &mut trail.facts).await?;
        let permit = confirm::check(cleared, &self.counters, &mut trail.facts)?;
        let stripped = strip::headers_and_query(permit);
        let credentialed = inject::credential(stripped, &self.services.stores).await?;

        // Taken this late so that a slow store or resolver holds up only its own jobs.
        let _turn =
            self.slots.turn(&credentialed.origin, credentialed.concurrency(), &call.job.consumer).await;
        // A write takes room for its answer beforehand, so that it never runs only to lose it.
        let answer_bytes =
            if credentialed.is_write() { credentialed.connection.max_response_bytes } else { 0 };
        if !memory.grow_by(SOCKET_BYTES + answer_bytes) {
            return Err(Refusal::out_of_memory());
        }

        let answering = send::request(credentialed, self, trail).await?;
        read::answer(answering, &self.pool, memory, answer_bytes).await
    }
}
