//! Detects which files have changed, and which of them are still being written.
//!
//! The watcher polls and follows symlinks. Unlike kernel notifications, polling sees a ConfigMap's symlink
//! swap and changes on a network mount.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use legate_policy::{ConfigDir, Policy, Unsettled};
use legate_state::{KillSwitchFile, Pins};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a file must stay unchanged after it is written in place, created or removed.
const SETTLE_TIME: Duration = Duration::from_millis(750);
/// A file that is replaced again and again is complete each time, so it is read after this long at the
/// latest.
const MAX_SWAP_WAIT: Duration = Duration::from_secs(1);

/// A file that is still being written in place after this long counts as broken. Otherwise constant writing
/// could delay the withdrawal of a permission.
const OVERDUE_AFTER: Duration = Duration::from_millis(1400);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    /// The device, the inode and the creation time. A new file often reuses the inode of a file that was just
    /// deleted.
    identity: (u64, u64, Option<SystemTime>),
    length: u64,
    written: (i64, i64),
    /// The ctime, which also changes when the mode or the owner changes.
    touched: (i64, i64),
}

/// The metadata of the watched files at one moment. A missing file has no entry.
pub(super) struct Snapshot(HashMap<PathBuf, Stamp>);

impl Snapshot {
    pub(super) fn take(directory: &ConfigDir, state_dir: &Path) -> Self {
        let files = (directory.connection_files().unwrap_or_default().into_iter())
            .chain(directory.hook_files().unwrap_or_default())
            .chain([directory.allowlist_file(), directory.agent_file(), Pins::file_in(state_dir)])
            .chain(KillSwitchFile::files_in(state_dir));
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
    /// Starts watching. Call this before the files are first read, so that no change is missed.
    pub(crate) fn start(directory: &ConfigDir, state_dir: &Path) -> Self {
        Self {
            directory: directory.clone(),
            last: Snapshot::take(directory, state_dir),
            pending: HashMap::new(),
        }
    }

    /// Measures later changes from `current`. Call this just before every file is read.
    pub(super) fn reset(&mut self, current: Snapshot) {
        self.last = current;
        self.pending.clear();
    }

    /// Schedules another read of each loaded file that the last snapshot lacks. Such a file could be deleted
    /// before the next snapshot, and the watcher would never notice.
    pub(super) fn recheck_unseen(&mut self, loaded: &Policy, now: Instant) {
        let connections = loaded.connection_states().map(|(name, _)| self.directory.connection_file(name));
        let rules = (loaded.allowlist().rule_counts().0 > 0 || loaded.devices().iter().next().is_some())
            .then(|| self.directory.allowlist_file());
        let hooks = loaded.hooks().map(|hook| self.directory.hook_file(&hook.name));
        for file in connections.chain(rules).chain(hooks).filter(|file| !self.last.0.contains_key(file)) {
            self.pending.entry(file).or_insert((now, now + SETTLE_TIME));
        }
    }

    /// Returns `Some` if a reload is due, because a changed file is ready or overdue. The value lists the
    /// files that are not ready.
    pub(super) fn observe(&mut self, current: Snapshot, now: Instant) -> Option<Unsettled> {
        let (before, after) = (&self.last.0, &current.0);
        for file in before.keys().chain(after.keys()).filter(|file| before.get(*file) != after.get(*file)) {
            let content =
                |stamp: Option<&Stamp>| stamp.map(|stamp| (stamp.identity, stamp.length, stamp.written));
            if content(before.get(file)) == content(after.get(file)) && self.pending.contains_key(file) {
                continue;
            }
            let began = self.pending.get(file).map_or(now, |(began, _)| *began);
            let was_swapped =
                before.get(file).zip(after.get(file)).is_some_and(|(old, new)| old.identity != new.identity);
            // Some editors move the old file away and then write a new file, so even a replaced file waits
            // one more poll.
            let ready = if was_swapped {
                (now + POLL_INTERVAL / 2).min(began + MAX_SWAP_WAIT)
            } else {
                now + SETTLE_TIME
            };
            self.pending.insert(file.clone(), (began, ready));
        }
        self.last = current;
        let any_ready = self.pending.extract_if(|_, (_, ready)| *ready <= now).count() > 0;
        let mut unsettled = Unsettled::default();
        for (file, (began, _)) in &self.pending {
            if now >= *began + OVERDUE_AFTER { &mut unsettled.overdue } else { &mut unsettled.recent }
                .push(file.clone());
        }
        (any_ready || !unsettled.overdue.is_empty()).then_some(unsettled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the times at which a reload is due. `files` gives each file's inode and length at a given
    /// time.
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
