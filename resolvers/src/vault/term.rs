//! The time that a token or a lease has left, and when to act on it.

use std::time::{Duration, Instant};

/// Vault rounds the time left to whole seconds.
const ROUNDING: Duration = Duration::from_millis(500);
/// What a job is sure to have left of a long term.
const LONGEST_MARGIN: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TEN_YEARS: u64 = 10 * 365 * 86_400;

#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    /// As first granted.
    length: Duration,
    ends: Instant,
    /// When to renew it or, if that cannot be done, to replace it.
    pub(super) due: Instant,
    pub(super) renewable: bool,
}

impl Term {
    /// A term of `seconds` from the moment that it was `asked` for. Zero is Vault's word for endless.
    pub(super) fn new(asked: Instant, seconds: u64, renewable: bool) -> Self {
        let length = Duration::from_secs(if seconds == 0 { TEN_YEARS } else { seconds.min(TEN_YEARS) });
        Self { length, ends: asked + length, due: asked + length / 2, renewable }
    }

    /// For a token that could not be looked up: taken for endless, and asked about again at `due`.
    pub(super) fn unknown(now: Instant, due: Instant) -> Self {
        Self { due, ..Self::new(now, 0, false) }
    }

    /// A renewal that gives less than the first term has met the maximum, and is the last.
    pub(super) fn renewed(self, asked: Instant, seconds: u64) -> Self {
        let granted = Duration::from_secs(seconds.min(TEN_YEARS));
        if granted >= self.length {
            return Self { ends: asked + granted, due: asked + granted / 2, ..self };
        }
        Self {
            ends: self.ends.max(asked + granted.saturating_sub(ROUNDING)),
            due: asked,
            renewable: false,
            ..self
        }
    }

    /// For a token that Vault no longer honours.
    pub(super) fn cut_short(self, now: Instant) -> Self {
        Self { ends: now, due: now, renewable: false, ..self }
    }

    /// After a failure: again in a while, and more often as the end nears.
    pub(super) fn postponed(self, now: Instant) -> Self {
        let pause = self.ends.checked_duration_since(now).map_or(LONGEST_PAUSE, |left| left / 4);
        Self { due: now + pause.clamp(ROUNDING, LONGEST_PAUSE), ..self }
    }

    /// Whether enough is left to hand it to a job.
    pub(super) fn is_ample(&self, now: Instant) -> bool {
        now + (self.length / 4).min(LONGEST_MARGIN) < self.ends
    }

    pub(super) fn has_ended(&self, now: Instant) -> bool {
        now >= self.ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_is_renewed_at_half_time_until_its_maximum() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = Term::new(start, 100, true);
        assert_eq!((first.due, first.is_ample(at(74)), first.is_ample(at(75))), (at(50), true, false));

        let second = first.renewed(at(50), 100);
        assert_eq!((second.due, second.renewable, second.has_ended(at(149))), (at(100), true, false));

        let last = second.renewed(at(100), 60);
        assert_eq!(
            (last.due, last.renewable, last.has_ended(at(159)), last.has_ended(at(160))),
            (at(100), false, false, true)
        );
        assert!(!Term::new(start, 0, false).has_ended(at(86_400 * 365)));
    }
}
