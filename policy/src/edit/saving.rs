//! Putting an edit on the disk, unless the file belongs to something else or has changed meanwhile.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{AllowlistEdit, read_if_there};
use crate::Problems;

/// The allowlist holds no secret.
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
    #[error("the file changed on disk meanwhile, so nothing was written; run the command again")]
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

impl AllowlistEdit {
    /// Validates the change, and saves it by rename, in the encoding that the file had.
    pub fn save(&self) -> Result<(), SaveError> {
        self.validate().map_err(SaveError::Invalid)?;
        let file = std::path::absolute(&self.file)?;
        let folder = file.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(folder)?;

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
        Ok(crate::save(&file, &self.encoding.encode(&self.text), NEW_FILE_MODE)?)
    }
}

/// Kubernetes would undo the change at its next swap of the `..data` link.
fn is_mounted_config(file: &Path, folder: &Path) -> bool {
    folder.join("..data").is_symlink()
        || fs::read_link(file).is_ok_and(|target| target.iter().any(|part| part == "..data"))
}
