//! The queue of records that wait to be written to one link.

use std::collections::VecDeque;
use std::sync::Arc;

use legate_protocol::{Frame, JobId, PlaneRecord};
use tokio::sync::Notify;

use crate::limits;

/// A record that is not a job.
pub(super) enum Notice {
    Ack(JobId),
    Cancel(JobId),
    Rpc(Frame),
    Reconnect,
}

pub(super) struct Outbox {
    notices: VecDeque<Notice>,
    /// The queue holds only ids, so that a withdrawn job frees its memory even if the link is stuck.
    jobs: VecDeque<JobId>,
    overflowed: bool,
    writer: Arc<Notify>,
}

impl Outbox {
    /// `writer` is notified whenever there is something new to take.
    pub(super) fn new(writer: Arc<Notify>) -> Self {
        Self { notices: VecDeque::new(), jobs: VecDeque::new(), overflowed: false, writer }
    }

    pub(super) fn push_job(&mut self, id: JobId) {
        self.jobs.push_back(id);
        self.wake_writer();
    }

    pub(super) fn remove_job(&mut self, id: &JobId) {
        self.jobs.retain(|waiting| waiting != id);
    }

    pub(super) fn waiting_jobs(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn push_notice(&mut self, notice: Notice) {
        if self.notices.len() < limits::MAX_LINK_NOTICES {
            self.notices.push_back(notice);
        } else {
            self.overflowed = true;
        }
        self.wake_writer();
    }

    /// Whether a notice was lost because the agent does not read.
    pub(super) fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub(super) fn wake_writer(&self) {
        self.writer.notify_one();
    }

    pub(super) fn take_notices(&mut self) -> Vec<Frame> {
        let record = |notice| match notice {
            Notice::Ack(id) => PlaneRecord::Ack { id }.encode(&[]).ok(),
            Notice::Cancel(id) => PlaneRecord::Cancel { id }.encode(&[]).ok(),
            Notice::Reconnect => PlaneRecord::Reconnect.encode(&[]).ok(),
            Notice::Rpc(frame) => Some(frame),
        };
        self.notices.drain(..).filter_map(record).collect()
    }

    /// Takes the oldest jobs that fit in one batch. A job that is larger than a batch is sent alone.
    pub(super) fn take_jobs(&mut self, size_of: impl Fn(&JobId) -> usize) -> Vec<JobId> {
        let mut bytes = 0;
        let is_match = |id: &&JobId| {
            bytes += size_of(id);
            bytes <= limits::MAX_BATCH_BYTES
        };
        let count = self.jobs.iter().take_while(is_match).count().max(1).min(self.jobs.len());
        self.jobs.drain(..count).collect()
    }

    /// Returns the cancels that were never sent, so that the instance's next link can send them.
    pub(super) fn into_cancels(self) -> impl Iterator<Item = JobId> {
        self.notices.into_iter().filter_map(|notice| match notice {
            Notice::Cancel(id) => Some(id),
            Notice::Ack(_) | Notice::Rpc(_) | Notice::Reconnect => None,
        })
    }
}
