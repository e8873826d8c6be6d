//! Which of the deployment's replicas this process is.

use std::time::Duration;

use anyhow::Context;
use legate_executor::Executor;
use legate_policy::Replicas;
use legate_state::{Share, StateDir};
use serde::{Deserialize, Serialize};

/// Holds a number, or a name that ends in one, as a StatefulSet's pod has.
const VARIABLE: &str = "LEGATE_REPLICA";
const MOST_NAMES: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Replica {
    #[serde(flatten)]
    pub(crate) share: Share,
    /// What its name has before the number.
    name_prefix: String,
    pub(crate) state_lasts: bool,
}

impl Replica {
    pub(crate) fn from_environment(replicas: Replicas) -> anyhow::Result<Self> {
        let name = std::env::var(VARIABLE).unwrap_or_default();
        let prefix = name.trim().trim_end_matches(|character: char| character.is_ascii_digit());
        let index = (!name.trim().is_empty()).then(|| name.trim()[prefix.len()..].parse()).transpose();
        let index = index.with_context(|| {
            format!("{VARIABLE} must end in this replica's number, such as 0 or legate-0")
        })?;
        Ok(Self {
            share: Share { count: replicas.count, index },
            name_prefix: prefix.into(),
            state_lasts: replicas.state_lasts,
        })
    }

    /// Before the first job: if this replica's counts may be incomplete, it takes its share to be spent.
    pub(crate) async fn take_share(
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
                "what was spent before this start is unknown, so each standing approval with a `limit` waits for one window"
            );
        }
        executor.assume_standing_limits_spent(unknown);
        // If either fails, the next start comes to the same conclusion again.
        if let Err(error) = journal.commit().await.and_then(|()| self.share.save(state, journal.instance())) {
            tracing::error!("{error}");
        }
    }

    /// The other replicas, in words, if there are any.
    pub(crate) fn others(&self) -> Option<String> {
        let count = self.share.count.get();
        let Some(own) = self.share.index else {
            return (count > 1).then(|| format!("the other {} of {count} replicas", count - 1));
        };
        let prefix = if self.name_prefix.is_empty() { "replica " } else { &self.name_prefix };
        let mut others = (0..count).filter(|&index| index != own);
        let mut names: Vec<_> =
            others.by_ref().take(MOST_NAMES).map(|index| format!("{prefix}{index}")).collect();
        names.extend(others.next().map(|_| "and more".into()));
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// A replica beyond `count` has no share, which its admin did not mean.
    pub(crate) fn attention(&self) -> Option<String> {
        let Share { count, index } = self.share;
        index.filter(|&index| index >= count.get()).map(|index| {
            format!("replica {index} has no share of any standing limit; raise `count` under [replicas] from {count}")
        })
    }
}
