//! An admin's dealings with the audit record, and the last step of a change: putting it in force.

use legate_protocol::Code;
use legate_state::{Audit, StateDir};
use serde_json::Value;

use super::Directories;
use crate::admin::{Request, ask};
use crate::reload::Report;

/// Notes an event in the admin's name.
pub(crate) async fn audit(
    directories: &Directories,
    event: &'static str,
    mut facts: Value,
) -> anyhow::Result<()> {
    facts["by"] = admin_name().into();
    // A broken agent.toml must not keep the kill switch or a revocation off the record. Nothing is rotated then.
    let limits = directories.config().agent().map(|config| config.audit);
    let limits = limits.unwrap_or(legate_policy::AuditConfig {
        file_size: legate_policy::ByteSize(usize::MAX),
        ..Default::default()
    });
    Ok(Audit::open(&StateDir::create(&directories.state_dir)?, limits)?.note(event, &facts).await?)
}

/// Returns once a running agent has the change in force. None need be running.
pub(crate) async fn put_in_force(directories: &Directories) {
    ask::<Report>(&directories.state_dir, &Request::Reload).await.ok();
}

/// Who runs this command, for the audit record.
pub(crate) fn admin_name() -> String {
    let uid = rustix::process::getuid();
    let behind_sudo = std::env::var("SUDO_USER").ok().filter(|_| uid.is_root());
    behind_sudo.map_or_else(|| format!("admin uid {}", uid.as_raw()), |user| format!("admin {user:.64}"))
}

pub(crate) fn parse_head(text: &str) -> Result<String, &'static str> {
    let head = text.trim().trim_start_matches("sha256:").to_lowercase();
    let is_hash = head.len() == 64 && head.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then_some(head).ok_or("a head is 64 hex digits, as `legate audit verify` prints it")
}

/// Each `outcome` that a job can have in the record.
pub(crate) fn outcomes() -> impl Iterator<Item = &'static str> {
    Code::ALL.iter().map(|code| code.as_str()).chain(["ok"])
}
