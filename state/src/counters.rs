//! Counts over rolling windows, for the limits on connections and standing approvals.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When each recent call was made, by the name of what limits it.
#[derive(Debug, Default)]
pub struct Counters(Mutex<HashMap<String, VecDeque<Instant>>>);

impl Counters {
    /// Starts from the calls of an earlier process: each one's name and age, oldest first.
    pub fn resume(earlier: impl IntoIterator<Item = (String, Duration)>) -> Self {
        let (mut counters, now) = (HashMap::<_, VecDeque<_>>::new(), Instant::now());
        for (name, age) in earlier {
            counters.entry(name).or_default().push_back(now.checked_sub(age).unwrap_or(now));
        }
        Self(counters.into())
    }

    /// Counts one call under `name`, unless `calls` were made in the last `window`. Then it says
    /// how long until there is room.
    pub fn take(&self, name: String, calls: u32, window: Duration, now: Instant) -> Result<(), Duration> {
        self.take_several(1, name, calls, window, now)
    }

    /// The same for `count` calls, of which all are counted or none.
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

    /// Takes back `count` calls that were counted at `at`.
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
