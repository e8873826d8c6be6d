//! `legate init`.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;

use super::{Directories, output};

const FOLDERS: [(&str, u32); 3] = [("", 0o755), ("connections", 0o755), ("secrets", 0o750)];
const FILES: [(&str, &str); 3] = [
    ("agent.toml", include_str!("starter/agent.toml")),
    ("allowlist.toml", include_str!("starter/allowlist.toml")),
    ("connections/grafana.toml.example", include_str!("starter/grafana.toml.example")),
];

pub(super) fn run(directories: &Directories) -> anyhow::Result<ExitCode> {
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
            output::line(format!("kept  {}", file.display()));
        } else {
            legate_files::save(&file, text.as_bytes(), 0o644).with_context(|| cannot(&file))?;
            output::line(format!("wrote {}", file.display()));
        }
    }
    output::line("next: legate enroll --url URL --token-file FILE");
    Ok(ExitCode::SUCCESS)
}

/// The mode is set outright, since root's umask could shut the service out.
fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}
