//! The state directory.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

/// These flags refuse to follow a symbolic link or to wait on a pipe. The service's user owns the folder and
/// could plant either, and root runs commands on the folder.
const SAFE_OPEN_FLAGS: i32 = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).bits().cast_signed();
const MAX_READ_BYTES: u64 = 64 << 20;

/// A file in the state directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} ({cause}); {}", path.display(), suggested_fix(cause))]
pub struct StateError {
    path: PathBuf,
    cause: io::Error,
}

impl StateError {
    /// Returns a function that adds `path` to an I/O error.
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { path: path.to_owned(), cause }
    }
}

fn suggested_fix(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::InvalidInput => "find out who made it, and remove it",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space on its disk",
        io::ErrorKind::WouldBlock => {
            "another agent runs on it; stop that agent, or give each agent its own --state-dir"
        }
        io::ErrorKind::InvalidData => {
            "the file was left unchanged; see \"The state directory\" in the operations manual before you move it away"
        }
        io::ErrorKind::Unsupported => "run that release or a later one",
        _ => "point --state-dir at a folder that this user may write",
    }
}

/// The only folder that the agent writes in.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// Opens the folder at `path`. A missing folder is created with access for its owner only.
    pub fn create(path: &Path) -> Result<Self, StateError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StateError::at(path))?;
        Ok(Self(path.to_owned()))
    }

    /// Locks the folder for this process, until the returned file is dropped or the process ends.
    pub fn lock(&self) -> Result<File, StateError> {
        let claim = || {
            let folder = File::open(&self.0)?;
            folder.try_lock()?;
            Ok(folder)
        };
        claim().map_err(StateError::at(&self.0))
    }

    /// Waits for the named lock, and holds it until the returned file is dropped.
    pub fn lock_file(&self, name: &str) -> Result<File, StateError> {
        self.open(name)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(StateError::at(&self.0.join(name)))
    }

    /// Opens a file in the folder for reading and appending. A new file gets the folder's owner, so that the
    /// service can still use a file that root's command created.
    pub(crate) fn open(&self, name: &str) -> io::Result<File> {
        let (path, mut options) = (self.0.join(name), OpenOptions::new());
        options.custom_flags(SAFE_OPEN_FLAGS);
        match options.read(true).append(true).mode(0o600).clone().create_new(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => regular(options.open(&path)),
            created => {
                let (file, folder) = (created?, File::open(&self.0)?);
                let owner = folder.metadata()?;
                fchown(&file, Some(owner.uid()), Some(owner.gid())).ok();
                folder.sync_all().map(|()| file)
            }
        }
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Opens a file of the state directory for reading.
pub(crate) fn open_existing(path: &Path) -> io::Result<File> {
    regular(OpenOptions::new().read(true).custom_flags(SAFE_OPEN_FLAGS).open(path))
}

/// Reads a whole file of the state directory.
pub(crate) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_existing(path)?;
    // The buffer is allocated at its full size, because a growing buffer would leave copies of a key behind.
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_READ_BYTES) as usize + 1);
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

fn regular(opened: io::Result<File>) -> io::Result<File> {
    let refuse = |what| Err(io::Error::new(io::ErrorKind::InvalidInput, what));
    match opened {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
            refuse("it is a link, and links are never followed in the state directory")
        }
        Ok(file) if !file.metadata()?.is_file() => refuse("it is not a file"),
        opened => opened,
    }
}
