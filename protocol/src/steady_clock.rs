//! The clock by which both ends decide when to forget a write (LEGATE-SEC-012).

use std::time::{Duration, Instant};

/// A clock that counts only the time for which its program has run.
///
/// Setting the system's clock does not move this clock, so an age measured on it never exceeds the true age.
/// The owner saves a reading from time to time, and resumes from that reading after a restart.
#[derive(Clone, Copy, Debug)]
pub struct SteadyClock {
    resumed_from: Duration,
    resumed_at: Instant,
}

impl SteadyClock {
    /// Creates a clock that starts at `reading`.
    pub fn resume(reading: Duration) -> Self {
        Self { resumed_from: reading, resumed_at: Instant::now() }
    }

    /// The present reading. Only the difference between two readings has a meaning.
    pub fn now(&self) -> Duration {
        self.resumed_from + self.resumed_at.elapsed()
    }

    /// The present reading in whole seconds, as a database stores it.
    pub fn seconds(&self) -> i64 {
        i64::try_from(self.now().as_secs()).unwrap_or(i64::MAX)
    }
}
