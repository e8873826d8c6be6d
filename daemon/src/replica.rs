//! Which of the deployment's replicas this process is.

use std::time::Duration;

use anyhow::Context;
use legate_executor::Executor;
use legate_policy::Replicas;
use legate_state::{ReplicaShare, StateDir};
use serde::{Deserialize, Serialize};

/// This variable holds a number, or a name that ends in a number, such as the name of a StatefulSet's pod.
const VARIABLE: &str = "LEGATE_REPLICA";
const MAX_LISTED_NAMES: usize = 10;

/// This process's place among the replicas.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replica {
    #[serde(flatten)]
    pub(crate) share: ReplicaShare,
    /// The part of the replica's name before the number.
    name_prefix: String,
    /// Whether the state directory is persistent.
    pub state_lasts: bool,
}

impl Replica {
    /// Reads the replica's number from `LEGATE_REPLICA`.
    pub fn from_environment(replicas: Replicas) -> anyhow::Result<Self> {
        let name = std::env::var(VARIABLE).unwrap_or_default();
        let prefix = name.trim().trim_end_matches(|character: char| character.is_ascii_digit());
        let index = (!name.trim().is_empty()).then(|| name.trim()[prefix.len()..].parse()).transpose();
        let index = index.with_context(|| {
            format!("{VARIABLE} must end in this replica's number, such as 0 or legate-0")
        })?;
        Ok(Self {
            share: ReplicaShare { count: replicas.count, index },
            name_prefix: prefix.into(),
            state_lasts: replicas.state_lasts,
        })
    }

    /// Sets up this replica's share of the standing approvals' limits, before the first job. If the saved
    /// counts may be incomplete, the share is assumed to be spent.
    pub(crate) async fn claim_share(
        &self,
        replicas: Replicas,
        stopped_for: Duration,
        executor: &Executor,
        state: &StateDir,
    ) {
        let journal = &executor.services().journal;
        let unknown = self.share.unknown_window(state, journal.instance(), replicas, stopped_for);
        if unknown == Duration::MAX {
            tracing::info!(
                "the number of writes before this start is unknown, so each standing approval with a `limit` waits for one window"
            );
        }
        executor.assume_standing_limits_spent(unknown);
        // If either write fails, the next start reaches the same conclusion again.
        if let Err(error) = journal.commit().await.and_then(|()| self.share.save(state, journal.instance())) {
            tracing::error!("{error}");
        }
    }

    /// Names the other replicas, for a message. Returns `None` if there are no other replicas.
    pub fn others(&self) -> Option<String> {
        let count = self.share.count.get();
        let Some(own) = self.share.index else {
            return (count > 1).then(|| format!("the other {} of {count} replicas", count - 1));
        };
        let prefix = if self.name_prefix.is_empty() { "replica " } else { &self.name_prefix };
        let mut others = (0..count).filter(|&index| index != own);
        let mut names: Vec<_> =
            others.by_ref().take(MAX_LISTED_NAMES).map(|index| format!("{prefix}{index}")).collect();
        names.extend(others.next().map(|_| "and more".into()));
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Returns a warning if this replica's number is `count` or more. Such a replica has no share of any
    /// limit.
    pub fn attention(&self) -> Option<String> {
        let ReplicaShare { count, index } = self.share;
        index.filter(|&index| index >= count.get()).map(|index| {
            format!("replica {index} has no share of any standing limit; raise `count` under [replicas] from {count}")
        })
    }
}
