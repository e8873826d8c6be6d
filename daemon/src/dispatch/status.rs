//! The status of the link and of the jobs.

use jiff::Timestamp;
use legate_control_client::LinkError;
use serde::{Deserialize, Serialize};

use super::Dispatcher;

/// The status of the link to the control plane.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkStatus {
    /// Whether the link is up.
    pub connected: bool,
    /// Whether the link is up and the control plane can tell this agent's messages from forged messages.
    #[serde(default)]
    pub authenticated: bool,
    /// When the link last came up or went down.
    pub since: Timestamp,
    /// Whether the control plane last reported that this agent's login is revoked.
    pub revoked: bool,
    /// How many links have ended or could not be made.
    pub failures: u64,
    /// Why the last link ended or could not be made.
    pub last_error: Option<String>,
}

impl LinkStatus {
    pub(super) fn new() -> Self {
        Self {
            connected: false,
            authenticated: false,
            since: Timestamp::now(),
            revoked: false,
            failures: 0,
            last_error: None,
        }
    }

    pub(super) fn up(&mut self, authenticated: bool) {
        self.authenticated = authenticated;
        (self.connected, self.revoked, self.since) = (true, false, Timestamp::now());
    }

    pub(super) fn down(&mut self, error: &LinkError) {
        if std::mem::take(&mut self.connected) {
            self.since = Timestamp::now();
        }
        self.authenticated = false;
        self.revoked |= matches!(error, LinkError::Revoked);
        (self.failures, self.last_error) = (self.failures + 1, Some(error.to_string()));
    }
}

/// The agent's current load.
#[derive(Serialize, Deserialize)]
pub struct JobsStatus {
    /// The number of jobs that have no result yet.
    pub running: usize,
    /// The number of running jobs that wait for a person.
    pub waiting: usize,
    /// The number of running jobs that are open streams.
    #[serde(default)]
    pub streams: usize,
    /// The number of write results that the control plane has not acknowledged.
    pub unacknowledged: usize,
    /// The free part of the memory budget, in bytes.
    pub memory_free: usize,
    /// Whether the agent has stopped taking jobs, in order to exit.
    pub draining: bool,
}

impl Dispatcher {
    /// Returns a reservation that draws on the same memory budget as the platform's jobs.
    pub(crate) fn empty_reservation(&self) -> legate_protocol::Reservation {
        self.0.budget.empty_reservation()
    }

    pub(crate) fn status(&self) -> (LinkStatus, JobsStatus) {
        let jobs = self.0.jobs.lock();
        let load = JobsStatus {
            running: jobs.running.len(),
            waiting: self.0.executor.approvals().count(),
            streams: self.0.executor.open_streams(),
            unacknowledged: jobs.unacked.len(),
            memory_free: self.0.budget.free(),
            draining: jobs.draining,
        };
        (jobs.link_status.clone(), load)
    }
}
