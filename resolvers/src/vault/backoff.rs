//! Backoff for logins that keep failing, or that the platform can trigger.

use std::time::Duration;

use tokio::time::Instant;

const INITIAL_DELAY: Duration = Duration::from_secs(1);

/// How fast the delay grows, and its maximum.
#[derive(Clone, Copy)]
pub(super) struct BackoffPolicy {
    factor: u32,
    max_delay: Duration,
}

impl BackoffPolicy {
    pub(super) const DEFAULT: Self = Self { factor: 2, max_delay: Duration::from_secs(60) };
    /// By default, Vault locks an AppRole out at its fifth failed login, and forgets failures after 15
    /// minutes. These delays stay below that threshold.
    pub(super) const APPROLE: Self = Self { factor: 10, max_delay: Duration::from_secs(1000) };
}

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    since: Instant,
    delay: Duration,
}

impl Backoff {
    /// Starts the next delay, which is longer than the `last` delay. The sequence starts again if the last
    /// delay began long ago.
    pub(super) fn after(last: Option<Self>, policy: BackoffPolicy) -> Self {
        let recent = last.filter(|last| last.since.elapsed() < 2 * policy.max_delay);
        Self {
            since: Instant::now(),
            delay: recent.map_or(INITIAL_DELAY, |last| (last.delay * policy.factor).min(policy.max_delay)),
        }
    }

    pub(super) fn is_waiting(self) -> bool {
        self.since.elapsed() < self.delay
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[test]
    fn the_fifth_approle_failure_comes_after_vault_has_forgotten_the_others() {
        let backoffs = std::iter::successors(Some(Backoff::after(None, BackoffPolicy::APPROLE)), |&last| {
            Some(Backoff::after(Some(last), BackoffPolicy::APPROLE))
        });
        assert_eq!(
            backoffs.take(5).map(|backoff| backoff.delay.as_secs()).collect::<Vec<_>>(),
            [1, 10, 100, 1000, 1000]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_delay_doubles_up_to_a_minute_and_starts_again_after_two_quiet_minutes() {
        let mut last = None;
        for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
            let backoff = Backoff::after(last, BackoffPolicy::DEFAULT);
            last = Some(backoff);
            advance(Duration::from_secs(seconds) - Duration::from_millis(1)).await;
            assert!(backoff.is_waiting(), "{seconds}");
            advance(Duration::from_millis(1)).await;
            assert!(!backoff.is_waiting(), "{seconds}");
        }
        advance(Duration::from_secs(59)).await;
        assert_eq!(Backoff::after(last, BackoffPolicy::DEFAULT).delay.as_secs(), 60);
        advance(Duration::from_secs(1)).await;
        assert_eq!(Backoff::after(last, BackoffPolicy::DEFAULT).delay, INITIAL_DELAY);
    }
}
