//! Entity ids, which sort by age.

use std::time::Duration;

use legate_protocol::SteadyClock;

/// The part of an id after its prefix: the steady clock's reading, so that ids sort by age, and 80 random
/// bits.
#[derive(Clone)]
pub(crate) struct IdSeed(pub(super) String);

impl IdSeed {
    const TIME_DIGITS: usize = 13;

    pub(crate) fn new(clock: SteadyClock) -> Self {
        Self(Self::before(clock.now()).0 + &hex::encode(legate_protocol::random_bytes::<10>()))
    }

    /// Returns a seed that sorts before every seed created since `time`.
    pub(super) fn before(time: Duration) -> Self {
        Self(format!("{:0digits$x}", time.as_micros(), digits = Self::TIME_DIGITS))
    }

    /// Returns the steady clock's reading when `id` was created.
    pub(crate) fn time_of(id: &str) -> Option<Duration> {
        let digits = id.split_once('_')?.1.get(..Self::TIME_DIGITS)?;
        u64::from_str_radix(digits, 16).ok().map(Duration::from_micros)
    }

    pub(crate) fn id(&self, prefix: &str) -> String {
        format!("{prefix}_{}", self.0)
    }
}
