//! Between the link and the executor: which jobs are running, and where each one's result goes.

mod admission;
mod kept;
mod status;
mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use legate_control_client::{Handler, Link, LinkError, Outgoing, Token};
use legate_executor::{Call, Executor, Notice};
use legate_policy::Limits;
use legate_protocol::{
    AgentRecord, BrokenJob, Budget, Failure, Frame, Job, JobId, MAX_MESSAGE_BYTES, Propose, Release, Released,
};
use legate_state::Journal;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
use self::kept::KeptResults;
pub(crate) use self::status::{LinkStatus, Load};
use self::task::encode;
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
        jobs.link_status.up(link.is_authenticated());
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
                // Boxed, or spawning would copy its kilobytes several times.
                tokio::spawn(Box::pin(self.0.clone().run(call, memory, cancel)));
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
