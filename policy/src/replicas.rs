//! `[replicas]` in `agent.toml`: how many agents serve under one id, and whether their state lasts.

use std::num::NonZeroU32;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Moment;

/// What a replica cannot find out for itself, and must not take from the platform.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replicas {
    /// How many run at once. Each gets a share of every standing approval's `limit`.
    pub count: NonZeroU32,
    /// Set it to false where the state directory is lost with its container.
    pub state_lasts: bool,
    /// A new state directory may have replaced an old one, so it starts with its share spent.
    assume_spent: bool,
    /// The same, but only from this time on, so that a first install can write at once.
    assume_spent_after: Option<Moment>,
}

impl Replicas {
    /// Whether other replicas may have run with this one's share.
    pub fn assumes_spent(&self) -> bool {
        self.assume_spent || self.assume_spent_after.is_some_and(|after| after.0 <= Timestamp::now())
    }
}

impl Default for Replicas {
    fn default() -> Self {
        Self { count: NonZeroU32::MIN, state_lasts: true, assume_spent: false, assume_spent_after: None }
    }
}
