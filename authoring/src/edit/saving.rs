//! Putting an edit on the disk, unless the file belongs to something else or has changed meanwhile.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use legate_policy::reading::{Encoding, check_size, read_bounded, unreadable};
use legate_policy::{Problem, Problems};

/// The files hold no secret.
const NEW_FILE_MODE: u32 = 0o644;

/// Why an edit was not saved.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// The changed file would not load.
    #[error("{0}\nthe file would not load after this change, so nothing was written")]
    Invalid(Problems),
    /// The change has to be made wherever the file comes from.
    #[error("the file or its folder is read-only")]
    ReadOnly,
    /// Someone else saved it since it was opened.
    #[error("the file changed on disk meanwhile, so nothing was written; try again")]
    Changed,
    /// Anything else.
    #[error("the file cannot be saved: {0}")]
    Failed(io::Error),
}

impl From<io::Error> for SaveError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // A file that is mounted by itself is busy: it cannot be replaced.
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied | ErrorKind::ResourceBusy => {
                Self::ReadOnly
            }
            _ => Self::Failed(error),
        }
    }
}

/// A file as it was when an edit began. A missing one is an empty one.
#[derive(Debug)]
pub(super) struct Original {
    pub(super) file: PathBuf,
    pub(super) text: String,
    on_disk: Option<Vec<u8>>,
    encoding: Encoding,
}

impl Original {
    pub(super) fn read(file: PathBuf) -> Result<Self, Problem> {
        let on_disk = read_if_there(&file).map_err(|error| unreadable(&file, &error))?;
        let (text, encoding) =
            Encoding::decode(on_disk.as_deref().unwrap_or_default()).map_err(|fault| fault.in_file(&file))?;
        Ok(Self { file, text, on_disk, encoding })
    }

    pub(super) fn check_size(&self, text: &str) -> Result<(), Problem> {
        check_size(self.encoding.encode(text).len()).map_err(|error| unreadable(&self.file, &error))
    }

    /// The change to `text`, as a unified diff.
    pub(super) fn diff(&self, text: &str) -> String {
        let (old, new) = (self.encoding.with_bom(&self.text), self.encoding.with_bom(text));
        let name = self.file.file_name().unwrap_or_default().display();
        let old_name = if self.on_disk.is_some() { format!("a/{name}") } else { "/dev/null".into() };
        similar::TextDiff::from_lines(&old, &new)
            .unified_diff()
            .header(&old_name, &format!("b/{name}"))
            .to_string()
    }

    /// Saves `text` by rename, in the encoding that the file had.
    pub(super) fn replace(&self, text: &str) -> Result<(), SaveError> {
        let file = std::path::absolute(&self.file)?;
        let folder = file.parent().unwrap_or(Path::new("/"));
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            // Root's umask could shut the service out.
            fs::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
        }

        // Commands take turns between the comparison and the rename, where the file system has locks.
        let turn = File::open(folder)?;
        turn.lock().ok();
        if read_if_there(&file)? != self.on_disk {
            return Err(SaveError::Changed);
        }
        if is_mounted_config(&file, folder) || fs::metadata(folder)?.permissions().readonly() {
            return Err(SaveError::ReadOnly);
        }
        // A rename would replace even a file that this user may not write.
        if self.on_disk.is_some()
            && OpenOptions::new().write(true).open(&file)?.metadata()?.permissions().readonly()
        {
            return Err(SaveError::ReadOnly);
        }
        Ok(legate_files::save(&file, &self.encoding.encode(text), NEW_FILE_MODE)?)
    }
}

/// Kubernetes would undo the change at its next swap of the `..data` link.
fn is_mounted_config(file: &Path, folder: &Path) -> bool {
    folder.ancestors().take(2).any(|mount| mount.join("..data").is_symlink())
        || fs::read_link(file).is_ok_and(|target| target.iter().any(|part| part == "..data"))
}

fn read_if_there(file: &Path) -> io::Result<Option<Vec<u8>>> {
    match read_bounded(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !file.is_symlink() => Ok(None),
        read => read.map(Some),
    }
}
