//! The writes that this instance has sent, so that none is sent twice.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use legate_protocol::{JobId, Sent};
use parking_lot::Mutex;

const KEEP_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_WRITES: usize = 50_000;

/// What is remembered of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    /// SHA-256 of the job's record.
    pub digest: [u8; 32],
    /// The job's `sent_at`.
    pub sent_at: u64,
    /// How far the request got.
    pub sent: Sent,
}

/// The memory of one instance. It lasts as long as the process.
#[derive(Debug)]
pub struct Journal {
    instance: String,
    entries: Mutex<Entries>,
}

#[derive(Debug, Default)]
struct Entries {
    writes: HashMap<JobId, Write>,
    by_age: VecDeque<(Instant, JobId)>,
    floor: Option<u64>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { instance: format!("i-{}", JobId::random()), entries: Mutex::default() }
    }
}

impl Journal {
    /// Names this memory to the platform.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// The write with this id, if it may have been sent.
    pub fn find(&self, id: &JobId) -> Option<Write> {
        self.entries.lock().writes.get(id).copied().filter(|write| write.sent != Sent::No)
    }

    /// Whether a write with this `sent_at` could have been sent and since forgotten.
    pub fn may_have_forgotten(&self, sent_at: u64) -> bool {
        self.entries.lock().floor.is_some_and(|floor| sent_at <= floor)
    }

    /// Notes a write before its first byte leaves, and again once its fate is known.
    pub fn record(&self, id: &JobId, write: Write) {
        let mut entries = self.entries.lock();
        if entries.writes.insert(id.clone(), write).is_none() {
            entries.by_age.push_back((Instant::now(), id.clone()));
            entries.prune();
        }
    }
}

impl Entries {
    fn prune(&mut self) {
        while let Some((_, id)) = self
            .by_age
            .pop_front_if(|(since, _)| self.writes.len() > MAX_WRITES || since.elapsed() > KEEP_FOR)
        {
            self.floor = self.floor.max(self.writes.remove(&id).map(|write| write.sent_at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgetting_a_write_raises_the_floor_to_it() {
        let journal = Journal::default();
        let id = |number: u64| JobId::try_from(number.to_string()).unwrap();
        for number in 0..MAX_WRITES as u64 + 2 {
            journal.record(&id(number), Write { digest: [0; 32], sent_at: 100 + number, sent: Sent::Yes });
        }
        assert_eq!(
            (journal.find(&id(1)), journal.find(&id(2)).map(|write| write.sent_at)),
            (None, Some(102))
        );
        assert!(journal.may_have_forgotten(101) && !journal.may_have_forgotten(102));
    }
}
