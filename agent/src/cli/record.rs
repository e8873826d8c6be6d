//! The last step of a command that changes what may run: the audit record, and the running agent.

use legate_state::{Audit, StateDir};
use serde_json::Value;

use super::{Directories, prompt};
use crate::admin::{Request, ask};
use crate::reload::Report;

/// Notes an event in the admin's name.
pub(super) async fn audit(
    directories: &Directories,
    event: &'static str,
    mut facts: Value,
) -> anyhow::Result<()> {
    facts["by"] = prompt::admin_name().into();
    // A broken agent.toml must not keep the kill switch or a revocation off the record. Nothing is rotated then.
    let limits = directories.config().agent().map(|config| config.audit);
    let limits = limits.unwrap_or(legate_policy::AuditConfig {
        file_size: legate_policy::ByteSize(usize::MAX),
        ..Default::default()
    });
    Ok(Audit::open(&StateDir::create(&directories.state_dir)?, limits)?.note(event, &facts).await?)
}

/// Returns once a running agent has the change in force. None need be running.
pub(super) async fn put_in_force(directories: &Directories) {
    ask::<Report>(&directories.state_dir, &Request::Reload).await.ok();
}
