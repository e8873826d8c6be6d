//! Notices that files have changed, and which of them are still being written.
//!
//! It polls, following links: that sees a ConfigMap's link swap and a network mount alike, which
//! kernel notifications do not.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use legate_policy::{ConfigDir, Policy, Unsettled};
use legate_state::{Pause, Pins};

pub(super) const POLL_EVERY: Duration = Duration::from_millis(200);
/// How long a file that is written in place, made or removed must stay as it is.
const SETTLE: Duration = Duration::from_millis(750);
/// A file that is swapped again and again is whole each time, so it is read by then at the latest.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A file that is still being written in place by then counts as broken, so that it cannot put a withdrawal off.
const OVERDUE: Duration = Duration::from_millis(1400);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    /// With the time of its making, since a new file often gets the inode that an old one has just left.
    identity: (u64, u64, Option<SystemTime>),
    length: u64,
    written: (i64, i64),
    /// Also moves with a change of mode or owner.
    touched: (i64, i64),
}

/// How the files stand. One that is missing has no entry.
pub(super) struct Snapshot(HashMap<PathBuf, Stamp>);

impl Snapshot {
    pub(super) fn take(directory: &ConfigDir, state_dir: &Path) -> Self {
        let files = (directory.connection_files().unwrap_or_default().into_iter())
            .chain([directory.allowlist_file(), directory.agent_file(), Pins::file_in(state_dir)])
            .chain(Pause::files_in(state_dir));
        let stamp = |file: PathBuf| {
            let found = std::fs::metadata(&file).ok()?;
            Some((
                file,
                Stamp {
                    identity: (found.dev(), found.ino(), found.created().ok()),
                    length: found.len(),
                    written: (found.mtime(), found.mtime_nsec()),
                    touched: (found.ctime(), found.ctime_nsec()),
                },
            ))
        };
        Self(files.filter_map(stamp).collect())
    }
}

pub(crate) struct Watch {
    pub(super) directory: ConfigDir,
    last: Snapshot,
    /// For each changed file: when its changes began, and when it may be read.
    pending: HashMap<PathBuf, (Instant, Instant)>,
}

impl Watch {
    /// Starts before the files are first read, so that no change falls in between.
    pub(crate) fn start(directory: &ConfigDir, state_dir: &Path) -> Self {
        Self {
            directory: directory.clone(),
            last: Snapshot::take(directory, state_dir),
            pending: HashMap::new(),
        }
    }

    /// Every file is about to be read, so later changes are measured from `now_stands`.
    pub(super) fn reset(&mut self, now_stands: Snapshot) {
        self.last = now_stands;
        self.pending.clear();
    }

    /// A file that came after the last snapshot may be gone before the next, so it is read once more.
    pub(super) fn recheck_unseen(&mut self, loaded: &Policy, now: Instant) {
        let connections = loaded.grants().map(|(name, _)| self.directory.connection_file(name));
        let rules = (loaded.allowlist().rule_counts().0 > 0 || loaded.devices().iter().next().is_some())
            .then(|| self.directory.allowlist_file());
        for file in connections.chain(rules).filter(|file| !self.last.0.contains_key(file)) {
            self.pending.entry(file).or_insert((now, now + SETTLE));
        }
    }

    /// If a changed file is ready to be read or is overdue, returns the ones that are not.
    pub(super) fn observe(&mut self, now_stands: Snapshot, now: Instant) -> Option<Unsettled> {
        let (before, after) = (&self.last.0, &now_stands.0);
        for file in before.keys().chain(after.keys()).filter(|file| before.get(*file) != after.get(*file)) {
            let content =
                |stamp: Option<&Stamp>| stamp.map(|stamp| (stamp.identity, stamp.length, stamp.written));
            if content(before.get(file)) == content(after.get(file)) && self.pending.contains_key(file) {
                continue;
            }
            let began = self.pending.get(file).map_or(now, |(began, _)| *began);
            let was_swapped =
                before.get(file).zip(after.get(file)).is_some_and(|(old, new)| old.identity != new.identity);
            // Some editors move the old file away and write a new one, so even a swap gets one more look.
            let ready =
                if was_swapped { (now + POLL_EVERY / 2).min(began + LONGEST_WAIT) } else { now + SETTLE };
            self.pending.insert(file.clone(), (began, ready));
        }
        self.last = now_stands;
        let any_ready = self.pending.extract_if(|_, (_, ready)| *ready <= now).count() > 0;
        let mut unsettled = Unsettled::default();
        for (file, (began, _)) in &self.pending {
            if now >= *began + OVERDUE { &mut unsettled.overdue } else { &mut unsettled.recent }
                .push(file.clone());
        }
        (any_ready || !unsettled.overdue.is_empty()).then_some(unsettled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times at which a reload is due, where `files` gives each file's inode and length at a time.
    fn reloads(files: impl Fn(u64) -> Vec<(&'static str, u64, u64)>) -> Vec<(u64, usize)> {
        let stamp = |(name, inode, length): (&str, u64, u64)| {
            (name.into(), Stamp { identity: (0, inode, None), length, written: (0, 0), touched: (0, 0) })
        };
        let snapshot = |time| Snapshot(files(time).into_iter().map(stamp).collect());
        let (mut watch, start) = (
            Watch { directory: ConfigDir::new(""), last: snapshot(0), pending: HashMap::new() },
            Instant::now(),
        );
        let due = |time| {
            Some((time, watch.observe(snapshot(time), start + Duration::from_millis(time))?.recent.len()))
        };
        (200..=3000).step_by(200).filter_map(due).collect()
    }

    #[test]
    fn a_swap_is_read_at_once_and_a_slow_write_when_it_has_settled() {
        assert_eq!(reloads(|time| vec![("a", time.min(1), 5)]), [(400, 0)]);
        assert_eq!(reloads(|time| vec![("a", 1, time.min(600))]), [(1400, 0)]);
        assert_eq!(reloads(|time| if time == 0 { vec![("a", 1, 5)] } else { vec![] }), [(1000, 0)]);
    }

    #[test]
    fn a_file_that_is_swapped_twice_between_two_looks_is_a_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let (directory, file) = (ConfigDir::new(folder.path()), folder.path().join("pins.json"));
        let identity = || Snapshot::take(&directory, folder.path()).0[&file].identity;
        let swap = || legate_files::save(&file, b"", 0o600).unwrap();
        swap();
        let first = identity();
        // File times move in ticks of some milliseconds.
        while first.2.and_then(|made| made.elapsed().ok()).is_some_and(|age| age.as_millis() < 20) {}
        swap();
        swap();
        assert!(first.2.is_none() || identity() != first);
    }

    #[test]
    fn no_stream_of_changes_holds_a_reload_off() {
        assert_eq!(reloads(|time| vec![("a", time, 5)]), [(1200, 0), (2400, 0)]);
        assert_eq!(reloads(|time| vec![("a", 1, time), ("b", time.min(1), 5)])[..2], [(400, 1), (1600, 0)]);
    }
}
