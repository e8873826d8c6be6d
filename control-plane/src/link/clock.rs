//! The plane's clock as one agent knows it. The agent judges the age of each job by that.

use std::time::Instant;

use crate::job::{millis, unix_millis};
use crate::limits;

/// The time that the agent was last told, from which it counts on by itself.
pub(super) struct AgentsView {
    told: u64,
    told_at: Instant,
}

impl AgentsView {
    /// The view of an agent that is told the time at this moment.
    pub(super) fn now() -> Self {
        Self { told: unix_millis(), told_at: Instant::now() }
    }

    pub(super) fn told(&self) -> u64 {
        self.told
    }

    /// Whether the agent must be told again, because that was long ago or the system's clock has been set.
    pub(super) fn is_stale(&self) -> bool {
        let elapsed = self.told_at.elapsed();
        let step = self.told.saturating_add(millis(elapsed)).abs_diff(unix_millis());
        elapsed >= limits::CLOCK_INTERVAL || step > millis(limits::CLOCK_STEP)
    }
}
