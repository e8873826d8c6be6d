//! Reads the audit log. The agent may be running at the same time.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::str::FromStr;

use super::files::Snapshot;
use super::hash_links::HashLinks;

/// Returns false for a partial line that a crash left behind, and for JSON that is not an audit line.
pub fn is_audit_line(line: &[u8]) -> bool {
    HashLinks::read(line).is_some()
}

/// Calls `visit` with each line of the audit log in `state_dir`, oldest first. A damaged line is passed as an
/// empty slice.
pub fn read_audit(state_dir: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    Snapshot::open(state_dir)?.files().try_for_each(|file| {
        file.read_from(0, |_, line| {
            visit(if is_audit_line(line) { line } else { &[] });
            Ok(ControlFlow::Continue(()))
        })
    })
}

/// The position where a line starts. It remains valid after its file is rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuditMark {
    file: u64,
    offset: u64,
}

impl fmt::Display for AuditMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.file, self.offset)
    }
}

impl FromStr for AuditMark {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (file, offset) = text.split_once('-').unwrap_or_default();
        Ok(Self { file: file.parse()?, offset: offset.parse()? })
    }
}

/// Calls `visit` with each line before the mark, newest first. Without a mark, it starts at the end. So
/// reading recent lines costs the same however long the audit log is. A line may be damaged.
pub fn read_audit_backwards(
    state_dir: &Path,
    mut before: Option<AuditMark>,
    mut visit: impl FnMut(AuditMark, &[u8]) -> ControlFlow<()>,
) -> io::Result<()> {
    for file in Snapshot::open(state_dir)?.files().rev() {
        let name = u64::from_str_radix(&file.id()?[..16], 16).map_err(io::Error::other)?;
        if before.is_some_and(|mark| mark.file != name) {
            continue;
        }
        let end = before.take().map_or(file.length, |mark| mark.offset);
        let stop = |offset, line: &[u8]| visit(AuditMark { file: name, offset }, line).break_value();
        if file.find_backwards(end, stop)?.is_some() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_comes_once_from_any_mark_across_pieces_and_files() {
        let folder = tempfile::tempdir().unwrap();
        let lines: Vec<_> =
            (0..3000).map(|number| format!("{number} {}\n", "x".repeat(number % 700))).collect();
        std::fs::write(folder.path().join("audit.000001.jsonl"), lines[..2000].concat()).unwrap();
        std::fs::write(folder.path().join("audit.jsonl"), lines[2000..].concat()).unwrap();
        let read = |before| {
            let mut seen = Vec::new();
            read_audit_backwards(folder.path(), before, |mark, line| {
                seen.insert(0, (mark, String::from_utf8_lossy(line).into_owned()));
                ControlFlow::Continue(())
            })
            .unwrap();
            seen
        };
        let all = read(None);
        assert!(all.iter().map(|(_, line)| line).eq(&lines));
        for index in [0, 1, 1999, 2000, 2999] {
            assert_eq!(read(all[index].0.to_string().parse().ok()), all[..index]);
        }
    }
}
