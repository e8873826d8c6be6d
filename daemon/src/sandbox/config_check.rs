//! Checks that the agent cannot change its own policy, through a file or through a symlink on the path to a
//! file (LEGATE-SEC-017).

use std::path::{Path, PathBuf};

use legate_policy::{AgentConfig, ConfigDir, Problem, Problems, StoreConfig};

/// The kernel follows at most this many symlinks.
const MAX_SYMLINKS: usize = 40;

/// Returns the folders that the running agent may write, with symlinks resolved.
pub fn writable_folders(directory: &ConfigDir, config: &AgentConfig, state_dir: &Path) -> Vec<PathBuf> {
    let config_dir = directory.path().canonicalize().unwrap_or_else(|_| directory.path().into());
    let stores = config.stores.values().filter_map(StoreConfig::writable_folder);
    let stores = stores
        .filter_map(|folder| folder.canonicalize().ok())
        .filter(|folder| !folder.starts_with(&config_dir));
    state_dir.canonicalize().into_iter().chain(stores).collect()
}

/// Fails with a problem for each config file whose path depends on something in a `writable` folder.
pub fn check_config_is_outside(directory: &ConfigDir, writable: &[PathBuf]) -> Result<(), Problems> {
    let connections = directory.path().join("connections");
    // There may be thousands of connection files. A file that is not a symlink is as safe as its folder, so
    // it needs no check of its own.
    let is_folder_safe = writable_folder_on_path(&connections.join("file"), writable).is_none();
    let mut files = directory.connection_files().unwrap_or_default();
    files.retain(|file| !is_folder_safe || file.is_symlink());
    files.extend(directory.hook_files().unwrap_or_default());
    files.extend([directory.agent_file(), directory.allowlist_file()]);
    files.extend((!is_folder_safe).then_some(connections));

    let problem = |file: PathBuf| {
        let message = format!(
            "it is inside {}, which the agent may write, so a bug could change the policy; move the config out of that folder, or move the state directory or the writable store",
            writable_folder_on_path(&file, writable)?.display()
        );
        Some(Problem { file, line: None, message })
    };
    let problems: Vec<_> = files.into_iter().filter_map(problem).collect();
    if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
}

/// Returns the writable folder in which some component of `file`'s path is looked up. Symlinks are followed
/// one at a time.
fn writable_folder_on_path<'a>(file: &Path, writable: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let mut paths = vec![std::path::absolute(file).ok()?];
    for _ in 0..=MAX_SYMLINKS {
        let path = paths.pop()?;
        // `STATE/../config` passes through the state directory, but nothing inside that directory affects
        // where `..` leads.
        for step in path.ancestors().filter(|step| step.file_name().is_some()) {
            let Some(parent) = step.parent().and_then(|parent| parent.canonicalize().ok()) else { continue };
            if let Some(folder) = writable.iter().find(|folder| parent.starts_with(folder)) {
                return Some(folder);
            }
            paths.extend(step.read_link().map(|target| parent.join(target)));
        }
    }
    None
}
