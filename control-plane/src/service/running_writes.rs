//! The tool calls that are writes and have not ended, so that they can be polled, approved or cancelled.

use std::collections::HashMap;
use std::sync::Arc;

use legate_protocol::JobId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::calls::{Call, CallStatus};
use super::{Caller, JobReply, ServiceError};
use crate::plane::Agent;
use crate::store::{Grant, HistoryKind};

pub(super) type WriteOutcome = Result<Arc<JobReply>, ServiceError>;

/// The writes that are running, by id.
#[derive(Default)]
pub(crate) struct RunningWrites(Mutex<HashMap<String, Arc<RunningWrite>>>);

pub(super) struct RunningWrite {
    pub(super) job: JobId,
    pub(super) agent: Arc<Agent>,
    pub(super) grant: Grant,
    pub(super) kind: HistoryKind,
    pub(super) cancel: CancellationToken,
    pub(super) ended: watch::Receiver<Option<WriteOutcome>>,
}

impl RunningWrites {
    /// Adds `running`, unless a write with its id is already running. Returns the write that is registered.
    pub(super) fn register(&self, running: &Arc<RunningWrite>) -> Arc<RunningWrite> {
        self.0.lock().entry(running.job.as_str().into()).or_insert_with(|| running.clone()).clone()
    }

    pub(super) fn remove(&self, job: &JobId) {
        self.0.lock().remove(job.as_str());
    }

    /// Cancels every running or waiting write whose grant matches.
    pub(crate) fn cancel(&self, is_match: impl Fn(&Grant) -> bool) {
        self.0
            .lock()
            .values()
            .filter(|running| is_match(&running.grant))
            .for_each(|running| running.cancel.cancel());
    }

    pub(super) fn of_caller(&self, id: &str, caller: &Caller) -> Option<Arc<RunningWrite>> {
        self.0
            .lock()
            .get(id)
            .filter(|running| {
                running.agent.account == caller.token.account && running.grant.consumer == caller.consumer
            })
            .cloned()
    }
}

impl RunningWrite {
    pub(super) fn now(&self) -> Result<Call, ServiceError> {
        let id = self.job.as_str();
        if let Some(ended) = self.ended.borrow().clone() {
            return Ok(Call::new(id, CallStatus::Done, Some(ended?)));
        }
        let approval = self.agent.fleet.lock().waiting_write(&self.job);
        Ok(Call {
            status: if approval.is_some() { CallStatus::Waiting } else { CallStatus::Running },
            approval,
            ..Call::new(id, CallStatus::Running, None)
        })
    }

    /// Waits until the write has ended or is waiting for approval.
    pub(super) async fn settled(&self) -> Result<Call, ServiceError> {
        let mut ended = self.ended.clone();
        loop {
            let record_received = self.agent.record_received.notified();
            match self.now()? {
                call if call.status != CallStatus::Running => return Ok(call),
                _ => tokio::select! {
                    () = record_received => {}
                    changed = ended.changed() => changed.map_err(|_| ServiceError::Internal)?,
                },
            }
        }
    }
}
