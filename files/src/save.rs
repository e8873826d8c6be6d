//! Replaces a file atomically, so that a reader sees either all of the old content or all of the new content.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Replaces `file` atomically and durably, and keeps its owner and mode.
///
/// A new file gets `mode` and the owner of its folder, so that the service can still use a file that root
/// saved.
pub fn save(file: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // If `file` is a symbolic link, the link's target is replaced and the link stays.
    save_over(&fs::canonicalize(file).unwrap_or_else(|_| file.into()), content, mode)
}

/// Works like [`save`], but replaces a symbolic link instead of following it.
///
/// Use this function in a folder whose owner could plant a link for root to follow.
pub fn save_over(file: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(Path::new("/"));
    let (owner, mode) = match fs::symlink_metadata(&file) {
        Ok(old) if old.is_file() => (old.clone(), old.mode() & 0o777),
        _ => (fs::metadata(folder)?, mode),
    };
    let mut draft = tempfile::Builder::new().prefix(".legate-").tempfile_in(folder)?;
    // Only root may change a file's owner. Other users may still change its group to one of their own groups.
    fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()))
        .or_else(|_| fchown(draft.as_file(), None, Some(owner.gid())))
        .ok();
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    File::open(folder)?.sync_all()
}
