//! How many jobs run at once, and the bounded queue of those that wait (LEGATE-SEC-009).

use std::time::Duration;

use legate_policy::Limits;
use legate_protocol::Code;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::refusal::Refusal;

const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct Slots {
    running: Semaphore,
    waiting: Semaphore,
}

impl Slots {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            running: Semaphore::new(limits.concurrent_jobs as usize),
            waiting: Semaphore::new(limits.waiting_jobs as usize),
        }
    }

    /// Waits for a turn, first come first served, if there is room to wait.
    pub(crate) async fn take(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        if let Ok(slot) = self.running.try_acquire() {
            return Ok(slot);
        }
        let full = || {
            Refusal::new(Code::Busy, "queue", "too many jobs are waiting; raise the [limits] if this recurs")
                .retry_after(RETRY_AFTER)
        };
        let _place = self.waiting.try_acquire().map_err(|_| full())?;
        self.running.acquire().await.map_err(|_| full())
    }
}
