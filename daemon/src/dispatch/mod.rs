//! Connects the link to the executor. It tracks the running jobs, and sends each result on the right link.

mod admission;
mod events;
mod status;
mod stream;
mod task;
mod unacked;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use legate_control_client::{Handler, Link, LinkError, Outgoing, Token};
use legate_executor::{ApprovalNotice, Call, Executor, JobStream};
use legate_policy::Limits;
use legate_protocol::{
    AgentRecord, ApproverSignature, BrokenJob, Budget, Failure, Frame, Job, JobId, MAX_MESSAGE_BYTES,
    Propose, Receipt, ReceiptStatus, SignatureOutcome,
};
use legate_redact::Redacted;
use legate_state::Journal;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
pub use self::status::{JobsStatus, LinkStatus};
use self::stream::LinkStream;
use self::task::encode;
use self::unacked::UnackedResults;
use crate::login::Login;
use crate::proposals::ProposalInbox;

/// The part of the memory budget that jobs cannot reserve. Reassembling a message from its fragments takes up
/// to twice the largest message. Decoding and redacting one body takes the same amount again.
const WORKING_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// How long a draining agent waits for jobs that were already in flight when it sent `drain`.
const IN_FLIGHT_WAIT: Duration = Duration::from_millis(300);

pub(crate) struct Dispatcher(Arc<Shared>);

struct Shared {
    executor: Arc<Executor>,
    journal: Arc<Journal>,
    budget: Budget,
    login: Login,
    inbox: Arc<ProposalInbox>,
    /// The dispatcher notifies this when a link comes up, because a new link needs an inventory.
    inventory_changed: Arc<Notify>,
    jobs: Mutex<Jobs>,
    job_settled: Notify,
    /// The events that wait for their receipts.
    receipts: Mutex<HashMap<JobId, oneshot::Sender<ReceiptStatus>>>,
}

struct Jobs {
    running: HashMap<JobId, Running>,
    unacked: UnackedResults,
    link: Option<Link>,
    /// The link that `link` replaced in a handover, for as long as it stays open.
    old_link: Option<Link>,
    link_status: LinkStatus,
    draining: bool,
    arrivals: u64,
}

struct Running {
    digest: [u8; 32],
    cancel: CancellationToken,
    /// The link that last delivered the job. The result must use this link. On a newer link, a result with
    /// `sent: "no"` could cross a copy of the job that is still in flight and will run.
    link: Link,
    /// The approval request, if this job is a write that waits or has waited for a person.
    notice: Option<ApprovalNotice>,
    stream: Option<Arc<LinkStream>>,
}

impl Dispatcher {
    pub(crate) fn new(
        executor: Arc<Executor>,
        login: Login,
        inbox: Arc<ProposalInbox>,
        inventory_changed: Arc<Notify>,
        limits: &Limits,
    ) -> Self {
        let leasable = limits.memory.0.saturating_sub(WORKING_BYTES);
        let jobs = Jobs {
            running: HashMap::new(),
            unacked: UnackedResults::new(leasable / 4),
            link: None,
            old_link: None,
            link_status: LinkStatus::new(),
            draining: false,
            arrivals: 0,
        };
        Self(Arc::new(Shared {
            journal: executor.services().journal.clone(),
            executor,
            inbox,
            inventory_changed,
            budget: Budget::new(leasable),
            login,
            jobs: jobs.into(),
            job_settled: Notify::new(),
            receipts: Mutex::default(),
        }))
    }

    /// Stops taking jobs. Returns when every job's result is queued and every write's result is acknowledged.
    pub(crate) async fn drain(&self) {
        {
            let mut jobs = self.0.jobs.lock();
            jobs.draining = true;
            jobs.old_link.iter().for_each(send_drain);
            jobs.announce_drain();
        }
        self.0.executor.drain();
        loop {
            self.until(|jobs| jobs.running.is_empty() && jobs.unacked.len() == 0).await;
            let before = self.0.jobs.lock().arrivals;
            if self.0.jobs.lock().link.is_some() {
                tokio::time::sleep(IN_FLIGHT_WAIT).await;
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

    /// Sends a record that is not a response, and returns the link that it used. Nothing is sent if there is
    /// no link, or if the memory budget is used up.
    pub(crate) fn send_unsolicited(&self, frame: Frame) -> Option<Link> {
        let (link, memory) =
            (self.0.jobs.lock().link.clone()?, self.0.budget.reserve(unacked::memory_cost(&frame))?);
        link.send(Outgoing { frame, memory: Some(memory.into()) });
        Some(link)
    }

    /// Whether `link` is the link that [`Self::send_unsolicited`] uses.
    pub(crate) fn is_current(&self, link: &Link) -> bool {
        self.0.jobs.lock().link.as_ref().is_some_and(|current| current.is(link))
    }

    async fn until(&self, condition: impl Fn(&Jobs) -> bool) {
        while !condition(&self.0.jobs.lock()) {
            self.0.job_settled.notified().await;
        }
    }

    fn stream_on(&self, id: &JobId, link: &Link) -> Option<Arc<LinkStream>> {
        self.0.jobs.lock().running.get(id)?.stream.clone().filter(|stream| stream.is_on(link))
    }

    fn refuse(&self, id: JobId, job: Option<&Job>, failure: Failure, detail: &str, link: &Link) {
        self.0.executor.record_refusal(&id, job, &failure, detail);
        if let Some(frame) = encode(id, false, None, failure.into(), &Redacted::default()) {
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
        jobs.old_link = jobs.link.replace(link.clone());
        jobs.link_status.up(link.is_authenticated());
        self.0.inventory_changed.notify_one();
        // The drain may have begun after `hello` was sent.
        if jobs.draining {
            jobs.announce_drain();
        }
    }

    fn link_down(&self, error: &LinkError) {
        let mut jobs = self.0.jobs.lock();
        jobs.link = None;
        jobs.link_status.down(error);
        jobs.interrupt_orphaned_streams();
    }

    fn old_link_down(&self) {
        let mut jobs = self.0.jobs.lock();
        jobs.old_link = None;
        jobs.interrupt_orphaned_streams();
        if jobs.draining {
            jobs.resend_orphaned_results();
        }
    }

    fn job(&self, job: Job, frame: &Frame, link: &Link) {
        let (digest, arrived) = (frame.digest(), Instant::now());
        let mut jobs = self.0.jobs.lock();
        jobs.arrivals += 1;
        match self.0.admit(&mut jobs, &job, frame, digest, link) {
            Admission::Run(memory) => {
                let cancel = CancellationToken::new();
                let stream = job
                    .stream
                    .map(|options| Arc::new(LinkStream::new(&job.id, options, link, &self.0.budget)));
                jobs.running.insert(
                    job.id.clone(),
                    Running {
                        digest,
                        cancel: cancel.clone(),
                        link: link.clone(),
                        notice: None,
                        stream: stream.clone(),
                    },
                );
                // The body is copied, because a slice of the frame would keep the whole message in memory.
                let call = Call {
                    removals: None,
                    job,
                    body: Bytes::copy_from_slice(&frame.body()),
                    digest,
                    arrived,
                    approved_by: None,
                    stream: stream.clone().map(|stream| stream as Arc<dyn JobStream>),
                };
                // The future is several kilobytes. Boxing it stops `spawn` from copying it several times.
                tokio::spawn(Box::pin(self.0.clone().run(call, memory, cancel, stream)));
            }
            Admission::Joined => {}
            Admission::Refuse(failure, detail) => {
                self.refuse(job.id.clone(), Some(&job), failure, detail, link)
            }
        }
    }

    fn broken_job(&self, job: BrokenJob, link: &Link) {
        let (failure, detail) = self.0.refuse_broken_job(&mut self.0.jobs.lock(), &job, link);
        self.refuse(job.id, None, failure, detail, link);
    }

    fn cancel(&self, id: &JobId) {
        self.0.jobs.lock().running.get(id).into_iter().for_each(|running| running.cancel.cancel());
    }

    fn ack(&self, id: &JobId) {
        self.0.jobs.lock().unacked.remove(id);
        self.0.job_settled.notify_one();
    }

    fn data(&self, id: &JobId, piece: &[u8], is_last: bool, link: &Link) {
        if let Some(stream) = self.stream_on(id, link) {
            stream.receive(piece, is_last);
        }
    }

    fn credit(&self, id: &JobId, bytes: u32, link: &Link) {
        if let Some(stream) = self.stream_on(id, link) {
            stream.add_credit(bytes);
        }
    }

    fn propose(&self, propose: Propose, body: &[u8], link: &Link) {
        self.0.inbox.receive(propose, body, link);
    }

    fn receipt(&self, receipt: Receipt) {
        if let Some(waiter) = self.0.receipts.lock().remove(&receipt.id) {
            waiter.send(receipt.status).ok();
        }
    }

    fn approver_signature(&self, signature: &ApproverSignature, link: &Link) {
        let reason = self.0.executor.approvals().apply_signature(signature).err();
        if reason == Some("signature") {
            tracing::warn!(job = %signature.id, "a signature was refused, because no approver made it for this write");
        }
        let released = SignatureOutcome {
            id: signature.id.clone(),
            accepted: reason.is_none(),
            reason: reason.map(Into::into),
        };
        if let Ok(frame) = AgentRecord::Released(released).encode(&[]) {
            link.send(Outgoing { frame, memory: None });
        }
    }
}

impl Jobs {
    fn announce_drain(&mut self) {
        self.link.iter().for_each(send_drain);
        self.resend_orphaned_results();
    }

    /// A stream on a link that is still open is not affected.
    fn interrupt_orphaned_streams(&self) {
        let streams = self.running.values().filter_map(|running| running.stream.as_ref());
        streams.for_each(|stream| stream.link_closed());
    }

    /// This is called only during a drain. Before a drain, the platform may still ask for a result itself.
    fn resend_orphaned_results(&mut self) {
        self.link.iter().for_each(|link| self.unacked.resend_orphaned(link));
    }
}

fn send_drain(link: &Link) {
    if let Ok(frame) = AgentRecord::Drain.encode(&[]) {
        link.send(Outgoing { frame, memory: None });
    }
}
