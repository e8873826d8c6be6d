//! A replica's share of each standing approval's limit (LEGATE-SEC-005).
//!
//! Replicas cannot ask each other how much they have used, and the platform cannot be trusted to tell them.
//! So each replica keeps to a fixed share, and the shares add up to the limit.

use std::io::{self, ErrorKind};
use std::num::NonZeroU32;
use std::time::Duration;

use legate_policy::Replicas;
use serde::{Deserialize, Serialize};

use crate::{StateDir, StateError, versioned};

const FILE: &str = "share.json";
const FORMAT_VERSION: u32 = 1;

/// This replica's position among the replicas, which determines its share of each limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaShare {
    /// How many replicas there are.
    pub count: NonZeroU32,
    /// This replica's index, starting at 0, if the replicas are numbered.
    pub index: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct ShareFile {
    version: u32,
    /// The instance whose journal has counted uses under this share.
    instance: String,
    share: ReplicaShare,
}

impl ReplicaShare {
    /// The share of an agent that runs alone.
    pub const WHOLE: Self = Self { count: NonZeroU32::MIN, index: None };

    /// This replica's part of `limit`. The remainder goes to the replicas with the lowest indexes. For
    /// example, three replicas split a limit of 10 into 4, 3 and 3.
    pub fn of(self, limit: u32) -> u32 {
        self.of_bytes(limit.into()) as u32
    }

    /// Like [`Self::of`], for a `bytes_limit`.
    pub fn of_bytes(self, limit: u64) -> u64 {
        let count = u64::from(self.count.get());
        match self.index.map(u64::from) {
            Some(index) if index >= count => 0,
            Some(index) => limit / count + u64::from(index < limit % count),
            None => limit / count,
        }
    }

    /// Returns the longest limit window in which this share may have been used without the journal `instance`
    /// knowing. That happens if a replica's state was lost, or if the other replicas had larger shares.
    pub fn unknown_window(
        self,
        state: &StateDir,
        instance: &str,
        replicas: Replicas,
        stopped_for: Duration,
    ) -> Duration {
        let all_if = |is_unknown| if is_unknown { Duration::MAX } else { Duration::ZERO };
        match read(state) {
            Ok(saved) if saved.instance != instance || self.may_exceed(saved.share) => Duration::MAX,
            // While this replica was stopped, `count` may have been lowered and raised again. The other
            // replicas then waited one window before they used this share. So only a window shorter than
            // `stopped_for` can be affected.
            Ok(_) if replicas.assumes_spent() && self.index.is_some_and(|index| index > 0) => stopped_for,
            Ok(_) => Duration::ZERO,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                all_if(replicas.assumes_spent() || !replicas.state_lasts)
            }
            Err(_) => Duration::MAX,
        }
    }

    /// Records that `instance` counts uses under this share from now on.
    pub fn save(self, state: &StateDir, instance: &str) -> Result<(), StateError> {
        if read(state).is_ok_and(|saved| saved.instance == instance && saved.share == self) {
            return Ok(());
        }
        let path = state.path().join(FILE);
        let file = ShareFile { version: FORMAT_VERSION, instance: instance.into(), share: self };
        versioned::save(&path, &file).map_err(StateError::at(&path))
    }

    fn may_exceed(self, earlier: Self) -> bool {
        let had_none = earlier.index.is_some_and(|index| index >= earlier.count.get());
        let had_all = earlier.count == NonZeroU32::MIN && !had_none;
        let has_only_shrunk = self.index == earlier.index && self.count > earlier.count && !had_none;
        !(self == earlier || had_all || has_only_shrunk)
    }
}

fn read(state: &StateDir) -> io::Result<ShareFile> {
    versioned::read(&state.path().join(FILE), FORMAT_VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_limit_and_any_that_grows_is_noticed() {
        let shares = |count| (0..6).map(move |index| ReplicaShare { count, index: Some(index) });
        let counts = || (1..=5).filter_map(NonZeroU32::new);
        for (count, limit) in counts().flat_map(|count| (1..=12).map(move |limit| (count, limit))) {
            assert_eq!(shares(count).map(|share| share.of(limit)).sum::<u32>(), limit);
            assert!(ReplicaShare { count, index: None }.of(limit) * count.get() <= limit);
            for (earlier, later) in
                shares(count).flat_map(|old| counts().flat_map(shares).map(move |new| (old, new)))
            {
                assert!(
                    later.of(limit) <= earlier.of(limit) || later.may_exceed(earlier),
                    "{earlier:?} {later:?}"
                );
            }
        }
    }
}
