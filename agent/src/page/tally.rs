//! Counts over the whole audit record. It is read once and then followed, so no page waits for its length.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use legate_protocol::Code;
use legate_state::AuditFollower;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::manage::replay::{Call, Entry};

pub(super) const SLOT_SECONDS: i64 = 30 * 60;
pub(super) const SLOTS: i64 = 48;
const MOST_RULES: usize = 250_000;
const MOST_REFUSALS: usize = 100;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The codes with which a gate says no. The others are faults.
const REFUSALS: [Code; 10] = [
    Code::InvalidRequest,
    Code::Unsupported,
    Code::NotApproved,
    Code::AmbiguousConnection,
    Code::OutsideConnection,
    Code::NetworkBlocked,
    Code::ConfirmDenied,
    Code::PinMismatch,
    Code::RedirectBlocked,
    Code::SizeExceeded,
];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ending {
    Answered,
    Refused,
    Failed,
}

impl Ending {
    pub(super) const ALL: [Self; 3] = [Self::Answered, Self::Refused, Self::Failed];

    pub(super) fn of(outcome: &str) -> Self {
        match outcome {
            "ok" => Self::Answered,
            _ if REFUSALS.iter().any(|code| code.as_str() == outcome) => Self::Refused,
            _ => Self::Failed,
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Hits {
    pub(super) count: u64,
    pub(super) last: Timestamp,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The record has been read to its end at least once.
    pub(super) is_complete: bool,
    pub(super) trouble: Option<String>,
    /// By the rule or the device that decided.
    pub(super) hits: HashMap<String, Hits>,
    /// By Unix time over [`SLOT_SECONDS`], and then by [`Ending`].
    pub(super) slots: BTreeMap<i64, [u64; 3]>,
    /// What the allowlist refused, oldest first.
    pub(super) refusals: VecDeque<(Call, Hits)>,
}

#[derive(Deserialize)]
struct Line<'a> {
    event: &'a str,
    time: Timestamp,
    #[serde(borrow)]
    rule: Option<Cow<'a, str>>,
    outcome: Option<&'a str>,
    /// Of a summary or a gap: the jobs that have no line, by outcome.
    #[serde(default, borrow, rename = "jobs")]
    outcomes: BTreeMap<&'a str, u64>,
}

impl Tally {
    fn count(&mut self, bytes: &[u8]) {
        let Ok(Line { event, time, rule, outcome, outcomes }) = serde_json::from_slice(bytes) else { return };
        let own = outcome.filter(|_| event == "job").map(|outcome| (outcome, 1));
        for (outcome, jobs) in own.into_iter().chain(outcomes) {
            let count = &mut self.slots.entry(time.as_second() / SLOT_SECONDS).or_default()
                [Ending::of(outcome) as usize];
            *count = count.saturating_add(jobs);
        }
        // Twice as many as are shown, so that a clock that was once ahead does not push today out.
        if self.slots.len() > 2 * SLOTS as usize {
            self.slots.pop_first();
        }
        if let Some(rule) = rule
            .filter(|rule| own.is_some() && (self.hits.len() < MOST_RULES || self.hits.contains_key(&**rule)))
        {
            let hits = self.hits.entry(rule.into_owned()).or_insert(Hits { count: 0, last: time });
            *hits = Hits { count: hits.count + 1, last: time };
        }
        if outcome == Some(Code::NetworkBlocked.as_str())
            && let Entry::Call(call) = Entry::read(bytes)
        {
            let earlier = self
                .refusals
                .iter()
                .rposition(|(other, _)| *other == call)
                .and_then(|at| self.refusals.remove(at));
            self.refusals
                .push_back((call, Hits { count: earlier.map_or(0, |(_, hits)| hits.count) + 1, last: time }));
            self.refusals.drain(..self.refusals.len().saturating_sub(MOST_REFUSALS));
        }
    }
}

pub(super) struct Record {
    follower: Mutex<AuditFollower>,
    tally: Mutex<Tally>,
}

impl Record {
    pub(super) fn follow(state_dir: &Path) -> io::Result<Arc<Self>> {
        let record =
            Arc::new(Self { follower: AuditFollower::at_start(state_dir).into(), tally: Mutex::default() });
        let followed = Arc::downgrade(&record);
        std::thread::Builder::new().name("tally".into()).spawn(move || {
            while followed.upgrade().map(|record| record.read_on(&mut record.follower.lock())).is_some() {
                std::thread::sleep(LOOK_EVERY);
            }
        })?;
        Ok(record)
    }

    /// Up to this moment, unless the first reading is still under way.
    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        if let Some(mut follower) = self.follower.try_lock_for(Duration::from_millis(50)) {
            self.read_on(&mut follower);
        }
        self.tally.lock()
    }

    fn read_on(&self, follower: &mut AuditFollower) {
        let read = follower.read_on(|line| {
            self.tally.lock().count(line);
            Ok(())
        });
        let mut tally = self.tally.lock();
        tally.is_complete = true;
        // There is no record before the agent's first start.
        tally.trouble = read.err().filter(|error| error.kind() != io::ErrorKind::NotFound).map(|error| {
            format!(
                "the audit record cannot be read ({error}); run `legate admin` as root or as the agent's user"
            )
        });
    }
}
