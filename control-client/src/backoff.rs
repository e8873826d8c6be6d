//! Decides how long to wait before reconnecting.

use std::time::Duration;

const INITIAL_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// The delay is reset only after a link has been up for this long. A server that accepts and then closes at
/// once must not reset the delay.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct Backoff {
    upper_bound: Duration,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { upper_bound: INITIAL_DELAY }
    }

    /// The delay after a link that was up for `uptime`. Even the first delay has jitter, so that a fleet of
    /// agents does not reconnect at the same moment.
    pub(crate) fn next(&mut self, uptime: Duration, retry_after: Option<Duration>) -> Duration {
        if uptime >= STABLE_AFTER {
            self.upper_bound = INITIAL_DELAY;
        }
        let jittered = self.upper_bound.mul_f64(0.2 + 0.8 * fastrand::f64());
        self.upper_bound = (self.upper_bound * 2).min(MAX_DELAY);
        retry_after.unwrap_or_default().min(MAX_RETRY_AFTER) + jittered
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn waits_grow_to_the_cap_and_reset_only_after_a_stable_link() {
        fastrand::seed(1);
        let mut backoff = Backoff::new();
        let waits: Vec<_> = (0..40).map(|_| backoff.next(Duration::from_secs(1), None)).collect();
        assert!(
            waits[0] <= INITIAL_DELAY
                && waits[6..].iter().all(|wait| (MAX_DELAY / 5..=MAX_DELAY).contains(wait)),
            "{waits:?}"
        );
        assert!(backoff.next(STABLE_AFTER, None) <= INITIAL_DELAY);
    }

    #[test]
    fn a_fleet_spreads_out_from_the_first_retry() {
        fastrand::seed(2);
        let first_waits: HashSet<_> =
            (0..50).map(|_| Backoff::new().next(STABLE_AFTER, None).as_millis()).collect();
        assert!(first_waits.len() > 40);
    }

    #[test]
    fn retry_after_is_honoured_within_reason() {
        let wait =
            |seconds| Backoff::new().next(Duration::ZERO, Some(Duration::from_secs(seconds))).as_secs();
        assert_eq!([wait(90), wait(u64::MAX)], [90, 600]);
    }
}
