//! How the link and the jobs stand.

use jiff::Timestamp;
use legate_control_client::LinkError;
use serde::{Deserialize, Serialize};

use super::Dispatcher;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LinkStatus {
    pub(crate) connected: bool,
    /// The link is up, and the plane can tell this agent's messages from forged ones.
    #[serde(default)]
    pub(crate) authenticated: bool,
    pub(crate) since: Timestamp,
    /// The plane last said that this agent's login is withdrawn.
    pub(crate) revoked: bool,
    pub(crate) failures: u64,
    pub(crate) last_error: Option<String>,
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

    pub(super) fn down(&mut self, why: &LinkError) {
        if std::mem::take(&mut self.connected) {
            self.since = Timestamp::now();
        }
        self.authenticated = false;
        self.revoked |= matches!(why, LinkError::Revoked);
        (self.failures, self.last_error) = (self.failures + 1, Some(why.to_string()));
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) running: usize,
    /// Those of them that wait for a person.
    pub(crate) waiting: usize,
    pub(crate) unacknowledged: usize,
    pub(crate) memory_free: usize,
    pub(crate) draining: bool,
}

impl Dispatcher {
    pub(crate) fn status(&self) -> (LinkStatus, Load) {
        let jobs = self.0.jobs.lock();
        let load = Load {
            running: jobs.running.len(),
            waiting: self.0.executor.waiting().count(),
            unacknowledged: jobs.kept.len(),
            memory_free: self.0.budget.free(),
            draining: jobs.draining,
        };
        (jobs.link_status.clone(), load)
    }
}
