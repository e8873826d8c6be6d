//! What one job has done so far.

use std::time::Instant;

use bytes::Bytes;
use legate_egress::{Hop, Route, Timings};
use legate_protocol::{Job, Reservation, Sent};
use legate_state::JobFacts;

use crate::approvals::Approval;
use crate::call::OnWait;
use crate::deadline::Deadline;
use crate::job_stream::SharedProgress;
use crate::rate_limits::Charges;

/// A name that the platform chose is cut to this many characters in the audit log.
const NAME_CHARS: usize = 128;

/// What a job has done so far. This outlives the pipeline, because a timeout can stop the pipeline at any `await`.
pub(crate) struct JobContext<'a> {
    pub(crate) facts: JobFacts,
    pub(crate) sent: Sent,
    /// Whether the target has received a request that does not count as the job's own, such as an MCP handshake.
    pub(crate) has_called_target: bool,
    pub(crate) charges: Charges,
    /// Whether the job is a write that is in the journal.
    pub(crate) journalled: bool,
    pub(crate) deadline: &'a Deadline,
    pub(crate) on_wait: Option<OnWait<'a>>,
    /// When the wait for approval ends. It is set only once, so going through the gates again does not extend the
    /// wait.
    pub(crate) waits_until: Option<Instant>,
    pub(crate) approval: Option<Approval>,
    pub(crate) timings: Timings,
    /// Set if the upload must be read whole, because a person is to approve the write.
    pub(crate) must_show_upload: bool,
    /// An upload that was read whole. It is kept here, because it cannot be read again if the job goes through the
    /// gates again.
    pub(crate) whole_upload: Option<(Bytes, Reservation)>,
    /// The progress of an upload that is streamed to the target.
    pub(crate) upload: Option<SharedProgress>,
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
            must_show_upload: false,
            whole_upload: None,
            upload: None,
        }
    }
}

pub(crate) fn first_facts(job: &Job) -> JobFacts {
    let shorten = |name: &String| {
        let end = name.char_indices().nth(NAME_CHARS).map_or(name.len(), |(at, _)| at);
        name[..end].to_owned()
    };
    JobFacts {
        consumer: Some(shorten(&job.consumer)),
        connection: job.connection.as_ref().map(shorten),
        ..JobFacts::default()
    }
}

/// Records the address that a job connects to, and the rule that admitted that address.
pub(crate) fn note_hop(facts: &mut JobFacts, route: &Route, hop: Hop) {
    facts.address = hop.address();
    set_fact(&mut facts.rule, route.rule_for(hop));
}

/// Sets a fact. A gate usually finds the value that is already there, which then need not be copied.
pub(crate) fn set_fact(fact: &mut Option<String>, value: Option<&str>) {
    if fact.as_deref() != value {
        *fact = value.map(str::to_owned);
    }
}
