//! Backoff for logins that keep failing, or that the platform can trigger.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(1);

/// How fast the delay grows, and its maximum.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    factor: u32,
    longest: Duration,
}

impl Growth {
    pub(super) const GENTLE: Self = Self { factor: 2, longest: Duration::from_secs(60) };
    /// By default, Vault locks an AppRole out at its fifth failed login, and forgets failures after 15
    /// minutes. These delays stay below that threshold.
    pub(super) const SHORT_OF_LOCKOUT: Self = Self { factor: 10, longest: Duration::from_secs(1000) };
}

#[derive(Clone, Copy)]
pub(super) struct Pause {
    since: Instant,
    length: Duration,
}

impl Pause {
    /// Starts the next delay, which is longer than the `last` delay. The sequence starts again if the last
    /// delay began long ago.
    pub(super) fn after(last: Option<Self>, growth: Growth) -> Self {
        let recent = last.filter(|last| last.since.elapsed() < 2 * growth.longest);
        Self {
            since: Instant::now(),
            length: recent.map_or(FIRST, |last| (last.length * growth.factor).min(growth.longest)),
        }
    }

    pub(super) fn holds(self) -> bool {
        self.since.elapsed() < self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fifth_approle_failure_comes_after_vault_has_forgotten_the_others() {
        let pauses = std::iter::successors(Some(Pause::after(None, Growth::SHORT_OF_LOCKOUT)), |&last| {
            Some(Pause::after(Some(last), Growth::SHORT_OF_LOCKOUT))
        });
        assert_eq!(
            pauses.take(5).map(|pause| pause.length.as_secs()).collect::<Vec<_>>(),
            [1, 10, 100, 1000, 1000]
        );
    }
}
