//! The files of the audit log, and functions that read their lines in either direction.
//!
//! New lines go to `audit.jsonl`. A full file is renamed to `audit.NNNNNN.jsonl`. When a rotated file is
//! deleted, its evidence moves to `audit-evidence.NNNNNN.jsonl`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::hash_links;
use crate::directory::open_existing;

pub(super) const CURRENT: &str = "audit.jsonl";
pub(super) const LOCK: &str = "audit.lock";
/// This is longer than any line that the agent writes.
pub(super) const MAX_LINE_BYTES: u64 = 256 * 1024;

/// A set of numbered files.
#[derive(Clone, Copy)]
pub(super) struct Series(&'static str);

pub(super) const ROTATED: Series = Series("audit.");
pub(super) const EVIDENCE: Series = Series("audit-evidence.");

impl Series {
    pub(super) fn name(self, number: u64) -> String {
        format!("{}{number:06}.jsonl", self.0)
    }

    /// The files and their numbers, oldest first.
    pub(super) fn list(self, state_dir: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(state_dir)? {
            let path = entry?.path();
            let number = path
                .file_name()
                .and_then(|name| name.to_str()?.strip_prefix(self.0)?.strip_suffix(".jsonl")?.parse().ok());
            files.extend(number.map(|number| (number, path)));
        }
        files.sort();
        Ok(files)
    }
}

/// One file of the audit log. Reads stop at the length that the file had when it was opened.
pub(super) struct LogFile {
    pub(super) path: PathBuf,
    pub(super) length: u64,
    file: File,
}

impl LogFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = open_existing(path)?;
        Ok(Self { path: path.into(), length: file.metadata()?.len(), file })
    }

    /// The hash of the file's first line. It identifies the file even after a rename.
    pub(super) fn id(&self) -> io::Result<String> {
        let mut id = hash_links::hash(b"");
        self.read_from(0, |_, line| {
            id = hash_links::hash(line);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(id)
    }

    pub(super) fn read_range(&self, range: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    }

    /// Calls `visit` with each line from `offset` on, and with the line's byte range. A line that is too long
    /// is truncated.
    pub(super) fn read_from(
        &self,
        mut offset: u64,
        mut visit: impl FnMut(Range<u64>, &[u8]) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(offset))?;
        let mut rest = BufReader::new((&self.file).take(self.length.saturating_sub(offset)));
        let mut line = Vec::new();
        while rest.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            let skipped = if line.ends_with(b"\n") { 0 } else { rest.skip_until(b'\n')? };
            let range = offset..offset + (line.len() + skipped) as u64;
            offset = range.end;
            if visit(range, &line)?.is_break() {
                break;
            }
            line.clear();
        }
        Ok(())
    }

    /// Calls `find` with the offset and the bytes of each line that starts before `end`, newest first. Stops
    /// when `find` returns a value.
    pub(super) fn find_backwards<T>(
        &self,
        end: u64,
        mut find: impl FnMut(u64, &[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let mut end = end.min(self.length);
        let mut buffer = vec![0; end.min(MAX_LINE_BYTES) as usize];
        while end > 0 {
            let start = end.saturating_sub(MAX_LINE_BYTES);
            let piece = &mut buffer[..(end - start) as usize];
            self.file.read_exact_at(piece, start)?;
            let mut rest = piece.len();
            let starts = memchr::memrchr_iter(b'\n', &piece[..rest - 1]).map(|newline| newline + 1);
            for at in starts.chain((start == 0).then_some(0)) {
                let line = &piece[at..std::mem::replace(&mut rest, at)];
                if let Some(found) = find(start + at as u64, line) {
                    return Ok(Some(found));
                }
            }
            // If no line starts in this piece, the agent did not write the piece, so it is skipped.
            end = if rest == piece.len() { start } else { start + rest as u64 };
        }
        Ok(None)
    }
}

/// All files of the audit log at one moment, oldest first.
pub(super) struct Snapshot {
    /// The evidence of the files that have been deleted.
    pub(super) archive: Vec<LogFile>,
    /// The files that still have every line.
    pub(super) recent: Vec<LogFile>,
}

impl Snapshot {
    pub(super) fn open(state_dir: &Path) -> io::Result<Self> {
        // The lock is held only while the files are opened, so that no rotation happens between two opens.
        let _lock = open_existing(&state_dir.join(LOCK)).and_then(|lock| lock.lock_shared().map(|()| lock));
        let open = |series: Series| -> io::Result<Vec<_>> {
            series.list(state_dir)?.iter().map(|(_, path)| LogFile::open(path)).collect()
        };
        let (archive, mut recent) = (open(EVIDENCE)?, open(ROTATED)?);
        recent.push(LogFile::open(&state_dir.join(CURRENT))?);
        Ok(Self { archive, recent })
    }

    pub(super) fn files(&self) -> impl DoubleEndedIterator<Item = &LogFile> {
        self.archive.iter().chain(&self.recent)
    }
}
