//! Charges jobs to rate limits. Each job is charged once, and is refunded if it sends nothing (LEGATE-SEC-005).

use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_policy::{Connection, Rate, StandingApproval};
use legate_protocol::Code;
use legate_state::{Counters, Journal, ReplicaShare, StateError, UseId};
use parking_lot::Mutex;

use crate::refusal::Refusal;

/// The prefix of a marker in the journal. For example, `(counts unknown) 3600` says that the earlier counts are
/// unknown for every limit whose window is at most 3600 seconds.
const COUNTS_UNKNOWN: &str = "(counts unknown) ";
/// No limit has a longer window.
const MAX_WINDOW: Duration = Duration::from_hours(366 * 24);
/// A count over a shorter window is not worth saving, because a restart uses up much of such a window anyway.
const MIN_SAVED_WINDOW: Duration = Duration::from_mins(10);

pub(crate) struct RateLimits {
    counters: Counters,
    journal: Arc<Journal>,
    share: ReplicaShare,
    /// Each entry is a window length and a time. For windows up to that length, counts are known only since that
    /// time.
    known_since: Mutex<Vec<(Duration, Instant)>>,
}

/// What one job has been charged. A job that goes through the gates again keeps its charges, and is not charged
/// twice.
#[derive(Default)]
pub(crate) struct Charges(Vec<Charge>);

struct Charge {
    counter: String,
    calls: usize,
    at: Instant,
    is_standing: bool,
    saved: Option<UseId>,
}

impl RateLimits {
    pub(crate) fn new(journal: Arc<Journal>, share: ReplicaShare) -> Result<Self, StateError> {
        let uses = journal.uses()?;
        let known_since = uses.iter().filter_map(|(name, age)| {
            let max_window = Duration::from_secs(name.strip_prefix(COUNTS_UNKNOWN)?.parse().ok()?);
            Some((max_window, Instant::now().checked_sub(*age).unwrap_or_else(Instant::now)))
        });
        let known_since = Mutex::new(known_since.collect());
        Ok(Self { counters: Counters::resume(uses), journal, share, known_since })
    }

    /// Treats this replica's share of each standing limit as used up, for one window from now. A limit whose window
    /// is longer than `max_window` is not affected.
    pub(crate) fn assume_spent(&self, max_window: Duration) {
        let max_window = max_window.min(MAX_WINDOW);
        if !max_window.is_zero() {
            self.known_since.lock().push((max_window, Instant::now()));
            self.journal.record_uses(&format!("{COUNTS_UNKNOWN}{}", max_window.as_secs()), 1, max_window);
        }
    }

    /// Returns how much longer this replica cannot know what was spent in the last `window`.
    pub(crate) fn unknown_for(&self, window: Duration) -> Option<Duration> {
        let wait = |&(max_window, since): &(Duration, Instant)| {
            window.checked_sub(since.elapsed()).filter(|_| window <= max_window)
        };
        self.known_since.lock().iter().filter_map(wait).max()
    }

    /// Charges a job to the connection's own `limit`.
    pub(crate) fn charge_connection(
        &self,
        connection: &Connection,
        charges: &mut Charges,
    ) -> Result<(), Refusal> {
        let Some(rate) = connection.limit else { return Ok(()) };
        self.charge(connection.name.clone(), 1, rate, charges).map_err(|wait| {
            let detail = format!("`{}` has reached its `limit` of {rate}", connection.name);
            Refusal::new(Code::Busy, "limit", detail).retry_after(wait)
        })
    }

    /// Charges `calls` to the limit named `counter`. The error is how long to wait until the limit allows them.
    pub(crate) fn charge(
        &self,
        counter: String,
        calls: usize,
        rate: Rate,
        charges: &mut Charges,
    ) -> Result<(), Duration> {
        self.take(counter, calls, rate, false, charges)
    }

    /// Charges `writes` to all of `approvals`, or to none of them. The charge comes before the write is sent, because
    /// concurrent writes could otherwise exceed a limit together.
    pub(crate) fn charge_standing(
        &self,
        connection: &str,
        approvals: &[&StandingApproval],
        writes: usize,
        charges: &mut Charges,
    ) -> Result<(), Refusal> {
        let mut limited = approvals.iter().filter_map(|standing| Some((standing, standing.limit()?)));
        let charged = limited.try_for_each(|(standing, rate)| {
            let counter = format!("{connection} {}", standing.identity());
            self.take_share(counter, writes, rate, charges).map_err(|(why, wait)| {
                let detail =
                    format!("a standing approval in `{connection}` has a `limit` of {rate}, and {why}");
                Refusal::new(Code::ConfirmDenied, "limit", detail).retry_after(wait)
            })
        });
        charged.inspect_err(|_| self.refund_standing(charges))
    }

    /// Refunds the charges to standing approvals, for a write that was not sent or that no standing approval covers.
    pub(crate) fn refund_standing(&self, charges: &mut Charges) {
        charges.0.extract_if(.., |charge| charge.is_standing).for_each(|charge| self.give_back(charge));
    }

    /// Refunds every charge, for a job that sent nothing at all.
    pub(crate) fn refund(&self, charges: Charges) {
        charges.0.into_iter().for_each(|charge| self.give_back(charge));
    }

    fn take_share(
        &self,
        counter: String,
        writes: usize,
        rate: Rate,
        charges: &mut Charges,
    ) -> Result<(), (String, Duration)> {
        if let Some(wait) = self.unknown_for(rate.window.0) {
            let why = format!(
                "this replica cannot know what was spent before it started, so it waits {} s more",
                wait.as_secs()
            );
            return Err((why, wait));
        }
        let share = self.share.of(rate.calls);
        self.take(counter, writes, Rate { calls: share, ..rate }, true, charges).map_err(|wait| {
            let why = match share == rate.calls {
                true => "that limit is used up".into(),
                false => format!("this replica has used its share of {share}"),
            };
            (why, wait)
        })
    }

    fn take(
        &self,
        counter: String,
        calls: usize,
        rate: Rate,
        is_standing: bool,
        charges: &mut Charges,
    ) -> Result<(), Duration> {
        if charges.0.iter().any(|charge| charge.counter == counter) {
            return Ok(());
        }
        let (at, window) = (Instant::now(), rate.window.0);
        self.counters.take_several(calls, counter.clone(), rate.calls, window, at)?;
        let is_saved = is_standing || window >= MIN_SAVED_WINDOW;
        let saved = is_saved.then(|| self.journal.record_uses(&counter, calls, window));
        charges.0.push(Charge { counter, calls, at, is_standing, saved });
        Ok(())
    }

    fn give_back(&self, Charge { counter, calls, at, saved, .. }: Charge) {
        self.counters.give_back(&counter, calls, at);
        saved.into_iter().for_each(|id| self.journal.cancel_uses(&counter, calls, id));
    }
}
