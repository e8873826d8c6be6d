//! Writing to the audit log in an admin's name, and reading the log.

mod filter;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use jiff::Timestamp;
use legate_policy::{AuditConfig, ByteSize, Moment, Period};
use legate_protocol::Code;
use legate_state::{Audit, AuditSummary, Author, StateDir, Summary};
use serde_json::Value;

pub use self::filter::{CLASSES, Filter, Line};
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
    // The Audit page shows times in this form.
    let as_shown = || format!("{text}Z").parse().ok().filter(|_| text.contains(' '));
    text.parse().ok().map(|Moment(time)| time).or_else(ago).or_else(as_shown).ok_or(
        "write a date in UTC such as 2027-01-31, a time with its offset such as 2027-01-31T18:00:00Z, or an age such as 24h",
    )
}

/// Returns the span of time from `since` to `until`. Either may be left open.
pub fn span(since: Option<Timestamp>, until: Option<Timestamp>) -> anyhow::Result<Range<Timestamp>> {
    let span = since.unwrap_or(Timestamp::MIN)..until.unwrap_or(Timestamp::MAX);
    anyhow::ensure!(
        !span.is_empty(),
        "--until must be later than --since; a date means the start of that day"
    );
    Ok(span)
}

/// Returns the last `count` lines that match `filter`, oldest first, and the number of damaged lines that were met.
///
/// `files` have the lines of any number of replicas. If there are none, the state directory is read.
pub fn tail(
    files: &[PathBuf],
    filter: &Filter,
    count: usize,
    directories: &Directories,
) -> io::Result<(Vec<Value>, u64)> {
    let mut damaged = 0;
    let mut select = |bytes: &[u8]| match filter.read(bytes) {
        Line::Match(time, line) => Some((time, line)),
        Line::Other => None,
        Line::Damaged => {
            damaged += 1;
            None
        }
    };
    if files.is_empty() {
        // The clock may have been set back, so an earlier time does not end the search.
        let mut last = Vec::new();
        legate_state::read_audit_backwards(&directories.state_dir, None, |_, bytes| {
            last.extend(select(bytes).map(|(_, line)| line));
            if last.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        last.reverse();
        return Ok((last, damaged));
    }
    let (mut last, mut order) = (BTreeMap::new(), 0_u64..);
    legate_state::read_merged(files, |bytes| {
        last.extend(select(bytes).map(|(time, line)| ((time, order.next()), line)));
        if last.len() > count {
            last.pop_first();
        }
    })?;
    Ok((last.into_values().collect(), damaged))
}

/// Adds up the jobs in `span`, by connection and consumer. `files` are as for [`tail`].
pub fn summary(files: &[PathBuf], span: Range<Timestamp>, directories: &Directories) -> io::Result<Summary> {
    let mut summary = AuditSummary::new(span, !files.is_empty());
    let gaps = match files {
        [] => legate_state::read_audit(&directories.state_dir, |line| summary.add(line)).map(|()| 0)?,
        files => legate_state::read_merged(files, |line| summary.add(line))?,
    };
    Ok(Summary { gaps, ..summary.finish() })
}
