//! Statistics over the whole audit log. The log is read once and then followed, so a long log does not slow
//! any page.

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

use crate::replay::{Call, Entry};

pub(super) const SLOT_SECONDS: i64 = 30 * 60;
pub(super) const SLOTS: i64 = 48;
const MAX_RULES: usize = 250_000;
const MAX_REFUSALS: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The codes that mean that a gate refused a job. Every other code is a failure.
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
pub(super) enum OutcomeKind {
    Answered,
    Refused,
    Failed,
}

impl OutcomeKind {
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
pub(super) struct AuditStats {
    /// Whether the log has been read to its end at least once.
    pub(super) is_complete: bool,
    pub(super) problem: Option<String>,
    /// The hits, by the name of the rule or device that decided.
    pub(super) hits: HashMap<String, Hits>,
    /// The job counts. The key is the Unix time divided by [`SLOT_SECONDS`], and the array is indexed by
    /// [`OutcomeKind`].
    pub(super) slots: BTreeMap<i64, [u64; 3]>,
    /// The calls that the allowlist refused, oldest first.
    pub(super) refusals: VecDeque<(Call, Hits)>,
    /// The time of the newest refusal that no longer fits in `refusals`.
    pub(super) last_dropped_refusal: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Line<'a> {
    event: &'a str,
    time: Timestamp,
    #[serde(borrow)]
    rule: Option<Cow<'a, str>>,
    outcome: Option<&'a str>,
    /// In a `summary` or `gap` line, this counts the jobs that have no line of their own, by outcome.
    #[serde(default, borrow, rename = "jobs")]
    outcomes: BTreeMap<&'a str, u64>,
}

impl AuditStats {
    fn count(&mut self, bytes: &[u8]) {
        let Ok(Line { event, time, rule, outcome, outcomes }) = serde_json::from_slice(bytes) else { return };
        let own = outcome.filter(|_| event == "job").map(|outcome| (outcome, 1));
        for (outcome, jobs) in own.into_iter().chain(outcomes) {
            let count = &mut self.slots.entry(time.as_second() / SLOT_SECONDS).or_default()
                [OutcomeKind::of(outcome) as usize];
            *count = count.saturating_add(jobs);
        }
        // Twice as many slots are kept as are shown, so that lines from a clock that was once ahead do not
        // evict today's slots.
        if self.slots.len() > 2 * SLOTS as usize {
            self.slots.pop_first();
        }
        if let Some(rule) = rule
            .filter(|rule| own.is_some() && (self.hits.len() < MAX_RULES || self.hits.contains_key(&**rule)))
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
            if self.refusals.len() > MAX_REFUSALS {
                self.last_dropped_refusal = self.refusals.pop_front().map(|(_, hits)| hits.last);
            }
        }
    }
}

pub(super) struct StatsFollower {
    follower: Mutex<AuditFollower>,
    stats: Mutex<AuditStats>,
}

impl StatsFollower {
    pub(super) fn follow(state_dir: &Path) -> io::Result<Arc<Self>> {
        let shared =
            Arc::new(Self { follower: AuditFollower::at_start(state_dir).into(), stats: Mutex::default() });
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new().name("tally".into()).spawn(move || {
            while weak.upgrade().map(|shared| shared.read_new_lines(&mut shared.follower.lock())).is_some() {
                std::thread::sleep(POLL_INTERVAL);
            }
        })?;
        Ok(shared)
    }

    /// Returns the statistics. They are current, unless the first read of the log is still running.
    pub(super) fn stats(&self) -> MutexGuard<'_, AuditStats> {
        if let Some(mut follower) = self.follower.try_lock_for(Duration::from_millis(50)) {
            self.read_new_lines(&mut follower);
        }
        self.stats.lock()
    }

    fn read_new_lines(&self, follower: &mut AuditFollower) {
        let read = follower.read_new_lines(|line| {
            self.stats.lock().count(line);
            Ok(())
        });
        let mut stats = self.stats.lock();
        stats.is_complete = true;
        // There is no audit log before the agent's first start.
        stats.problem = read.err().filter(|error| error.kind() != io::ErrorKind::NotFound).map(|error| {
            format!(
                "the audit log cannot be read ({error}); run `legate admin` as root or as the agent's user"
            )
        });
    }
}
