//! A limit on requests a second, for each token and each webhook. A second's worth may come at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const BURST: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Sender {
    Token(i64),
    Webhook(String),
}

pub(crate) struct Rates {
    gap: Duration,
    /// When each sender's requests so far would have ended, had they come evenly.
    busy_until: Mutex<HashMap<Sender, Instant>>,
}

impl Rates {
    pub(super) fn new(per_second: u32) -> Self {
        Self { gap: BURST / per_second.max(1), busy_until: Mutex::default() }
    }

    pub(crate) fn admits_token(&self, number: i64) -> bool {
        self.admits(Sender::Token(number), Instant::now())
    }

    pub(crate) fn admits_webhook(&self, id: &str) -> bool {
        self.admits(Sender::Webhook(id.into()), Instant::now())
    }

    fn admits(&self, sender: Sender, now: Instant) -> bool {
        let mut all = self.busy_until.lock();
        let busy_until = all.entry(sender).or_insert(now);
        let next = now.max(*busy_until) + self.gap;
        (next <= now + BURST).then(|| *busy_until = next).is_some()
    }

    pub(super) fn forget_idle(&self) {
        self.busy_until.lock().retain(|_, busy_until| *busy_until > Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_taken_and_then_only_the_rate() {
        let (rates, start) = (Rates::new(4), Instant::now());
        let taken = |token, after_ms| {
            (0..9)
                .filter(|_| rates.admits(Sender::Token(token), start + Duration::from_millis(after_ms)))
                .count()
        };
        assert_eq!([taken(1, 0), taken(2, 0), taken(1, 500), taken(1, 60_000)], [4, 4, 2, 4]);
    }
}
