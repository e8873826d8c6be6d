//! A job's deadline. Its clock is stopped while the job waits for a person's approval.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) struct Deadline {
    at: Mutex<Option<Instant>>,
    resumed: Notify,
}

impl Deadline {
    pub(crate) fn new(at: Instant) -> Self {
        Self { at: Some(at).into(), resumed: Notify::new() }
    }

    pub(crate) fn left(&self) -> Duration {
        self.at.lock().map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
    }

    pub(crate) async fn expired(&self) {
        loop {
            let at = *self.at.lock();
            let Some(at) = at else {
                self.resumed.notified().await;
                continue;
            };
            tokio::time::sleep_until(at).await;
            if *self.at.lock() == Some(at) {
                return;
            }
        }
    }

    /// Runs `wait` with the clock stopped. `wait` must have a timeout of its own.
    pub(crate) async fn suspended<T>(&self, wait: impl Future<Output = T>) -> T {
        let left =
            self.at.lock().take().map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()));
        let outcome = wait.await;
        *self.at.lock() = Some(Instant::now() + left);
        self.resumed.notify_one();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_deadline_expires_on_time() {
        let start = Instant::now();
        let deadline = Deadline::new(start + 10 * SECOND);
        deadline.expired().await;
        assert_eq!((start.elapsed(), deadline.left()), (10 * SECOND, Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn suspended_time_does_not_count() {
        // The shorter suspension ends before the original deadline, and the longer one after it.
        for suspension in [2 * SECOND, 600 * SECOND] {
            let start = Instant::now();
            let deadline = Deadline::new(start + 10 * SECOND);
            let job = async {
                sleep(4 * SECOND).await;
                deadline.suspended(sleep(suspension)).await;
                assert_eq!(deadline.left(), 6 * SECOND);
            };
            let expiry = async {
                deadline.expired().await;
                start.elapsed()
            };
            assert_eq!(tokio::join!(job, expiry).1, 10 * SECOND + suspension);
        }
    }
}
