//! `[replicas]` in `agent.toml`: how many agents run under one id, and whether their state is persistent.

use std::num::NonZeroU32;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Moment;

/// How many replicas of this agent run, and whether their state directories are persistent. A replica cannot
/// find these facts out by itself, and does not trust the control plane for them.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replicas {
    /// How many replicas run at the same time. Each standing approval's `limit` and each `bytes_limit` is
    /// divided into this many shares. Give each replica its own number, starting from 0, in the environment
    /// variable `LEGATE_REPLICA`.
    pub count: NonZeroU32,
    /// Whether the state directory is persistent. Set it to `false` if the directory is lost with its
    /// container. With `false`, a replica that has a new state directory assumes that its share of each
    /// standing approval's `limit` and each `bytes_limit` is used up, because the record of earlier use may
    /// have been lost. The replica gets its share after one window (one day for `"10/1d"`).
    pub state_lasts: bool,
    /// Set this to `true` when you add a replica. The existing replicas may already have used the share that
    /// now goes to the new replica. With `true`, a replica with a new state directory waits one window (one
    /// day for `"10/1d"`) before it uses its share. A replica also waits if it was stopped for longer than
    /// the window, unless it is replica 0.
    assume_spent: bool,
    /// Has the effect of `assume_spent = true`, but only from this date or time on. Set this key when you
    /// first install the agent. Choose a time that leaves long enough for all your initial replicas to start.
    /// Those replicas then get their shares at once. A replica that you add after that time waits one window
    /// for its share. By default no time is set.
    assume_spent_after: Option<Moment>,
}

impl Replicas {
    /// Returns whether other replicas may already have used this replica's share of the limits.
    pub fn assumes_spent(&self) -> bool {
        self.assume_spent || self.assume_spent_after.is_some_and(|after| after.0 <= Timestamp::now())
    }
}

impl Default for Replicas {
    fn default() -> Self {
        Self { count: NonZeroU32::MIN, state_lasts: true, assume_spent: false, assume_spent_after: None }
    }
}
