//! Takes snapshots of the metadata of the config files.
//!
//! The scanner polls and follows symlinks. Unlike kernel notifications, polling sees a ConfigMap's symlink swap and
//! changes on a network mount. Polling thousands of files is costly, though. So in a large local folder of connections,
//! plain files are polled only after inotify has reported a change, and at long intervals.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use legate_policy::ConfigDir;
use legate_state::{KillSwitchFile, Pins};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Up to this many connection files, every file is polled every time.
const MAX_POLLED_FILES: usize = 256;
const FULL_SCAN_INTERVAL: Duration = Duration::from_secs(60);
/// The magic numbers of ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs. On these, inotify reports every write.
const LOCAL_FILE_SYSTEMS: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    /// The device, the inode and the creation time. A new file often reuses the inode of a file that was just
    /// deleted.
    pub(super) identity: (u64, u64, Option<SystemTime>),
    pub(super) length: u64,
    pub(super) written: (i64, i64),
    /// The ctime, which also changes when the mode or the owner changes.
    pub(super) touched: (i64, i64),
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self {
            identity: (found.dev(), found.ino(), found.created().ok()),
            length: found.len(),
            written: (found.mtime(), found.mtime_nsec()),
            touched: (found.ctime(), found.ctime_nsec()),
        }
    }

    fn read(file: &Path) -> Option<Self> {
        file.metadata().ok().as_ref().map(Self::of)
    }
}

/// The metadata of the watched files at one moment. A missing file has no entry.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) polled: HashMap<PathBuf, Stamp>,
    /// The files that inotify covers. Snapshots share this map for as long as nothing has been reported.
    pub(super) notified: Arc<HashMap<PathBuf, Stamp>>,
}

impl Snapshot {
    pub(super) fn get(&self, file: &Path) -> Option<&Stamp> {
        self.polled.get(file).or_else(|| self.notified.get(file))
    }

    /// Returns the files that differ between the two snapshots. A file may come twice.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        let is_shared = Arc::ptr_eq(&self.notified, &other.notified);
        let notified = (!is_shared).then(|| self.notified.keys().chain(other.notified.keys()));
        let files = self.polled.keys().chain(other.polled.keys()).chain(notified.into_iter().flatten());
        files.filter(|file| self.get(file) != other.get(file))
    }
}

pub(super) struct Scanner {
    directory: ConfigDir,
    state_dir: PathBuf,
    /// The connection files that are polled, and the hook files, as they were last listed.
    connections: Vec<PathBuf>,
    hooks: Vec<PathBuf>,
    notified: Arc<HashMap<PathBuf, Stamp>>,
    notifier: Option<Notifier>,
}

impl Scanner {
    pub(super) fn new(directory: &ConfigDir, state_dir: &Path) -> Self {
        let (connections, hooks, notified, notifier) = Default::default();
        Self {
            directory: directory.clone(),
            state_dir: state_dir.into(),
            connections,
            hooks,
            notified,
            notifier,
        }
    }

    pub(super) fn scan(&mut self) -> Snapshot {
        let folder = self.directory.path().join("connections");
        if !self.notifier.as_ref().is_some_and(|notifier| notifier.is_quiet(&folder)) {
            self.list_connections(&folder);
        }
        // Without a free file descriptor a folder cannot be listed, but the files that are known can still be polled.
        match self.directory.hook_files() {
            Err(problem) if problem.is_temporary() => {}
            listed => self.hooks = listed.unwrap_or_default(),
        }
        let files = (self.connections.iter().chain(&self.hooks).cloned())
            .chain([
                self.directory.allowlist_file(),
                self.directory.agent_file(),
                Pins::file_in(&self.state_dir),
            ])
            .chain(KillSwitchFile::files_in(&self.state_dir));
        let polled = files.filter_map(|file| Stamp::read(&file).map(|stamp| (file, stamp))).collect();
        Snapshot { polled, notified: self.notified.clone() }
    }

    /// Like [`Self::scan`], but does not rely on inotify.
    pub(super) fn scan_all(&mut self) -> Snapshot {
        self.notifier = None;
        self.scan()
    }

    fn list_connections(&mut self, folder: &Path) {
        // The notifier starts before the folder is listed, so that no change falls between the two.
        let is_large = self.connections.len() + self.notified.len() > MAX_POLLED_FILES;
        self.notifier = is_large.then(|| Notifier::start(folder)).flatten();
        let was_notified = std::mem::take(&mut self.notified);
        match self.directory.connection_files() {
            Err(problem) if problem.is_temporary() => {
                self.notifier = None;
                self.connections.extend(was_notified.keys().cloned());
            }
            listed => self.connections = listed.unwrap_or_default(),
        }
        let Some(notifier) = &self.notifier else { return };
        let mut notified = HashMap::with_capacity(self.connections.len());
        self.connections.retain(|file| {
            let stamp = notifier.watch(file);
            notified.extend(stamp.map(|stamp| (file.clone(), stamp)));
            stamp.is_none()
        });
        self.notified = notified.into();
    }
}

/// Tells whether anything has happened in a folder since the notifier was started.
struct Notifier {
    events: OwnedFd,
    folder: Stamp,
    started: Instant,
}

impl Notifier {
    fn start(folder: &Path) -> Option<Self> {
        let (stamp, file_system) = (Stamp::read(folder)?, rustix::fs::statfs(folder).ok()?.f_type as u32);
        LOCAL_FILE_SYSTEMS.contains(&file_system).then_some(())?;
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        inotify::add_watch(&events, folder, WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE)
            .ok()?;
        Some(Self { events, folder: stamp, started: Instant::now() })
    }

    /// Watches one file, and returns its stamp. Returns `None` if the file must be polled instead.
    ///
    /// Each file needs its own watch, because the folder hears nothing of a write through a hard link or a bind mount.
    fn watch(&self, file: &Path) -> Option<Stamp> {
        let changes =
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW;
        inotify::add_watch(&self.events, file, changes).ok()?;
        let found = file.symlink_metadata().ok()?;
        (found.is_file() && found.dev() == self.folder.identity.0).then(|| Stamp::of(&found))
    }

    /// The folder's own stamp is compared too, because a symlink on its path may now lead to another folder.
    fn is_quiet(&self, folder: &Path) -> bool {
        self.started.elapsed() < FULL_SCAN_INTERVAL
            && rustix::io::ioctl_fionread(&self.events) == Ok(0)
            && Stamp::read(folder) == Some(self.folder)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_that_is_swapped_twice_between_two_looks_is_a_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("pins.json");
        let identity = || Stamp::read(&file).unwrap().identity;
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
    fn in_a_large_folder_the_next_scan_sees_every_kind_of_change() {
        // This folder is on tmpfs, wherever the other temporary files are.
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = |name: &str| root.path().join(name);
        for version in ["first", "second"] {
            fs::create_dir(path(version)).unwrap();
            (0..300).for_each(|n| fs::write(path(&format!("{version}/c{n}.toml")), "a").unwrap());
        }
        symlink("first", path("connections")).unwrap();
        fs::write(path("target"), "a").unwrap();
        symlink("../target", path("first/symlink.toml")).unwrap();

        let mut scanner = Scanner::new(&ConfigDir::new(root.path()), root.path());
        let mut seen_after = |change: &dyn Fn() -> std::io::Result<()>, name: &str| {
            let [_, earlier, before] = [(); 3].map(|()| scanner.scan());
            assert!(Arc::ptr_eq(&earlier.notified, &before.notified) && before.polled.len() == 1);
            change().unwrap();
            let file = path(&format!("connections/{name}.toml"));
            assert!(before.differences(&scanner.scan()).any(|changed| *changed == file), "{name}");
        };
        seen_after(&|| fs::write(path("first/c1.toml"), "longer"), "c1");
        seen_after(&|| fs::remove_file(path("first/c2.toml")), "c2");
        seen_after(&|| fs::write(path("first/new.toml"), "a"), "new");
        seen_after(&|| fs::rename(path("first/c3.toml"), path("first/c4.toml")), "c4");
        seen_after(&|| fs::write(path("target"), "longer"), "symlink");
        seen_after(
            &|| {
                fs::hard_link(path("first/c9.toml"), path("link"))
                    .and_then(|()| fs::write(path("link"), "longer"))
            },
            "c9",
        );
        seen_after(
            &|| symlink("second", path("next")).and_then(|()| fs::rename(path("next"), path("connections"))),
            "c5",
        );
    }
}
