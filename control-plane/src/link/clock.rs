//! The control plane's clock as one agent knows it. The agent uses that clock to judge the age of each job.

use std::time::Instant;

use crate::limits;
use crate::time::{millis, unix_millis};

/// The time that was last sent to the agent. The agent counts on from there by itself.
pub(super) struct AgentClock {
    sent_time: u64,
    sent_at: Instant,
}

impl AgentClock {
    /// Returns the state of an agent that is sent the time now.
    pub(super) fn now() -> Self {
        Self { sent_time: unix_millis(), sent_at: Instant::now() }
    }

    pub(super) fn sent_time(&self) -> u64 {
        self.sent_time
    }

    /// Whether the time must be sent again, because it was last sent long ago or the system clock has jumped.
    pub(super) fn is_stale(&self) -> bool {
        let elapsed = self.sent_at.elapsed();
        let step = self.sent_time.saturating_add(millis(elapsed)).abs_diff(unix_millis());
        elapsed >= limits::CLOCK_INTERVAL || step > millis(limits::MAX_CLOCK_JUMP)
    }
}
