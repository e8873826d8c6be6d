//! When a job's time is up. Its clock stands still while it waits for a person.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Deadline {
    at: Mutex<Option<Instant>>,
    moved: Notify,
}

impl Deadline {
    pub(crate) fn new(at: Instant) -> Self {
        Self { at: Some(at).into(), moved: Notify::new() }
    }

    pub(crate) fn left(&self) -> Duration {
        self.at.lock().map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
    }

    pub(crate) async fn passed(&self) {
        loop {
            let at = *self.at.lock();
            let Some(at) = at else {
                self.moved.notified().await;
                continue;
            };
            tokio::time::sleep_until(at.into()).await;
            if *self.at.lock() == Some(at) {
                return;
            }
        }
    }

    /// Runs `wait` with the clock stopped. `wait` must have a bound of its own.
    pub(crate) async fn suspended<T>(&self, wait: impl Future<Output = T>) -> T {
        let left =
            self.at.lock().take().map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()));
        let outcome = wait.await;
        *self.at.lock() = Some(Instant::now() + left);
        self.moved.notify_one();
        outcome
    }
}
