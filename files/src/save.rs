//! Replacing a file so that a reader sees all of the old one or all of the new one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Writes `file` by rename, durably. It keeps its owner and mode. A new file gets `mode`, and the
/// owner of its folder, so that what root saves stays usable by the service.
pub fn save(file: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // Through a link, it is the file that is replaced and not the link.
    save_over(&fs::canonicalize(file).unwrap_or_else(|_| file.into()), content, mode)
}

/// The same, but a link is itself replaced. For a folder whose owner could plant one for root to follow.
pub fn save_over(file: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(Path::new("/"));
    let (owner, mode) = match fs::symlink_metadata(&file) {
        Ok(old) if old.is_file() => (old.clone(), old.mode() & 0o777),
        _ => (fs::metadata(folder)?, mode),
    };
    let mut draft = tempfile::Builder::new().prefix(".legate-").tempfile_in(folder)?;
    // Only root may give a file away, and anyone may give it to a group of their own.
    fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()))
        .or_else(|_| fchown(draft.as_file(), None, Some(owner.gid())))
        .ok();
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    File::open(folder)?.sync_all()
}
