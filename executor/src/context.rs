//! What one job has done so far.

use std::time::Instant;

use legate_egress::{Hop, Route, Timings};
use legate_protocol::{Job, Sent};
use legate_state::JobFacts;

use crate::approvals::Approval;
use crate::call::OnWait;
use crate::deadline::Deadline;
use crate::rate_limits::Charges;

/// How much of a name from the platform goes into the audit record.
const NAME_CHARS: usize = 128;

/// What a job has done so far. It outlives the pipeline, which a timeout can cut at any wait.
pub(crate) struct JobContext<'a> {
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
    pub(crate) approval: Option<Approval>,
    pub(crate) timings: Timings,
}

impl<'a> JobContext<'a> {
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
            approval: None,
            timings: Timings::default(),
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

/// Records the address that a job connects to, and the rule that admitted that address.
pub(crate) fn note_hop(facts: &mut JobFacts, route: &Route, hop: Hop) {
    (facts.address, facts.rule) = (hop.address(), route.rule_for(hop).map(str::to_owned));
}
