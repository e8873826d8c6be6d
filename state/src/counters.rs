//! Counts over rolling windows, for the limits on connections and standing approvals.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The time of each recent call, grouped by the name of the limit that the call counts against.
#[derive(Debug, Default)]
pub struct Counters(Mutex<HashMap<String, VecDeque<Instant>>>);

impl Counters {
    /// Restores the calls of an earlier process. Each entry is a limit's name and a call's age, oldest first.
    pub fn resume(earlier: impl IntoIterator<Item = (String, Duration)>) -> Self {
        let (mut counters, now) = (HashMap::<_, VecDeque<_>>::new(), Instant::now());
        for (name, age) in earlier {
            counters.entry(name).or_default().push_back(now.checked_sub(age).unwrap_or(now));
        }
        Self(counters.into())
    }

    /// Counts one call under `name`. If `calls` calls were already made in the last `window`, it counts
    /// nothing and returns how long to wait.
    pub fn take(&self, name: String, calls: u32, window: Duration, now: Instant) -> Result<(), Duration> {
        self.take_several(1, name, calls, window, now)
    }

    /// Like [`Counters::take`], for `count` calls. Either all of the calls are counted, or none.
    pub fn take_several(
        &self,
        count: usize,
        name: String,
        calls: u32,
        window: Duration,
        now: Instant,
    ) -> Result<(), Duration> {
        let mut counters = self.0.lock();
        let recent = counters.entry(name).or_default();
        while recent.pop_front_if(|made| now.duration_since(*made) >= window).is_some() {}
        match (recent.len() + count).checked_sub(calls as usize + 1) {
            Some(surplus) => {
                Err(recent.get(surplus).map_or(window, |blocking| window - now.duration_since(*blocking)))
            }
            None => {
                recent.extend(std::iter::repeat_n(now, count));
                Ok(())
            }
        }
    }

    /// Refunds `count` calls that were counted at the time `at`.
    pub fn give_back(&self, name: &str, count: usize, at: Instant) {
        if let Some(recent) = self.0.lock().get_mut(name) {
            let (start, end) =
                (recent.partition_point(|made| *made < at), recent.partition_point(|made| *made <= at));
            recent.drain(start..end.min(start + count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_rolls_and_refusals_are_not_counted() {
        let (counters, start) = (Counters::default(), Instant::now());
        let seconds = Duration::from_secs;
        let take = |name: &str, at| counters.take(name.into(), 2, seconds(60), start + seconds(at));
        assert_eq!([take("a", 0), take("a", 50), take("b", 50)], [Ok(()); 3]);
        assert_eq!(take("a", 59), Err(seconds(1)));
        assert_eq!(take("a", 60), Ok(()));
        assert_eq!(take("a", 61), Err(seconds(49)));
    }
}
