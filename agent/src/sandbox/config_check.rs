//! The agent must not be able to change its own policy, in a file or in a link on the way to one (LEGATE-SEC-017).

use std::path::{Path, PathBuf};

use legate_policy::{AgentConfig, ConfigDir, Problem, Problems, StoreConfig};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// The folders that the running agent may write, without links.
pub(crate) fn writable_folders(
    directory: &ConfigDir,
    config: &AgentConfig,
    state_dir: &Path,
) -> Vec<PathBuf> {
    let config_dir = directory.path().canonicalize().unwrap_or_else(|_| directory.path().into());
    let stores = config.stores.values().filter_map(StoreConfig::writable_folder);
    let stores = stores
        .filter_map(|folder| folder.canonicalize().ok())
        .filter(|folder| !folder.starts_with(&config_dir));
    state_dir.canonicalize().into_iter().chain(stores).collect()
}

/// Fails with a problem for each file of the config that depends on something in a `writable` folder.
pub(crate) fn check_config_is_outside(directory: &ConfigDir, writable: &[PathBuf]) -> Result<(), Problems> {
    let connections = directory.path().join("connections");
    // A connection file that is no link is as safe as its folder, and there may be thousands.
    let is_folder_safe = folder_on_the_way(&connections.join("file"), writable).is_none();
    let mut files = directory.connection_files().unwrap_or_default();
    files.retain(|file| !is_folder_safe || file.is_symlink());
    files.extend([directory.agent_file(), directory.allowlist_file()]);
    files.extend((!is_folder_safe).then_some(connections));

    let problem = |file: PathBuf| {
        let message = format!(
            "it is inside {}, which the agent may write, so a bug could change the policy; move the config out, or the state directory or the writable store",
            folder_on_the_way(&file, writable)?.display()
        );
        Some(Problem { file, line: None, message })
    };
    let problems: Vec<_> = files.into_iter().filter_map(problem).collect();
    if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
}

/// The writable folder in which some step of `file`'s path is looked up, following one link at a time.
fn folder_on_the_way<'a>(file: &Path, writable: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let mut paths = vec![std::path::absolute(file).ok()?];
    for _ in 0..=MOST_LINKS {
        let path = paths.pop()?;
        // `STATE/../config` passes through the state directory, but nothing in there decides where it leads.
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
