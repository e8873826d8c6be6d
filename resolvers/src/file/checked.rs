//! Remembers the files that recently passed the store's checks. Such a file can be read again without a
//! blocking thread.
//!
//! Only the result of the checks is cached, never the file's content. The result is valid for one second, and
//! only while the inode is the same and unchanged.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Secret;

const VALID_FOR: Duration = Duration::from_secs(1);
const MAX_FILES: usize = 1024;
/// The magic numbers of ext4, XFS, Btrfs, ZFS, tmpfs, ramfs and overlayfs. On any other file system, a read
/// might hang when a server hangs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x8584_58f6, 0x794c_7630];

#[derive(Default)]
pub(super) struct CheckedFiles(Mutex<HashMap<PathBuf, (Instant, FileVersion)>>);

/// Identifies one version of a file. A write, a new link, a move and a change of mode all update the file's
/// ctime.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: (u64, u64),
    changed: (i64, i64),
}

impl FileVersion {
    fn of(file: &Metadata) -> Self {
        Self { inode: (file.dev(), file.ino()), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl CheckedFiles {
    pub(super) fn remember(&self, file: &Path, found: &Metadata) {
        let is_local = |path: &Path| {
            rustix::fs::statfs(path).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
        };
        if !file.ancestors().filter(|path| !path.as_os_str().is_empty()).all(is_local) {
            return;
        }
        let mut files = self.0.lock();
        if files.len() >= MAX_FILES {
            files.clear();
        }
        files.insert(file.to_owned(), (Instant::now(), FileVersion::of(found)));
    }

    pub(super) fn read_again(&self, file: &Path) -> Option<Secret> {
        let (_, checked) = self.0.lock().get(file).copied().filter(|(when, _)| when.elapsed() < VALID_FOR)?;
        // The identity is also checked before opening, so that the target of a new link is never opened.
        fs::metadata(file).ok().filter(|found| FileVersion::of(found) == checked)?;
        let (bytes, opened) = legate_dial::read_small_file_now(file).ok()?;
        (FileVersion::of(&opened) == checked).then(|| Secret::new(&bytes[..]))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_verdict_holds_only_for_the_same_file_and_not_for_long() {
        // /dev/shm is a local file system on every machine, unlike the folder for temporary files.
        let (folder, checked) = (tempfile::tempdir_in("/dev/shm").unwrap(), CheckedFiles::default());
        let [file, other] = ["file", "other"].map(|name| folder.path().join(name));
        let check = |since| {
            fs::remove_file(&file).ok();
            fs::write(&file, "one").unwrap();
            checked.remember(&file, &fs::metadata(&file).unwrap());
            checked.0.lock().get_mut(&file).unwrap().0 = since;
        };
        let read = || checked.read_again(&file).map(|secret| secret.expose().to_vec());
        let always = Instant::now() + Duration::from_secs(3600);
        fs::write(&other, "two").unwrap();

        check(always);
        assert_eq!(read(), Some(b"one".to_vec()));
        fs::write(&file, "new").unwrap();
        assert!(read().is_none_or(|content| content == b"new"));

        check(Instant::now() - VALID_FOR);
        assert_eq!(read(), None);

        check(always);
        fs::remove_file(&file).unwrap();
        assert_eq!(read(), None);
        symlink(&other, &file).unwrap();
        assert_eq!(read(), None);
    }
}
