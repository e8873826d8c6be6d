//! The file store, and the files that the agent logs in with (LEGATE-SEC-006).

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Semaphore;
use zeroize::Zeroizing;

use crate::{Cause, Secret, StoreError};

const MAX_FILE_BYTES: u64 = 256 << 10;
/// A read on a dead network mount blocks its thread for good, so each store gets only so many.
const THREADS_PER_STORE: usize = 8;

/// A folder with one file per secret.
pub(crate) struct FileStore {
    directory: PathBuf,
    login_files: Vec<PathBuf>,
    threads: Arc<Semaphore>,
}

impl FileStore {
    pub(crate) fn new(directory: PathBuf, login_files: Vec<PathBuf>) -> Arc<Self> {
        Arc::new(Self { directory, login_files, threads: Semaphore::new(THREADS_PER_STORE).into() })
    }

    pub(crate) async fn read(self: &Arc<Self>, path: &str) -> Result<Secret, StoreError> {
        let (store, file) = (self.clone(), self.directory.join(path));
        let thread = self.threads.clone().acquire_owned().await;
        off_thread(move || {
            let _thread = thread;
            store.read_confined(&file).map_err(|error| error.about(file.display()))
        })
        .await
    }

    fn read_confined(&self, file: &Path) -> Result<Secret, StoreError> {
        // Links are followed, since Kubernetes mounts are made of them, but not out of the folder.
        let real = fs::canonicalize(file).map_err(describe)?;
        if !real.starts_with(fs::canonicalize(&self.directory).map_err(describe)?) {
            return Err(Cause::Denied
                .because("it links to a place outside the store's directory; add a store for that place"));
        }
        let (secret, metadata) = read_file(&real)?;
        let is_same = |login: Metadata| (login.dev(), login.ino()) == (metadata.dev(), metadata.ino());
        if self.login_files.iter().any(|login| fs::metadata(login).is_ok_and(is_same)) {
            return Err(Cause::Denied
                .because("the agent itself logs in with this file, so it is never sent to a target"));
        }
        Ok(secret)
    }
}

/// Reads a token or password that the agent itself logs in with: one line of visible ASCII, or spaces.
pub async fn read_credential_file(file: &Path) -> Result<Secret, StoreError> {
    let owned = file.to_owned();
    let read = off_thread(move || {
        let secret = read_file(&owned)?.0.select(None)?;
        if !secret.expose().iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(Cause::Invalid.because(
                "it must hold one line of ASCII text; take out any other line, or save it as UTF-8",
            ));
        }
        Ok(secret)
    });
    read.await.map_err(|error| error.about(file.display()))
}

async fn off_thread(
    read: impl FnOnce() -> Result<Secret, StoreError> + Send + 'static,
) -> Result<Secret, StoreError> {
    tokio::task::spawn_blocking(read)
        .await
        .unwrap_or_else(|_| Err(Cause::Unreachable.because("the read was abandoned")))
}

/// The file less one final line ending, which editors add.
fn read_file(file: &Path) -> Result<(Secret, Metadata), StoreError> {
    // Opening a pipe would wait for a writer.
    let metadata = fs::metadata(file).map_err(describe)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(Cause::Invalid.because("it must be a regular file of at most 256 KiB"));
    }
    // With room for all of it, no copy is left behind by a growing buffer.
    let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len() as usize + 1));
    File::open(file).and_then(|open| open.take(MAX_FILE_BYTES).read_to_end(&mut bytes)).map_err(describe)?;
    let text = bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n")).unwrap_or(&bytes);
    Ok((Secret::new(text), metadata))
}

fn describe(error: io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            Cause::NotFound.because("no such file; create it")
        }
        io::ErrorKind::PermissionDenied => {
            Cause::Denied.because("permission denied; let the user that runs legate read it")
        }
        _ => Cause::Unreachable.because(error),
    }
}
