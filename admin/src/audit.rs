//! Writing to the audit log in an admin's name, and reading the log.

use std::num::NonZeroU32;
use std::ops::ControlFlow;

use legate_policy::{AuditConfig, ByteSize};
use legate_protocol::Code;
use legate_state::{Audit, Author, StateDir};
use serde_json::{Value, json};

use crate::Directories;

/// Writes an audit line, and adds the admin's name to `facts`.
pub(crate) async fn write(
    directories: &Directories,
    event: &'static str,
    mut facts: Value,
) -> anyhow::Result<()> {
    facts["by"] = admin_name().into();
    Ok(open(directories)?.note(event, &facts).await?)
}

/// Opens the audit log for a command.
pub(crate) fn open(directories: &Directories) -> anyhow::Result<Audit> {
    let config = directories.config().agent().ok();
    // A pause or a revocation must be audited even if agent.toml is broken. The retention settings are
    // unknown then, so no file is deleted.
    let without_rotation = AuditConfig {
        file_size: ByteSize(usize::MAX),
        keep_files: NonZeroU32::MAX,
        ..AuditConfig::default()
    };
    let limits = config.as_ref().map_or(without_rotation, |config| config.audit);
    let author = Author { agent: config.map(|config| config.id), instance: None };
    Ok(Audit::open(&StateDir::create(&directories.state_dir)?, limits, author)?)
}

/// Names the user who runs this command, for the audit log.
pub fn admin_name() -> String {
    let uid = rustix::process::getuid();
    let behind_sudo = std::env::var("SUDO_USER").ok().filter(|_| uid.is_root());
    behind_sudo.map_or_else(|| format!("admin uid {}", uid.as_raw()), |user| format!("admin {user:.64}"))
}

/// Parses the hash of an audit line, with or without its `sha256:` prefix.
pub fn parse_head(text: &str) -> Result<String, &'static str> {
    let head = text.trim().trim_start_matches("sha256:").to_lowercase();
    let is_hash = head.len() == 64 && head.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then_some(head).ok_or("a head is 64 hex digits, as `legate audit verify` prints it")
}

/// Lists each `outcome` that a job can have in the audit log.
pub fn outcomes() -> impl Iterator<Item = &'static str> {
    Code::ALL.iter().map(|code| code.as_str()).chain(["ok"])
}

/// Returns the last `count` audit lines that match every filter, oldest first.
///
/// A filter is a key and the value that the key must have. A filter with no value matches every line.
pub fn tail(
    filters: &[(&str, Option<&str>)],
    count: usize,
    directories: &Directories,
) -> std::io::Result<Vec<Value>> {
    let is_wanted =
        |line: &Value| filters.iter().all(|(key, wanted)| wanted.is_none_or(|wanted| line[key] == wanted));
    // Only lines that contain these bytes are parsed, so that a long log is searched quickly.
    let needles: Vec<_> = filters
        .iter()
        .filter_map(|(key, wanted)| Some(format!("\"{key}\":{}", json!(wanted.as_ref()?))))
        .collect();
    let mut last = Vec::new();
    legate_state::read_audit_backwards(&directories.state_dir, None, |_, line| {
        if needles.iter().all(|needle| memchr::memmem::find(line, needle.as_bytes()).is_some())
            && legate_state::is_audit_line(line)
        {
            last.extend(serde_json::from_slice(line).ok().filter(is_wanted));
        }
        if last.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    last.reverse();
    Ok(last)
}
