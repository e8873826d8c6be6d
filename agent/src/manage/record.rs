//! An admin's dealings with the audit record, and the last step of a change: putting it in force.

use std::num::NonZeroU32;

use anyhow::Context;
use legate_policy::{AuditConfig, ByteSize};
use legate_protocol::Code;
use legate_state::{Audit, Author, Journal, StateDir};
use serde_json::{Value, json};

use super::Directories;
use crate::admin::{Request, ask};
use crate::reload::{Report, Requester, Saved};

/// Notes an event in the admin's name.
pub(crate) async fn audit(
    directories: &Directories,
    event: &'static str,
    mut facts: Value,
) -> anyhow::Result<()> {
    facts["by"] = admin_name().into();
    Ok(open(directories)?.note(event, &facts).await?)
}

/// Opens the record for a command.
pub(crate) fn open(directories: &Directories) -> anyhow::Result<Audit> {
    let config = directories.config().agent().ok();
    // A broken agent.toml must not keep the kill switch or a revocation off the record. No file is deleted then.
    let without_rotation = AuditConfig {
        file_size: ByteSize(usize::MAX),
        keep_files: NonZeroU32::MAX,
        ..AuditConfig::default()
    };
    let limits = config.as_ref().map_or(without_rotation, |config| config.audit);
    let author = Author { agent: config.map(|config| config.id), instance: None };
    Ok(Audit::open(&StateDir::create(&directories.state_dir)?, limits, author)?)
}

/// Notes who has saved the allowlist, and puts it in force. The files may be a copy that no agent runs on.
pub(crate) async fn allowlist_saved(directories: &Directories) -> anyhow::Result<()> {
    let folder = &directories.state_dir;
    if !(folder.is_dir() && Journal::exists_in(&StateDir::create(folder)?).unwrap_or(false)) {
        return Ok(());
    }
    reload(directories, Some(Saved::Allowlist)).await;
    let file = std::path::absolute(directories.config().allowlist_file())?;
    let noted = audit(directories, "edit", json!({ "file": file.to_string_lossy() })).await;
    noted.context("the allowlist is saved, but the audit record does not say by whom")
}

/// Returns once a running agent has the change in force. None need be running.
pub(crate) async fn put_in_force(directories: &Directories) {
    reload(directories, None).await;
}

/// The same, for a connection's file that this command has saved.
pub(crate) async fn connection_saved(name: &str, directories: &Directories) {
    reload(directories, Some(Saved::Connection(name.into()))).await;
}

async fn reload(directories: &Directories, saved: Option<Saved>) {
    let request = Request::Reload { requester: Requester { admin: admin_name(), saved } };
    ask::<Report>(&directories.state_dir, &request).await.ok();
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
