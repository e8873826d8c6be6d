//! The linked instances of one agent and the jobs that they owe. Nothing here does I/O or waits.
//!
//! A job belongs to one instance, and outlives that instance's links. It moves to another only when it
//! is known not to have been sent.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use legate_protocol::{Budget, Code, Failure, Frame, Hello, JobId, JobResult, Lease, Outcome, Sent};
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use crate::outbox::{Notice, Outbox};
use crate::{Refusal, Reply, Request, job, limits};

/// One linked process of an agent. Its text is the agent's own claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstanceStatus {
    /// The name that the instance gave itself.
    pub instance: String,
    /// Its release.
    pub version: String,
    /// How many jobs it runs at once.
    pub capacity: u32,
    /// How many jobs it has been given and has not answered.
    pub running: u32,
    /// The kinds of job that it takes beyond `http`.
    pub features: Vec<String>,
    /// It takes no new jobs.
    pub draining: bool,
    /// When its link began.
    pub connected_at: jiff::Timestamp,
}

/// Tells one link from an earlier or later one of the same instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LinkId(u64);

/// What a link's writer does next.
pub(crate) enum Next {
    Wait,
    Send(Vec<Frame>),
    /// Send these, and tell the agent to dial again.
    Leave(Vec<Frame>),
    /// The instance has a newer link.
    Replaced,
}

pub(crate) struct Fleet {
    links: Vec<Link>,
    jobs: HashMap<JobId, Pending>,
    /// Cancels for instances that have no link at present, oldest first.
    held_cancels: VecDeque<(String, JobId)>,
    job_bytes: Budget,
    serial: u64,
    closed: bool,
}

struct Link {
    id: LinkId,
    status: InstanceStatus,
    outbox: Outbox,
}

struct Pending {
    instance: String,
    serial: u64,
    frame: Frame,
    /// `Maybe` from the moment that a writer first takes the job.
    sent: Sent,
    caller: oneshot::Sender<Reply>,
    _bytes: Lease,
}

/// The callers' side.
impl Fleet {
    pub(crate) fn new() -> Self {
        Self {
            links: Vec::new(),
            jobs: HashMap::new(),
            held_cancels: VecDeque::new(),
            job_bytes: Budget::new(limits::AGENT_BYTES),
            serial: 0,
            closed: false,
        }
    }

    pub(crate) fn instances(&self) -> Vec<InstanceStatus> {
        self.links.iter().map(|link| link.status.clone()).collect()
    }

    /// Gives the job to the instance with the most free capacity. Past that, the agent queues.
    pub(crate) fn submit(
        &mut self,
        id: &JobId,
        request: Request,
    ) -> Result<oneshot::Receiver<Reply>, Refusal> {
        if self.closed {
            return Err(Refusal::ShuttingDown);
        }
        let no_instance = if self.links.is_empty() { Refusal::NotConnected } else { Refusal::Draining };
        let link = roomiest(&mut self.links).ok_or(no_instance)?;
        if self.jobs.len() >= limits::AGENT_JOBS {
            return Err(Refusal::NoRoom);
        }
        let instance = link.status.instance.clone();
        let frame = request.into_frame(id, &instance)?;
        let lease = self.job_bytes.lease(frame.as_bytes().len()).ok_or(Refusal::NoRoom)?;

        let (caller, reply) = oneshot::channel();
        self.serial += 1;
        let pending = Pending { instance, serial: self.serial, frame, sent: Sent::No, caller, _bytes: lease };
        self.jobs.insert(id.clone(), pending);
        link.status.running += 1;
        link.outbox.push_job(id.clone());
        Ok(reply)
    }

    /// Ends a job without its result, and cancels it if the agent may have it.
    pub(crate) fn withdraw(&mut self, id: &JobId, code: Code, reason: &'static str) {
        let Some(job) = self.remove_job(id) else { return };
        if job.sent != Sent::No {
            match self.links.iter_mut().find(|link| link.status.instance == job.instance) {
                Some(link) => link.outbox.push_notice(Notice::Cancel(id.clone())),
                None => self.hold_cancel(job.instance, id.clone()),
            }
        }
        let outcome = Failure::new(code, job.sent).because(reason).into();
        let _ = job.caller.send(Reply { id: id.clone(), outcome, body: Bytes::new() });
    }

    /// Withdraws every job, and has every link leave.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        for id in self.jobs.keys().cloned().collect::<Vec<_>>() {
            self.withdraw(&id, Code::Cancelled, "shutdown");
        }
        self.links.iter().for_each(|link| link.outbox.wake_writer());
    }

    fn remove_job(&mut self, id: &JobId) -> Option<Pending> {
        let job = self.jobs.remove(id)?;
        if let Some(link) = self.links.iter_mut().find(|link| link.status.instance == job.instance) {
            link.status.running = link.status.running.saturating_sub(1);
            link.outbox.remove_job(id);
        }
        Some(job)
    }

    fn hold_cancel(&mut self, instance: String, id: JobId) {
        // A lost cancel costs little: the job still ends at its own timeout.
        if self.held_cancels.len() >= limits::AGENT_JOBS {
            self.held_cancels.pop_front();
        }
        self.held_cancels.push_back((instance, id));
    }
}

/// The links' side.
impl Fleet {
    /// Takes the place of the instance's earlier link, and queues all that the instance still owes.
    pub(crate) fn attach(&mut self, hello: Hello, writer: Arc<Notify>) -> LinkId {
        let Hello { instance, version, capacity, features, draining, .. } = hello;
        if let Some(earlier) = self.links.iter().find(|link| link.status.instance == instance) {
            self.detach(earlier.id);
        }

        let mut outbox = Outbox::new(writer);
        for (_, id) in self.held_cancels.iter().filter(|(owner, _)| *owner == instance) {
            outbox.push_notice(Notice::Cancel(id.clone()));
        }
        self.held_cancels.retain(|(owner, _)| *owner != instance);

        let mut owed: Vec<_> = self.jobs.iter().filter(|(_, job)| job.instance == instance).collect();
        owed.sort_by_key(|(_, job)| job.serial);
        let running = u32::try_from(owed.len()).unwrap_or(u32::MAX);
        owed.into_iter().for_each(|(id, _)| outbox.push_job(id.clone()));

        self.serial += 1;
        let id = LinkId(self.serial);
        let connected_at = jiff::Timestamp::now();
        let status =
            InstanceStatus { instance, version, capacity, running, features, draining, connected_at };
        self.links.push(Link { id, status, outbox });
        id
    }

    pub(crate) fn detach(&mut self, id: LinkId) {
        let Some(index) = self.links.iter().position(|link| link.id == id) else { return };
        let Link { status, outbox, .. } = self.links.remove(index);
        outbox.wake_writer();
        for job in outbox.into_cancels() {
            self.hold_cancel(status.instance.clone(), job);
        }
        let never_written =
            self.jobs.iter().filter(|(_, job)| job.instance == status.instance && job.sent == Sent::No);
        for id in never_written.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.hand_over(&id);
        }
    }

    pub(crate) fn next_for(&mut self, id: LinkId) -> Next {
        let Some(link) = self.links.iter_mut().find(|link| link.id == id) else { return Next::Replaced };
        let mut batch = link.outbox.take_notices();
        if self.closed {
            return Next::Leave(batch);
        }
        for id in link.outbox.take_jobs(|id| self.jobs.get(id).map_or(0, |job| job.frame.as_bytes().len())) {
            if let Some(job) = self.jobs.get_mut(&id) {
                job.sent = Sent::Maybe;
                batch.push(job.frame.clone());
            }
        }
        if batch.is_empty() { Next::Wait } else { Next::Send(batch) }
    }

    /// Passes a result to its caller, if the job went to the instance that `from` now serves.
    ///
    /// A replaced link is not heard: its `sent: "no"` could be undone by the copy on the new link.
    pub(crate) fn settle(&mut self, from: LinkId, result: JobResult, body: Bytes) {
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        let JobResult { id, kept, outcome } = result;
        // Also when the caller has gone: the agent would hold the result, and its drain would wait.
        if kept {
            link.outbox.push_notice(Notice::Ack(id.clone()));
        }
        let is_owed = self.jobs.get(&id).is_some_and(|job| job.instance == link.status.instance);
        let is_handed_back = matches!(&outcome, Outcome::Failed { error } if (error.code, error.sent) == (Code::Draining, Sent::No));
        link.status.draining |= is_handed_back;
        if is_owed && is_handed_back && self.hand_over(&id).is_some() {
            return;
        }
        if is_owed && let Some(job) = self.remove_job(&id) {
            let _ = job.caller.send(Reply { id, outcome, body });
        }
    }

    /// Gives a job that its instance is known not to have sent to another one, if there is one.
    fn hand_over(&mut self, id: &JobId) -> Option<()> {
        let instance = roomiest(&mut self.links)?.status.instance.clone();
        let frame = job::for_instance(&self.jobs.get(id)?.frame, &instance)?;
        let job = self.remove_job(id)?;
        let link = self.links.iter_mut().find(|link| link.status.instance == instance)?;
        link.status.running += 1;
        link.outbox.push_job(id.clone());
        self.jobs.insert(id.clone(), Pending { instance, frame, sent: Sent::No, ..job });
        Some(())
    }

    pub(crate) fn mark_draining(&mut self, id: LinkId) {
        if let Some(link) = self.links.iter_mut().find(|link| link.id == id) {
            link.status.draining = true;
        }
    }

    pub(crate) fn has_overflowed(&self, id: LinkId) -> bool {
        self.links.iter().any(|link| link.id == id && link.outbox.overflowed())
    }
}

fn roomiest(links: &mut [Link]) -> Option<&mut Link> {
    let serving = links.iter_mut().filter(|link| !link.status.draining);
    serving.max_by_key(|link| i64::from(link.status.capacity) - i64::from(link.status.running))
}
