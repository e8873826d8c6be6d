//! Writing to the audit log in an admin's name, and reading the log.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use jiff::Timestamp;
use legate_policy::{AuditConfig, ByteSize, Moment, Period};
use legate_protocol::Code;
use legate_state::{Audit, AuditSummary, Author, StateDir, Summary};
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

/// The values of `event` in audit lines.
pub const EVENTS: [&str; 20] = [
    "job",
    "intent",
    "waiting",
    "stream",
    "hook",
    "proposal",
    "connection",
    "credential",
    "tools",
    "confirm",
    "pause",
    "enrolment",
    "policy",
    "edit",
    "pin",
    "summary",
    "totals",
    "gap",
    "expiry",
    "start",
];

/// Parses a time for `--since` or `--until`. A length of time, such as `24h`, means that long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    text.parse().ok().map(|Moment(time)| time).or_else(ago).ok_or(
        "write a date in UTC such as 2027-01-31, a time with its offset such as 2027-01-31T18:00:00Z, or an age such as 24h",
    )
}

/// Which audit lines to read.
pub struct Selection<'a> {
    /// Files with the lines of any number of replicas. If there are none, the state directory is read.
    pub files: &'a [PathBuf],
    /// The span of time in which a line must have been written.
    pub span: Range<Timestamp>,
}

/// Returns the last `count` selected lines that match every filter, oldest first.
///
/// A filter is a key, and the values of which that key must have one. A filter with no values matches every line.
pub fn tail(
    selection: &Selection<'_>,
    filters: &[(&str, Vec<&str>)],
    count: usize,
    directories: &Directories,
) -> io::Result<Vec<Value>> {
    let filters = Vec::from_iter(filters.iter().filter(|(_, wanted)| !wanted.is_empty()));
    // Only lines that contain these bytes are parsed, so that a long log is searched quickly.
    let needles_of = |(key, wanted): &&(&str, Vec<&str>)| {
        Vec::from_iter(wanted.iter().map(|value| format!("\"{key}\":{}", json!(value))))
    };
    let needles = Vec::from_iter(filters.iter().map(needles_of));
    let select = |bytes: &[u8]| {
        let holds = |needle: &String| memchr::memmem::find(bytes, needle.as_bytes()).is_some();
        (needles.iter().all(|needles| needles.iter().any(holds)) && legate_state::is_audit_line(bytes))
            .then_some(())?;
        let line: Value = serde_json::from_slice(bytes).ok()?;
        let time: Timestamp = line["time"].as_str()?.parse().ok()?;
        let is_wanted = filters.iter().all(|(key, wanted)| wanted.iter().any(|value| line[key] == *value));
        (is_wanted && selection.span.contains(&time)).then_some((time, line))
    };
    if selection.files.is_empty() {
        // The clock may have been set back, so an earlier time does not end the search.
        let mut last = Vec::new();
        legate_state::read_audit_backwards(&directories.state_dir, None, |_, bytes| {
            last.extend(select(bytes).map(|(_, line)| line));
            if last.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        last.reverse();
        return Ok(last);
    }
    let (mut last, mut order) = (BTreeMap::new(), 0_u64..);
    legate_state::read_merged(selection.files, |bytes| {
        last.extend(select(bytes).map(|(time, line)| ((time, order.next()), line)));
        if last.len() > count {
            last.pop_first();
        }
    })?;
    Ok(last.into_values().collect())
}

/// Adds up the selected jobs, by connection and consumer.
pub fn summary(selection: &Selection<'_>, directories: &Directories) -> io::Result<Summary> {
    let mut summary = AuditSummary::new(selection.span.clone(), !selection.files.is_empty());
    let gaps = match selection.files {
        [] => legate_state::read_audit(&directories.state_dir, |line| summary.add(line)).map(|()| 0)?,
        files => legate_state::read_merged(files, |line| summary.add(line))?,
    };
    Ok(Summary { gaps, ..summary.finish() })
}
