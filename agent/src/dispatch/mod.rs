//! Between the link and the executor: which jobs are running, and where each one's result goes.

mod admission;
mod kept;
mod status;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use legate_control_client::{Handler, Link, LinkError, Outgoing, Token};
use legate_executor::{Call, Executor, Finished, Notice};
use legate_policy::Limits;
use legate_protocol::{
    AgentRecord, BrokenJob, Budget, Code, Failure, Frame, Job, JobId, JobResult, Lease, MAX_MESSAGE_BYTES,
    Outcome, Propose, Release, Released, Sent, Waiting,
};
use legate_state::Journal;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
use self::kept::KeptResults;
pub(crate) use self::status::{LinkStatus, Load};
use crate::catalogue::Desk;
use crate::login::Login;

/// The part of the byte budget that is never leased: twice the largest message while it is put
/// together from its fragments, and as much again for the one body being decoded and scrubbed.
const WORKING_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// How long a draining agent listens for jobs that were on their way when it said `drain`.
const STRAGGLER_WAIT: Duration = Duration::from_millis(300);

pub(crate) struct Dispatcher(Arc<Shared>);

struct Shared {
    executor: Arc<Executor>,
    journal: Arc<Journal>,
    budget: Budget,
    login: Login,
    desk: Arc<Desk>,
    /// Notified when a link comes up, which needs an inventory.
    news: Arc<Notify>,
    jobs: Mutex<Jobs>,
    settled_one: Notify,
}

struct Jobs {
    running: HashMap<JobId, Running>,
    kept: KeptResults,
    link: Option<Link>,
    link_status: LinkStatus,
    draining: bool,
    arrivals: u64,
}

struct Running {
    digest: [u8; 32],
    cancel: CancellationToken,
    /// The link that last delivered the job. On a newer one, a `sent: "no"` could cross a copy
    /// that is still on its way and will run.
    link: Link,
    /// Of a write that waits, or has waited, for a person.
    notice: Option<Notice>,
}

impl Dispatcher {
    pub(crate) fn new(
        executor: Arc<Executor>,
        login: Login,
        desk: Arc<Desk>,
        news: Arc<Notify>,
        limits: &Limits,
    ) -> Self {
        let leasable = limits.memory.0.saturating_sub(WORKING_BYTES);
        let jobs = Jobs {
            running: HashMap::new(),
            kept: KeptResults::new(leasable / 4),
            link: None,
            link_status: LinkStatus::new(),
            draining: false,
            arrivals: 0,
        };
        Self(Arc::new(Shared {
            journal: executor.services().journal.clone(),
            executor,
            desk,
            news,
            budget: Budget::new(leasable),
            login,
            jobs: jobs.into(),
            settled_one: Notify::new(),
        }))
    }

    /// Stops taking jobs. Returns when every job has its result queued, and every write's is acknowledged.
    pub(crate) async fn drain(&self) {
        {
            let mut jobs = self.0.jobs.lock();
            jobs.draining = true;
            jobs.announce_drain();
        }
        self.0.executor.waiting().close();
        loop {
            self.until(|jobs| jobs.running.is_empty() && jobs.kept.len() == 0).await;
            let before = self.0.jobs.lock().arrivals;
            if self.0.jobs.lock().link.is_some() {
                tokio::time::sleep(STRAGGLER_WAIT).await;
            }
            if self.0.jobs.lock().arrivals == before {
                return;
            }
        }
    }

    /// Returns when every running job has been stopped and audited.
    pub(crate) async fn cancel_all(&self) {
        self.0.jobs.lock().running.values().for_each(|running| running.cancel.cancel());
        self.until(|jobs| jobs.running.is_empty()).await;
    }

    /// Sends a record that answers nothing, if there is a link and room in the byte budget.
    pub(crate) fn tell(&self, frame: Frame) -> Option<Link> {
        let (link, memory) = (self.0.jobs.lock().link.clone()?, self.0.budget.lease(kept::weight(&frame))?);
        link.send(Outgoing { frame, memory: Some(memory.into()) });
        Some(link)
    }

    async fn until(&self, holds: impl Fn(&Jobs) -> bool) {
        while !holds(&self.0.jobs.lock()) {
            self.0.settled_one.notified().await;
        }
    }

    fn refuse(&self, id: JobId, job: Option<&Job>, failure: Failure, detail: &str, link: &Link) {
        self.0.executor.record_refusal(&id, job, &failure, detail);
        if let Some(frame) = encode(id, false, failure.into(), &[]) {
            link.send(Outgoing { frame, memory: None });
        }
    }
}

impl Handler for Dispatcher {
    async fn token(&self) -> Token {
        self.0.login.token().await
    }

    fn is_draining(&self) -> bool {
        self.0.jobs.lock().draining
    }

    fn link_up(&self, link: &Link) {
        let mut jobs = self.0.jobs.lock();
        jobs.link = Some(link.clone());
        jobs.link_status.up();
        self.0.news.notify_one();
        // The drain may have begun after `hello` was sent.
        if jobs.draining {
            jobs.announce_drain();
        }
    }

    fn link_down(&self, why: &LinkError) {
        let mut jobs = self.0.jobs.lock();
        jobs.link = None;
        jobs.link_status.down(why);
    }

    fn job(&self, job: Job, frame: &Frame, link: &Link) {
        let (digest, arrived) = (frame.digest(), Instant::now());
        let mut jobs = self.0.jobs.lock();
        jobs.arrivals += 1;
        match self.0.admit(&mut jobs, &job, frame, digest, link) {
            Admission::Run(memory) => {
                let cancel = CancellationToken::new();
                jobs.running.insert(
                    job.id.clone(),
                    Running { digest, cancel: cancel.clone(), link: link.clone(), notice: None },
                );
                // A copy, or a small body would keep its whole message alive.
                let call = Call {
                    job,
                    body: Bytes::copy_from_slice(&frame.body()),
                    digest,
                    arrived,
                    approved_by: None,
                };
                tokio::spawn(self.0.clone().run(call, memory, cancel));
            }
            Admission::Joined => {}
            Admission::Refuse(failure, detail) => {
                self.refuse(job.id.clone(), Some(&job), failure, detail, link)
            }
        }
    }

    fn broken_job(&self, job: BrokenJob, link: &Link) {
        let (failure, detail) = self.0.refusal_of_broken(&mut self.0.jobs.lock(), &job, link);
        self.refuse(job.id, None, failure, detail, link);
    }

    fn cancel(&self, id: &JobId) {
        self.0.jobs.lock().running.get(id).into_iter().for_each(|running| running.cancel.cancel());
    }

    fn ack(&self, id: &JobId) {
        self.0.jobs.lock().kept.release(id);
        self.0.settled_one.notify_one();
    }

    fn propose(&self, propose: Propose, body: &[u8], link: &Link) {
        self.0.desk.receive(propose, body, link);
    }

    fn release(&self, release: &Release, link: &Link) {
        let reason = self.0.executor.waiting().release(release).err();
        if reason == Some("signature") {
            tracing::warn!(job = %release.id, "a release came that no approver signed for this write");
        }
        let released =
            Released { id: release.id.clone(), accepted: reason.is_none(), reason: reason.map(Into::into) };
        if let Ok(frame) = AgentRecord::Released(released).encode(&[]) {
            link.send(Outgoing { frame, memory: None });
        }
    }
}

impl Shared {
    fn announce_wait(&self, id: &JobId, running: &Running) {
        let Some(Notice { code, until, challenge }) = &running.notice else { return };
        if !self.executor.waiting().has(code) {
            return;
        }
        let wait_ms = until.saturating_duration_since(Instant::now()).as_millis() as u64;
        let record = AgentRecord::Waiting(Waiting { id: id.clone(), code: code.clone(), wait_ms });
        // With no room for the challenge, an admin here can still answer.
        let memory = self.budget.lease(challenge.len());
        if let Ok(frame) = record.encode(if memory.is_some() { challenge } else { &[] }) {
            running.link.send(Outgoing { frame, memory: memory.map(Arc::new) });
        }
    }

    async fn run(self: Arc<Self>, call: Call, mut memory: Lease, cancel: CancellationToken) {
        let on_wait = |notice| {
            if let Some(running) = self.jobs.lock().running.get_mut(&call.job.id) {
                running.notice = Some(notice);
                self.announce_wait(&call.job.id, running);
            }
        };
        // Even a bug must leave the platform with an answer, and the id free of its claim.
        let finished =
            AssertUnwindSafe(self.executor.run(&call, &mut memory, cancel.cancelled(), Some(&on_wait)))
                .catch_unwind()
                .await;
        let id = call.job.id;
        let internal = || Outcome::from(Failure::new(Code::Internal, Sent::Maybe));
        let (frame, wrote) = match finished {
            Ok(Finished { outcome, body, wrote, .. }) => (encode(id.clone(), wrote, outcome, &body), wrote),
            Err(_) => (None, false),
        };
        let result = frame.or_else(|| encode(id.clone(), wrote, internal(), &[])).map(|frame| {
            memory.shrink_to(kept::weight(&frame));
            Outgoing { frame, memory: Some(memory.into()) }
        });

        let mut jobs = self.jobs.lock();
        if let (Some(running), Some(result)) = (jobs.running.remove(&id), result) {
            if wrote {
                jobs.kept.keep(id, result.clone(), running.link.clone());
            }
            running.link.send(result);
            if jobs.draining && !running.link.is_open() {
                jobs.send_stranded_results();
            }
        }
        self.settled_one.notify_one();
    }
}

fn encode(id: JobId, kept: bool, outcome: Outcome, body: &[u8]) -> Option<Frame> {
    let result = AgentRecord::Result(JobResult { id, kept, outcome });
    result.encode(body).inspect_err(|error| tracing::error!("a result cannot be sent: {error}")).ok()
}

impl Jobs {
    fn announce_drain(&mut self) {
        if let (Some(link), Ok(frame)) = (&self.link, AgentRecord::Drain.encode(&[])) {
            link.send(Outgoing { frame, memory: None });
        }
        self.send_stranded_results();
    }

    /// Only while draining: until then, a caller may still come back for one.
    fn send_stranded_results(&mut self) {
        self.link.iter().for_each(|link| self.kept.send_stranded(link));
    }
}
