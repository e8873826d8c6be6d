//! Decides how long to wait before reconnecting.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const CAP: Duration = Duration::from_secs(30);
/// The delay is reset only after a link has been up for this long. A server that accepts and then closes at
/// once must not reset the delay.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { ceiling: FIRST }
    }

    /// The delay after a link that was up for `uptime`. Even the first delay has jitter, so that a fleet of
    /// agents does not reconnect at the same moment.
    pub(crate) fn next(&mut self, uptime: Duration, retry_after: Option<Duration>) -> Duration {
        if uptime >= STABLE_AFTER {
            self.ceiling = FIRST;
        }
        let jittered = self.ceiling.mul_f64(0.2 + 0.8 * fastrand::f64());
        self.ceiling = (self.ceiling * 2).min(CAP);
        retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER) + jittered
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
            waits[0] <= FIRST && waits[6..].iter().all(|wait| (CAP / 5..=CAP).contains(wait)),
            "{waits:?}"
        );
        assert!(backoff.next(STABLE_AFTER, None) <= FIRST);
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
