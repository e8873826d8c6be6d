//! Writes the starter config, for `legate init`.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

use crate::Directories;

const FOLDERS: [(&str, u32); 3] = [("", 0o755), ("connections", 0o755), ("secrets", 0o750)];
const FILES: [(&str, &str); 3] = [
    ("agent.toml", include_str!("starter/agent.toml")),
    ("allowlist.toml", include_str!("starter/allowlist.toml")),
    ("connections/grafana.toml.example", include_str!("starter/grafana.toml.example")),
];

/// Creates the config directory and the starter files. A file that already exists is not changed.
///
/// `on_file` receives the path of each starter file, and whether the file was written now.
pub fn run(directories: &Directories, mut on_file: impl FnMut(&Path, bool)) -> anyhow::Result<()> {
    let root = &directories.config_dir;
    let cannot =
        |path: &Path| format!("cannot make {}; use sudo, or give another --config-dir", path.display());
    for (name, mode) in FOLDERS {
        let folder = root.join(name);
        make_folder(&folder, mode).with_context(|| cannot(&folder))?;
    }
    for (name, text) in FILES {
        let file = root.join(name);
        if file.symlink_metadata().is_ok() {
            on_file(&file, false);
        } else {
            legate_files::save(&file, text.as_bytes(), 0o644).with_context(|| cannot(&file))?;
            on_file(&file, true);
        }
    }
    Ok(())
}

/// The mode is set explicitly, because root's umask could otherwise lock the service out.
fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}
