//! Saves an edit, unless the file is read-only or has changed since it was read.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use legate_policy::parse::{check_size, decode_text, read_bounded, unreadable};
use legate_policy::{ConfigDir, Problem, Problems};
use rustix::fs::{Access, access};

/// Config files hold no secret, so everyone may read them.
const NEW_FILE_MODE: u32 = 0o644;

/// Why an edit was not saved.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// The changed file would not load.
    #[error("{0}\nthe file would not load after this change, so nothing was written")]
    Invalid(Problems),
    /// The file cannot be written here. The change has to be made at the file's source, such as a Git
    /// repository.
    #[error("the file or its folder is read-only")]
    ReadOnly,
    /// Someone else saved the file after this edit had read it.
    #[error("the file changed on disk meanwhile, so nothing was written; try again")]
    Changed,
    /// Another I/O error occurred.
    #[error("the file cannot be saved: {0}")]
    Failed(io::Error),
}

impl From<io::Error> for SaveError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // A file that is itself a mount point cannot be replaced, and reports that it is busy.
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied | ErrorKind::ResourceBusy => {
                Self::ReadOnly
            }
            _ => Self::Failed(error),
        }
    }
}

/// A file as it was when an edit began. A missing file counts as empty.
#[derive(Debug)]
pub(super) struct Original {
    pub(super) file: PathBuf,
    pub(super) text: String,
    /// The file's path within the config directory.
    name: PathBuf,
    on_disk: Option<Vec<u8>>,
}

impl Original {
    pub(super) fn read(directory: &ConfigDir, file: PathBuf) -> Result<Self, Problem> {
        let name = file.strip_prefix(directory.path()).unwrap_or(&file).into();
        let on_disk = read_if_exists(&file).map_err(|error| unreadable(&file, &error))?;
        let text = decode_text(&file, on_disk.as_deref().unwrap_or_default())?;
        Ok(Self { file, text, name, on_disk })
    }

    pub(super) fn check_size(&self, text: &str) -> Result<(), Problem> {
        check_size(text.len()).map_err(|error| unreadable(&self.file, &error))
    }

    /// Returns the change from the original to `text`, as a unified diff.
    pub(super) fn diff(&self, text: &str) -> String {
        self.diff_from(&self.text, text)
    }

    /// Like [`Self::diff`], but with `old` in place of the file's text.
    pub(super) fn diff_from(&self, old: &str, text: &str) -> String {
        // `patch` compares bytes, so the first line must include the byte-order mark if the file has one.
        const MARK: &str = "\u{feff}";
        let has_mark = self.on_disk.as_ref().is_some_and(|bytes| bytes.starts_with(MARK.as_bytes()));
        let mark = if has_mark { MARK } else { "" };
        let (old, new) = (format!("{mark}{old}"), format!("{mark}{text}"));
        let name = self.name.display();
        let old_name = if self.on_disk.is_some() { format!("a/{name}") } else { "/dev/null".into() };
        similar::TextDiff::from_lines(&old, &new)
            .unified_diff()
            .header(&old_name, &format!("b/{name}"))
            .to_string()
    }

    /// Replaces the file atomically with `text`, as UTF-8 without a byte-order mark.
    pub(super) fn replace(&self, text: &str) -> Result<(), SaveError> {
        let file = std::path::absolute(&self.file)?;
        let folder = file.parent().unwrap_or(Path::new("/"));
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            // Root's umask could otherwise keep the service from reading the folder.
            fs::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
        }

        // The lock keeps other commands out between the comparison and the rename. Some file systems have no locks.
        let folder_lock = File::open(folder)?;
        folder_lock.lock().ok();
        if read_if_exists(&file)? != self.on_disk {
            return Err(SaveError::Changed);
        }
        if is_read_only(&file) {
            return Err(SaveError::ReadOnly);
        }
        Ok(legate_files::save(&file, text.as_bytes(), NEW_FILE_MODE)?)
    }
}

/// Returns whether an edit of `file`, which need not exist, could not be saved here.
pub fn is_read_only(file: &Path) -> bool {
    // Root may write anything, but a file or a folder with no write permission is not meant to be written.
    let is_locked = |path: &Path| {
        fs::metadata(path)
            .is_ok_and(|found| found.permissions().readonly() || access(path, Access::WRITE_OK).is_err())
    };
    let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
    let folder = file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    is_mounted_config(&file, folder) || is_locked(folder) || is_locked(&file)
}

/// Detects a mounted ConfigMap. Kubernetes would undo a change there when it next swaps the `..data` link.
fn is_mounted_config(file: &Path, folder: &Path) -> bool {
    folder.ancestors().take(2).any(|mount| mount.join("..data").is_symlink())
        || fs::read_link(file).is_ok_and(|target| target.iter().any(|part| part == "..data"))
}

fn read_if_exists(file: &Path) -> io::Result<Option<Vec<u8>>> {
    match read_bounded(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !file.is_symlink() => Ok(None),
        read => read.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# Büro\r\n[[allow]]\r\n";

    fn original(folder: &Path, bytes: &[u8]) -> Original {
        fs::write(folder.join("allowlist.toml"), bytes).unwrap();
        Original::read(&ConfigDir::new(folder), folder.join("allowlist.toml")).unwrap()
    }

    #[test]
    fn a_file_with_a_byte_order_mark_is_saved_as_utf8_without_one() {
        let (folder, marked) = (tempfile::tempdir().unwrap(), format!("\u{feff}{TEXT}"));
        for bytes in [marked.clone().into_bytes(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect()]
        {
            let original = original(folder.path(), &bytes);
            original.replace(&original.text).unwrap();
            assert_eq!(fs::read_to_string(&original.file).unwrap(), TEXT);
        }
    }

    #[test]
    fn a_diff_quotes_the_first_line_as_it_is_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        for mark in ["", "\u{feff}"] {
            let diff =
                original(folder.path(), format!("{mark}{TEXT}").as_bytes()).diff(&format!("{TEXT}a\r\n"));
            assert!(diff.ends_with(&format!("@@\n {mark}# Büro\r\n [[allow]]\r\n+a\r\n")), "{diff:?}");
        }
    }
}
