//! The file store (LEGATE-SEC-006).

mod checked;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use legate_policy::AgentConfig;
use tokio::sync::Semaphore;

use self::checked::CheckedFiles;
use crate::login_files;
use crate::{Cause, Document, Edit, Secret, StoreError, StoreRestrictions};

/// A read on a dead network mount blocks its thread forever, so each store may use only this many threads.
const THREADS_PER_STORE: usize = 8;

/// A folder with one file per secret.
pub(crate) struct FileStore {
    directory: PathBuf,
    login_files: Vec<PathBuf>,
    /// A folder in which nothing may be written.
    read_only: Option<PathBuf>,
    threads: Arc<Semaphore>,
    checked: CheckedFiles,
}

impl FileStore {
    pub(crate) fn new(directory: &Path, config: &AgentConfig, caller: &StoreRestrictions) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.to_owned(),
            login_files: login_files::all(config).chain(caller.identity_files.iter().cloned()).collect(),
            read_only: caller.read_only.clone(),
            threads: Semaphore::new(THREADS_PER_STORE).into(),
            checked: CheckedFiles::default(),
        })
    }

    pub(crate) async fn read(self: &Arc<Self>, path: &str) -> Result<Secret, StoreError> {
        match self.checked.read_again(&self.directory.join(path)) {
            Some(secret) => Ok(secret),
            None => self.run_blocking(path, Self::read_blocking).await,
        }
    }

    pub(crate) async fn write(self: &Arc<Self>, path: &str, value: &Secret) -> Result<(), StoreError> {
        let value = value.copy();
        self.run_blocking(path, move |store, file| {
            let _lock = store.lock_for_writing(file)?;
            store.save(file, &value)
        })
        .await
    }

    pub(crate) async fn update(self: &Arc<Self>, path: &str, edit: Edit) -> Result<Document, StoreError> {
        self.run_blocking(path, move |store, file| {
            let _lock = store.lock_for_writing(file)?;
            let mut document = Document(StoreError::if_present(store.read_blocking(file))?);
            edit.apply(&mut document)?.map_or(Ok(()), |content| store.save(file, content))?;
            Ok(document)
        })
        .await
    }

    pub(crate) async fn check(self: &Arc<Self>) -> Result<String, StoreError> {
        self.run_blocking("", |_, folder| {
            fs::canonicalize(folder).map(|real| format!("reads {}", real.display())).map_err(describe)
        })
        .await
    }

    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        path: &str,
        work: impl FnOnce(&Self, &Path) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (store, file) = (self.clone(), self.directory.join(path));
        let thread = self.threads.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work(&store, &file).map_err(|error| error.about(file.display()))
        });
        done.await.unwrap_or_else(|_| Err(Cause::Failed.because("the work was abandoned")))
    }

    fn read_blocking(&self, file: &Path) -> Result<Secret, StoreError> {
        let (bytes, metadata) = legate_dial::read_small_file_now(&self.confine(file)?).map_err(describe)?;
        self.refuse_login_file(&metadata)?;
        self.checked.remember(file, &metadata);
        Ok(Secret::new(&bytes[..]))
    }

    /// The lock is on the folder, so it also excludes other processes, and remains valid when a file is
    /// renamed.
    fn lock_for_writing(&self, file: &Path) -> Result<File, StoreError> {
        let folder = File::open(&self.directory).map_err(describe)?;
        folder.lock().map_err(describe)?;
        let existing = file.ancestors().find(|path| path.exists()).unwrap_or(file);
        let real = self.confine(existing)?;
        if self.read_only.as_ref().is_some_and(|config_dir| {
            fs::canonicalize(config_dir).is_ok_and(|real_dir| real.starts_with(real_dir))
        }) {
            return Err(Cause::Denied.because(
                "the running agent never writes inside the config directory; keep this store elsewhere",
            ));
        }
        self.refuse_login_file(&fs::metadata(&real).map_err(describe)?)?;
        Ok(folder)
    }

    fn save(&self, file: &Path, content: &Secret) -> Result<(), StoreError> {
        // Reading removes one final line ending. So a value that ends in a line ending needs a second one.
        let ending: &[u8] = if content.expose().ends_with(b"\n") { b"\n" } else { b"" };
        // If the folder's group may read the folder, the group may read a new file too. The service may
        // depend on this.
        let folder_mode = fs::metadata(&self.directory).map_err(describe)?.mode() & 0o750;
        create_folders(file.parent().unwrap_or(file), folder_mode).map_err(describe)?;
        legate_files::save(
            file,
            Secret::new([content.expose(), ending].concat()).expose(),
            folder_mode & 0o640,
        )
        .map_err(describe)
    }

    /// Resolves symbolic links, and refuses a path that leads out of the store's folder. Links must be
    /// followed, because Kubernetes mounts are made of links.
    fn confine(&self, file: &Path) -> Result<PathBuf, StoreError> {
        let real = fs::canonicalize(file).map_err(describe)?;
        if !real.starts_with(fs::canonicalize(&self.directory).map_err(describe)?) {
            return Err(Cause::Denied.because(
                "it links to a file outside the store's directory; add a store for that file's directory",
            ));
        }
        Ok(real)
    }

    fn refuse_login_file(&self, file: &Metadata) -> Result<(), StoreError> {
        let is_same = |login: Metadata| (login.dev(), login.ino()) == (file.dev(), file.ino());
        if self.login_files.iter().any(|login| fs::metadata(login).is_ok_and(is_same)) {
            return Err(Cause::Denied
                .because("the agent itself logs in with this file, so no secret reference may use it"));
        }
        Ok(())
    }
}

/// Each new folder gets its parent's owner, so that the service can enter a folder that root has created.
fn create_folders(folder: &Path, mode: u32) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    create_folders(parent, mode)?;
    DirBuilder::new().mode(mode).create(folder)?;
    let owner = fs::metadata(parent)?;
    chown(folder, Some(owner.uid()), Some(owner.gid())).ok();
    Ok(())
}

fn describe(error: io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            Cause::NotFound.because("it does not exist; create it")
        }
        io::ErrorKind::PermissionDenied => {
            Cause::Denied.because("permission denied; give the user that runs legate access to it")
        }
        io::ErrorKind::ReadOnlyFilesystem => Cause::Denied
            .because("its folder is mounted read-only; change the secret where that folder comes from"),
        io::ErrorKind::InvalidData => Cause::Invalid.because(error),
        _ => Cause::Failed.because(error),
    }
}
