//! Charging jobs to rate limits: once for each job, and only if it sends something (LEGATE-SEC-005).

use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_policy::{Connection, Rate, Standing};
use legate_protocol::Code;
use legate_state::{Counters, Journal, Share, StateError, UseId};
use parking_lot::Mutex;

use crate::refusal::Refusal;

/// The journal notes under this name, followed by a number of seconds, that the counts of windows up to that
/// long are unknown.
const COUNTS_UNKNOWN: &str = "(counts unknown) ";
/// No limit has a longer window.
const LONGEST_WINDOW: Duration = Duration::from_hours(366 * 24);
/// A count over a shorter window is not worth saving, since a restart takes a part of that window anyway.
const SHORTEST_SAVED_WINDOW: Duration = Duration::from_mins(10);

pub(crate) struct RateLimits {
    counters: Counters,
    journal: Arc<Journal>,
    share: Share,
    /// For windows up to each length, since when the counts are known.
    known_since: Mutex<Vec<(Duration, Instant)>>,
}

/// What one job has been charged. A job that is judged again keeps its charges, and is not charged twice.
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
    pub(crate) fn new(journal: Arc<Journal>, share: Share) -> Result<Self, StateError> {
        let uses = journal.uses()?;
        let known_since = uses.iter().filter_map(|(name, age)| {
            let longest = Duration::from_secs(name.strip_prefix(COUNTS_UNKNOWN)?.parse().ok()?);
            Some((longest, Instant::now().checked_sub(*age).unwrap_or_else(Instant::now)))
        });
        let known_since = Mutex::new(known_since.collect());
        Ok(Self { counters: Counters::resume(uses), journal, share, known_since })
    }

    /// Takes the share of each standing limit whose window is at most `longest` to be spent, for one window from now.
    pub(crate) fn assume_spent(&self, longest: Duration) {
        let longest = longest.min(LONGEST_WINDOW);
        if !longest.is_zero() {
            self.known_since.lock().push((longest, Instant::now()));
            self.journal.record_uses(&format!("{COUNTS_UNKNOWN}{}", longest.as_secs()), 1, longest);
        }
    }

    /// The connection's own `limit`.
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

    /// Any limit on calls. The error is how long it will take until there is room.
    pub(crate) fn charge(
        &self,
        counter: String,
        calls: usize,
        rate: Rate,
        charges: &mut Charges,
    ) -> Result<(), Duration> {
        self.take(counter, calls, rate, false, charges)
    }

    /// Charges a write to all of `approvals`, or to none. It is charged before it is sent, or concurrent
    /// writes could pass a limit together.
    pub(crate) fn charge_standing(
        &self,
        connection: &str,
        approvals: &[&Standing],
        charges: &mut Charges,
    ) -> Result<(), Refusal> {
        let mut limited = approvals.iter().filter_map(|standing| Some((standing, standing.limit()?)));
        let charged = limited.try_for_each(|(standing, rate)| {
            let counter = format!("{connection} {}", standing.identity());
            self.take_share(counter, rate, charges).map_err(|(why, wait)| {
                let detail =
                    format!("a standing approval in `{connection}` has a `limit` of {rate}, and {why}");
                Refusal::new(Code::ConfirmDenied, "limit", detail).retry_after(wait)
            })
        });
        charged.inspect_err(|_| self.refund_standing(charges))
    }

    /// For a write that was not sent, or not under a standing approval.
    pub(crate) fn refund_standing(&self, charges: &mut Charges) {
        charges.0.extract_if(.., |charge| charge.is_standing).for_each(|charge| self.give_back(charge));
    }

    /// For a job that sent nothing at all.
    pub(crate) fn refund(&self, charges: Charges) {
        charges.0.into_iter().for_each(|charge| self.give_back(charge));
    }

    fn take_share(
        &self,
        counter: String,
        rate: Rate,
        charges: &mut Charges,
    ) -> Result<(), (String, Duration)> {
        let wait = |&(longest, since): &(Duration, Instant)| {
            rate.window.0.checked_sub(since.elapsed()).filter(|_| rate.window.0 <= longest)
        };
        if let Some(wait) = self.known_since.lock().iter().filter_map(wait).max() {
            let why = format!(
                "this replica cannot know what was spent before it started, so it waits {} s more",
                wait.as_secs()
            );
            return Err((why, wait));
        }
        let share = self.share.of(rate.calls);
        self.take(counter, 1, Rate { calls: share, ..rate }, true, charges).map_err(|wait| {
            let why = match share == rate.calls {
                true => "has reached it".into(),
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
        let is_saved = is_standing || window >= SHORTEST_SAVED_WINDOW;
        let saved = is_saved.then(|| self.journal.record_uses(&counter, calls, window));
        charges.0.push(Charge { counter, calls, at, is_standing, saved });
        Ok(())
    }

    fn give_back(&self, Charge { counter, calls, at, saved, .. }: Charge) {
        self.counters.give_back(&counter, calls, at);
        saved.into_iter().for_each(|id| self.journal.cancel_uses(&counter, calls, id));
    }
}
