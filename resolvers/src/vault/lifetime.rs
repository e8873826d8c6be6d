//! The remaining lifetime of a token or a lease, and when to renew it.

use std::time::Duration;

use tokio::time::Instant;

/// A lookup may overstate the remaining time by this much, because Vault rounds to the nearest second.
const ROUNDING: Duration = Duration::from_millis(500);
/// A job gets a credential only while a quarter of its lifetime remains. For a long lifetime, this much is
/// enough.
const MAX_MARGIN: Duration = Duration::from_secs(300);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const TEN_YEARS: u64 = 10 * 365 * 86_400;

#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    /// The longest duration that Vault has granted.
    length: Duration,
    ends: Instant,
    /// When to renew the token or lease, or to replace it if it cannot be renewed.
    pub(super) due: Instant,
    pub(super) renewable: bool,
}

impl Lifetime {
    /// A lifetime of `seconds`, counted from `requested_at`. Vault uses zero to mean "never expires".
    pub(super) fn new(requested_at: Instant, seconds: u64, renewable: bool) -> Self {
        let length = Duration::from_secs(if seconds == 0 { TEN_YEARS } else { seconds.min(TEN_YEARS) });
        Self { length, ends: requested_at + length, due: requested_at + length / 2, renewable }
    }

    /// The lifetime of a token that could not be looked up. The token is assumed never to expire, and is
    /// looked up again at `due`.
    pub(super) fn unknown(now: Instant, due: Instant) -> Self {
        Self { due, ..Self::new(now, 0, false) }
    }

    /// The lifetime of a token that was looked up and has `seconds` left. Here zero means less than one
    /// second.
    pub(super) fn looked_up(requested_at: Instant, seconds: u64, renewable: bool) -> Self {
        let length = Duration::from_secs(seconds.min(TEN_YEARS));
        let left = length.saturating_sub(ROUNDING);
        Self { length, ends: requested_at + left, due: requested_at + left / 2, renewable }
    }

    /// Applies a renewal. A renewal sets a new end, which may be earlier than the old end. If Vault grants
    /// less time than before, there are no further renewals.
    pub(super) fn renewed(self, requested_at: Instant, seconds: u64) -> Self {
        let granted = Duration::from_secs(seconds.min(TEN_YEARS));
        if granted < self.length {
            return Self { ends: requested_at + granted, ..self.not_renewed(requested_at) };
        }
        Self { length: granted, ends: requested_at + granted, due: requested_at + granted / 2, ..self }
    }

    /// Records that Vault will not renew the token, but accepts it until it expires.
    pub(super) fn not_renewed(self, due: Instant) -> Self {
        Self { due, renewable: false, ..self }
    }

    /// Records that Vault no longer accepts the token.
    pub(super) fn ended_early(self, now: Instant, due: Instant) -> Self {
        Self { ends: now, ..self.not_renewed(due) }
    }

    /// Schedules another attempt after a failure. Attempts become more frequent as the end gets closer.
    pub(super) fn postponed(self, now: Instant) -> Self {
        let delay = self.ends.checked_duration_since(now).map_or(MAX_RETRY_DELAY, |left| left / 4);
        Self { due: now + delay.clamp(ROUNDING, MAX_RETRY_DELAY), ..self }
    }

    /// Whether enough time remains to give the token or lease to a job.
    pub(super) fn has_enough_left(&self, now: Instant) -> bool {
        now + (self.length / 4).min(MAX_MARGIN) < self.ends
    }

    pub(super) fn has_ended(&self, now: Instant) -> bool {
        now >= self.ends
    }

    pub(super) fn never_expires(&self) -> bool {
        self.length.as_secs() == TEN_YEARS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_is_renewed_at_half_time_until_its_maximum() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = Lifetime::new(start, 100, true);
        assert_eq!(
            (first.due, first.has_enough_left(at(74)), first.has_enough_left(at(75))),
            (at(50), true, false)
        );

        let second = first.renewed(at(50), 100);
        assert_eq!((second.due, second.renewable, second.has_ended(at(149))), (at(100), true, false));

        let last = second.renewed(at(100), 60);
        assert_eq!(
            (last.due, last.renewable, last.has_ended(at(159)), last.has_ended(at(160))),
            (at(100), false, false, true)
        );
        assert!(!Lifetime::new(start, 0, false).has_ended(at(86_400 * 365)));
    }

    #[test]
    fn a_renewal_may_bring_the_end_nearer() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        // Vault counts the maximum of 6 s from the whole second before the login. Here that is 0.9 s before
        // the login.
        let last = Lifetime::new(start, 4, true).renewed(at(2_000), 4).renewed(at(4_100), 1);
        assert_eq!((last.ends, last.has_enough_left(at(4_100))), (at(5_100), false));
        assert_eq!(Lifetime::new(start, 4, true).not_renewed(at(2_000)).ends, at(4_000));
    }

    #[test]
    fn a_lookup_never_overstates_the_end() {
        let now = Instant::now();
        assert_eq!(Lifetime::looked_up(now, 100, false).ends, now + Duration::from_millis(99_500));
        assert!(Lifetime::looked_up(now, 0, false).has_ended(now));
    }
}
