//! The last step of a change: asking the running agent, if there is one, to reload its files.

use anyhow::Context;
use legate_daemon::{AdminRequest, ReloadReport, Requester, Saved, send_request};
use legate_state::{Journal, StateDir};
use serde_json::json;

use crate::{Directories, audit};

/// Puts a saved allowlist in force, and writes an audit line that says who saved it.
///
/// Does nothing if no agent has run on the state directory, because the files may be only a copy.
pub async fn allowlist_saved(directories: &Directories) -> anyhow::Result<()> {
    let folder = &directories.state_dir;
    if !(folder.is_dir() && Journal::exists_in(&StateDir::create(folder)?).unwrap_or(false)) {
        return Ok(());
    }
    reload(directories, Some(Saved::Allowlist)).await;
    let file = std::path::absolute(directories.config().allowlist_file())?;
    let noted = audit::write(directories, "edit", json!({ "file": file.to_string_lossy() })).await;
    noted.context("the allowlist is saved, but the audit log has no line that says who saved it")
}

/// Makes the running agent reload, and waits for the reload. Does nothing if no agent is running.
pub(crate) async fn apply_changes(directories: &Directories) {
    reload(directories, None).await;
}

/// Does the same as [`apply_changes`], and tells the agent which connection's file this command has saved.
pub(crate) async fn connection_saved(name: &str, directories: &Directories) {
    reload(directories, Some(Saved::Connection(name.into()))).await;
}

async fn reload(directories: &Directories, saved: Option<Saved>) {
    let request = AdminRequest::Reload { requester: Requester { admin: audit::admin_name(), saved } };
    send_request::<ReloadReport>(&directories.state_dir, &request).await.ok();
}
