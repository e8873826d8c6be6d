//! Charging jobs to rate limits: once for each job, and only if it sends something (LEGATE-SEC-005).

use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_policy::{Connection, Rate, Standing};
use legate_protocol::Code;
use legate_state::{Counters, Journal, Share, StateError, UseId};

use crate::refusal::Refusal;

/// The name under which the journal notes that the counts from before then are unknown.
const COUNTS_UNKNOWN: &str = "(counts unknown)";
/// No limit has a longer window.
const LONGEST_WINDOW: Duration = Duration::from_hours(366 * 24);
/// A count over a shorter window is not worth saving, since a restart takes a part of that window anyway.
const SHORTEST_SAVED_WINDOW: Duration = Duration::from_mins(10);

pub(crate) struct Limits {
    counters: Counters,
    journal: Arc<Journal>,
    share: Share,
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

impl Limits {
    pub(crate) fn new(journal: Arc<Journal>, share: Share) -> Result<Self, StateError> {
        Ok(Self { counters: Counters::resume(journal.uses()?), journal, share })
    }

    /// Takes each standing approval's share to be spent, for one of its windows from now.
    pub(crate) fn assume_spent(&self) {
        self.counters.take(COUNTS_UNKNOWN.into(), u32::MAX, LONGEST_WINDOW, Instant::now()).ok();
        self.journal.record_uses(COUNTS_UNKNOWN, 1, LONGEST_WINDOW);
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
        let known_for = self.counters.last(COUNTS_UNKNOWN).map(|since| since.elapsed());
        if let Some(wait) = known_for.and_then(|known_for| rate.window.0.checked_sub(known_for)) {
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
