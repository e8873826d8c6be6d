//! Reads the audit log as it grows. The files act as the queue, so a slow reader never delays a job.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{LogFile, Snapshot};
use super::hash_links::{self, HashLinks};

const FORMAT_VERSION: u32 = 1;
const POSITION_FILE: &str = "audit.copied";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    version: u32,
    /// The file's id. See [`LogFile::id`].
    file: String,
    offset: u64,
    /// The hash of the last evidence that was read. If `file` is deleted, reading continues after that line
    /// in the archive.
    evidence_head: Option<String>,
}

/// A reader that remembers its position in the audit log.
pub struct AuditFollower {
    state_dir: PathBuf,
    position: Option<Position>,
    saved: Option<Position>,
}

impl AuditFollower {
    /// Starts at the oldest line.
    pub fn at_start(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.into(), position: None, saved: None }
    }

    /// Starts at the position that [`AuditFollower::save`] stored, or else at the oldest line.
    pub fn resume(state_dir: &Path) -> Self {
        let saved = crate::directory::read_whole(&state_dir.join(POSITION_FILE)).ok();
        let position = saved.and_then(|json| serde_json::from_slice::<Position>(&json).ok());
        let position = position.filter(|position| position.version == FORMAT_VERSION);
        Self { state_dir: state_dir.into(), saved: position.clone(), position }
    }

    /// Calls `visit` with each new line. If `visit` fails, the next call starts with the same line.
    pub fn read_new_lines(&mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let snapshot = Snapshot::open(&self.state_dir)?;
        let files: Vec<_> = snapshot.files().collect();
        let (first, mut offset) = self.find_position(&files, &snapshot.archive)?;
        for file in files[first..].iter().filter(|file| file.length > 0) {
            let (id, offset) = (file.id()?, std::mem::take(&mut offset));
            let evidence_head = self.position.take().and_then(|position| position.evidence_head);
            let position =
                self.position.insert(Position { version: FORMAT_VERSION, file: id, offset, evidence_head });
            file.read_from(offset, |range, line| {
                // A partial line that a crash left behind is not part of the audit log.
                if let Some(link) = HashLinks::read(line) {
                    visit(line.trim_ascii_end())?;
                    if link.is_evidence() {
                        position.evidence_head = Some(hash_links::hash(line));
                    }
                }
                position.offset = range.end;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(())
    }

    /// The index of the file with the next line, and that line's offset.
    fn find_position(&self, files: &[&LogFile], archive: &[LogFile]) -> io::Result<(usize, u64)> {
        let Some(position) = &self.position else { return Ok((0, 0)) };
        for (index, file) in files.iter().enumerate().rev() {
            if file.id()? == position.file {
                return Ok((index, position.offset));
            }
        }
        let Some(head) = &position.evidence_head else { return Ok((0, 0)) };
        for (index, file) in archive.iter().enumerate().rev() {
            let end_of_head =
                |offset, line: &[u8]| (hash_links::hash(line) == *head).then(|| offset + line.len() as u64);
            if let Some(offset) = file.find_backwards(file.length, end_of_head)? {
                return Ok((index, offset));
            }
        }
        Ok((0, 0))
    }

    /// Saves the position for the next start.
    pub fn save(&mut self) -> io::Result<()> {
        if self.saved != self.position {
            crate::versioned::save(&self.state_dir.join(POSITION_FILE), &self.position)?;
            self.saved = self.position.clone();
        }
        Ok(())
    }
}
