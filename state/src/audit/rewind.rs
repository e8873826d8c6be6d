//! Reading the record from its newest line backwards, so that recent lines cost the same however long it is.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::str::FromStr;

use super::reader::{MAX_LINE_BYTES, name_of, open_files};

/// Where a line starts. It outlasts the rotation of its file.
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

/// Hands `visit` each line before the mark, or from the end, newest first. A line may be torn.
pub fn rewind_audit(
    state_dir: &Path,
    mut before: Option<AuditMark>,
    mut visit: impl FnMut(AuditMark, &[u8]) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_LINE_BYTES as usize];
    for (length, file, _) in open_files(state_dir)?.into_iter().rev() {
        let name = u64::from_str_radix(&name_of(&file)?[..16], 16).map_err(io::Error::other)?;
        if before.is_some_and(|mark| mark.file != name) {
            continue;
        }
        let mut end = before.take().map_or(length, |mark| mark.offset.min(length));
        while end > 0 {
            let start = end.saturating_sub(MAX_LINE_BYTES);
            let piece = &mut buffer[..(end - start) as usize];
            file.read_exact_at(piece, start)?;
            let mut rest = piece.len();
            let starts = memchr::memrchr_iter(b'\n', &piece[..rest - 1]).map(|newline| newline + 1);
            for at in starts.chain((start == 0).then_some(0)) {
                let line = &piece[at..std::mem::replace(&mut rest, at)];
                if visit(AuditMark { file: name, offset: start + at as u64 }, line).is_break() {
                    return Ok(());
                }
            }
            // A piece with no line's start in it is part of nothing that the agent wrote.
            end = if rest == piece.len() { start } else { start + rest as u64 };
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
            rewind_audit(folder.path(), before, |mark, line| {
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
