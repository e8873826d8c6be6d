//! Decides which files have changed, and which of them are still being written.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_policy::{ConfigDir, Policy, Unsettled};
use parking_lot::Mutex;

use super::scan::{Scanner, Snapshot, Stamp};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a file must stay unchanged after it is written in place, created or removed.
const SETTLE_TIME: Duration = Duration::from_millis(750);
/// A file that is replaced again and again is complete each time, so it is read after this long at the
/// latest.
const MAX_SWAP_WAIT: Duration = Duration::from_secs(1);

/// A file that is still being written in place after this long counts as broken. Otherwise constant writing
/// could delay the withdrawal of a permission.
const OVERDUE_AFTER: Duration = Duration::from_millis(1400);

pub(crate) struct Watch {
    pub(super) directory: ConfigDir,
    scanner: Arc<Mutex<Scanner>>,
    last: Snapshot,
    /// For each changed file: when its changes began, and when it may be read.
    pending: HashMap<PathBuf, (Instant, Instant)>,
    /// The changed files that are ready. The reloader clears this once it has read them.
    pub(super) ready: BTreeSet<PathBuf>,
}

impl Watch {
    /// Starts watching. Call this before the files are first read, so that no change is missed.
    pub(crate) fn start(directory: &ConfigDir, state_dir: &Path) -> Self {
        let mut scanner = Scanner::new(directory, state_dir);
        let (last, (pending, ready)) = (scanner.scan(), Default::default());
        Self { directory: directory.clone(), scanner: Arc::new(scanner.into()), last, pending, ready }
    }

    /// Takes a snapshot with `scan`, on another thread.
    pub(super) async fn snapshot(&self, scan: fn(&mut Scanner) -> Snapshot) -> Option<Snapshot> {
        let scanner = self.scanner.clone();
        tokio::task::spawn_blocking(move || scan(&mut scanner.lock())).await.ok()
    }

    /// Makes every changed file ready at once, and measures later changes from `current`.
    pub(super) fn reset(&mut self, current: Snapshot) {
        self.ready.extend(self.last.differences(&current).cloned());
        self.ready.extend(self.pending.drain().map(|(file, _)| file));
        self.last = current;
    }

    /// Schedules another read of a file that could not be read.
    pub(super) fn retry(&mut self, file: PathBuf, now: Instant) {
        self.pending.entry(file).or_insert((now, now + SETTLE_TIME));
    }

    /// Schedules another read of each loaded file that the last snapshot lacks. Such a file could be deleted
    /// before the next snapshot, and the watcher would never notice.
    pub(super) fn recheck_unseen(&mut self, loaded: &Policy, now: Instant) {
        let connections = loaded.connection_states().map(|(name, _)| self.directory.connection_file(name));
        let rules = (loaded.allowlist().rule_counts().0 > 0 || loaded.devices().iter().next().is_some())
            .then(|| self.directory.allowlist_file());
        let hooks = loaded.hooks().map(|hook| self.directory.hook_file(&hook.name));
        let unseen = Vec::from_iter(
            connections.chain(rules).chain(hooks).filter(|file| self.last.get(file).is_none()),
        );
        unseen.into_iter().for_each(|file| self.retry(file, now));
    }

    /// Returns `Some` if a reload is due, because a changed file is ready or overdue. The value lists the
    /// files that are not ready.
    pub(super) fn observe(&mut self, current: Snapshot, now: Instant) -> Option<Unsettled> {
        let (before, after) = (&self.last, &current);
        for file in before.differences(after) {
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
        self.ready.extend(self.pending.extract_if(|_, (_, ready)| *ready <= now).map(|(file, _)| file));
        let mut unsettled = Unsettled::default();
        for (file, (began, _)) in &self.pending {
            if now >= *began + OVERDUE_AFTER { &mut unsettled.overdue } else { &mut unsettled.recent }
                .insert(file.clone());
        }
        (!self.ready.is_empty() || !unsettled.overdue.is_empty()).then_some(unsettled)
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
        let snapshot =
            |time| Snapshot { polled: files(time).into_iter().map(stamp).collect(), ..Snapshot::default() };
        let folder = tempfile::tempdir().unwrap();
        let mut watch =
            Watch { last: snapshot(0), ..Watch::start(&ConfigDir::new(folder.path()), folder.path()) };
        let start = Instant::now();
        let due = |time| {
            watch.ready.clear();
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
    fn no_stream_of_changes_holds_a_reload_off() {
        assert_eq!(reloads(|time| vec![("a", time, 5)]), [(1200, 0), (2400, 0)]);
        assert_eq!(reloads(|time| vec![("a", 1, time), ("b", time.min(1), 5)])[..2], [(400, 1), (1600, 0)]);
    }
}
