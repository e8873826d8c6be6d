//! The linked instances of one agent and the jobs that they owe (LEGATE-SEC-012). Nothing here waits.
//!
//! A job belongs to one instance, and outlives that instance's links. A write moves to another only
//! when it is known not to have been sent, which only an authenticated link can tell. This file is the callers' side.

mod links;
mod moves;
mod outbox;
mod questions;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use legate_protocol::{Budget, Code, Failure, Frame, JobId, Lease, Outcome, Sent};
use tokio::sync::oneshot;

pub use self::links::InstanceStatus;
use self::links::Link;
pub(crate) use self::links::{Batch, LinkId, Next};
use self::outbox::Notice;
pub use self::questions::{Inventory, WaitingWrite};
use crate::agent_id::AgentId;
use crate::store::{Entry, Fate, Ledger, LoginId, Receipt, Stamp};
use crate::{Refusal, Reply, Request, limits};

pub(crate) struct Fleet {
    agent: AgentId,
    ledger: Ledger,
    links: Vec<Link>,
    jobs: HashMap<JobId, Pending>,
    /// Cancels for instances that have no link at present, oldest first.
    held_cancels: VecDeque<(String, JobId)>,
    /// The logins whose shared key has crossed the network since the server started.
    exposed: HashSet<LoginId>,
    job_bytes: Budget,
    serial: u64,
    last_unlinked: Option<Instant>,
    closed: bool,
}

struct Pending {
    instance: String,
    serial: u64,
    frame: Frame,
    /// `Maybe` from the moment that a writer first takes the job.
    sent: Sent,
    stamp: Stamp,
    /// The ledger is to know where it goes before it does. Of a read whose id nobody knows yet, it need not.
    is_tracked: bool,
    may_fail_over: bool,
    /// Of a read that has failed over, the instance that may have run it first.
    home: Option<String>,
    /// Of a write that its instance has put to a person.
    wait: Option<questions::Wait>,
    /// The instances that refused it for a reason of their own, each with its `retry_after_ms`.
    refused_by: Vec<(String, Option<u64>)>,
    caller: oneshot::Sender<Ended>,
    _bytes: Lease,
}

/// A job's reply, and what must be on the disk before its caller gets that.
pub(crate) type Ended = (Reply, Option<Receipt>);

impl Fleet {
    pub(crate) fn new(agent: AgentId, ledger: Ledger) -> Self {
        Self {
            agent,
            ledger,
            links: Vec::new(),
            jobs: HashMap::new(),
            held_cancels: VecDeque::new(),
            exposed: HashSet::new(),
            job_bytes: Budget::new(limits::AGENT_BYTES),
            serial: 0,
            last_unlinked: None,
            closed: false,
        }
    }

    pub(crate) fn instances(&self) -> Vec<InstanceStatus> {
        self.links.iter().map(|link| link.status.clone()).collect()
    }

    /// Until when an instance that lost its link may be expected back.
    pub(crate) fn redial_deadline(&self) -> Option<Instant> {
        Some(self.last_unlinked? + limits::REDIAL_GRACE).filter(|deadline| *deadline > Instant::now())
    }

    /// Gives the job to the instance that it `went_to` before, or else to the one with the most free
    /// capacity. Past that, the agent queues.
    pub(crate) fn submit(
        &mut self,
        id: &JobId,
        request: &Request,
        stamp: &Stamp,
        went_to: Option<&str>,
    ) -> Result<oneshot::Receiver<Ended>, Refusal> {
        if self.closed {
            return Err(Refusal::ShuttingDown);
        }
        let no_instance = if self.links.is_empty() { Refusal::NotConnected } else { Refusal::Draining };
        let instance = went_to.map(str::to_owned).or_else(|| self.roomiest(&[])).ok_or(no_instance)?;
        if request
            .needed_feature()
            .zip(self.link_of(&instance))
            .is_some_and(|(feature, link)| !link.has_feature(feature))
        {
            return Err(Refusal::Unsupported);
        }
        if self.jobs.len() >= limits::AGENT_JOBS {
            return Err(Refusal::NoRoom);
        }
        let frame = request.to_frame(id, stamp, &instance)?;
        let lease = self.job_bytes.lease(frame.as_bytes().len()).ok_or(Refusal::NoRoom)?;

        let (caller, reply) = oneshot::channel();
        self.serial += 1;
        let pending = Pending {
            instance,
            serial: self.serial,
            frame,
            sent: if went_to.is_some() { Sent::Maybe } else { Sent::No },
            stamp: stamp.clone(),
            is_tracked: request.id.is_some() || !request.looks_like_a_read(),
            may_fail_over: request.looks_like_a_read(),
            home: None,
            wait: None,
            refused_by: Vec::new(),
            caller,
            _bytes: lease,
        };
        if !self.insert_job(id, pending) {
            self.rescue(id);
        }
        Ok(reply)
    }

    /// Ends a job without its result, and cancels it if the agent may have it.
    pub(crate) fn withdraw(&mut self, id: &JobId, code: Code, reason: &'static str) {
        let Some(job) = self.remove_job(id) else { return };
        if job.sent != Sent::No {
            match self.link_of(&job.instance) {
                Some(link) => link.outbox.push_notice(Notice::Cancel(id.clone())),
                None => self.hold_cancel(job.instance.clone(), id.clone()),
            }
        }
        let sent = if job.home.is_some() { Sent::Maybe } else { job.sent };
        self.reply(job, Reply::failed(id, Failure::new(code, sent).because(reason)), sent != Sent::No);
    }

    /// The caller now learns the id, and may ask again under it. So a job that was taken for a read
    /// goes on record if it `may_have_written`.
    fn reply(&self, job: Pending, reply: Reply, may_have_written: bool) {
        let receipt = (may_have_written && !job.is_tracked).then(|| {
            let answered = matches!(reply.outcome, Outcome::Answered { .. }).then_some(Fate::Answered);
            let (fates, first) =
                ([Fate::Routed(job.stamp)].into_iter().chain(answered), job.home.unwrap_or(job.instance));
            self.ledger.note(fates.map(|fate| self.entry(&reply.id, &first, fate)))
        });
        let _ = job.caller.send((reply, receipt));
    }

    /// Withdraws every job, and has every link leave.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        for id in self.job_ids(|_| true) {
            self.withdraw(&id, Code::Cancelled, "shutdown");
        }
        self.links.iter().for_each(|link| link.outbox.wake_writer());
    }

    /// Says whether the job's instance is linked.
    fn insert_job(&mut self, id: &JobId, job: Pending) -> bool {
        let queued = self.link_of(&job.instance).map(|link| {
            link.status.running += 1;
            link.outbox.push_job(id.clone());
        });
        self.jobs.insert(id.clone(), job);
        queued.is_some()
    }

    fn remove_job(&mut self, id: &JobId) -> Option<Pending> {
        let job = self.jobs.remove(id)?;
        if let Some(link) = self.link_of(&job.instance) {
            link.status.running = link.status.running.saturating_sub(1);
            link.outbox.remove_job(id);
        }
        Some(job)
    }

    /// The jobs that fit, oldest first.
    fn job_ids(&self, fits: impl Fn(&Pending) -> bool) -> Vec<JobId> {
        let mut found: Vec<_> = self.jobs.iter().filter(|(_, job)| fits(job)).collect();
        found.sort_by_key(|(_, job)| job.serial);
        found.into_iter().map(|(id, _)| id.clone()).collect()
    }

    fn link_of(&mut self, instance: &str) -> Option<&mut Link> {
        self.links.iter_mut().find(|link| link.status.instance == instance)
    }

    pub(crate) fn hold_cancel(&mut self, instance: String, id: JobId) {
        // A lost cancel costs little: the job still ends at its own timeout.
        if self.held_cancels.len() >= limits::AGENT_JOBS {
            self.held_cancels.pop_front();
        }
        self.held_cancels.push_back((instance, id));
    }

    fn entry(&self, id: &JobId, instance: &str, fate: Fate) -> Entry {
        Entry { agent: self.agent.clone(), id: id.clone(), instance: instance.into(), fate }
    }
}
