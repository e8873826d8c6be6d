//! Reads the audit log as it grows. The files act as the queue, so a slow reader never delays a job.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{RecordFile, Snapshot};
use super::link::{self, Link};

const FORMAT_VERSION: u32 = 1;
const PLACE_FILE: &str = "audit.copied";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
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
    place: Option<Place>,
    saved: Option<Place>,
}

impl AuditFollower {
    /// Starts at the oldest line.
    pub fn at_start(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.into(), place: None, saved: None }
    }

    /// Starts at the position that [`AuditFollower::save`] stored, or else at the oldest line.
    pub fn resume(state_dir: &Path) -> Self {
        let saved = crate::directory::read_whole(&state_dir.join(PLACE_FILE)).ok();
        let place = saved.and_then(|json| serde_json::from_slice::<Place>(&json).ok());
        let place = place.filter(|place| place.version == FORMAT_VERSION);
        Self { state_dir: state_dir.into(), saved: place.clone(), place }
    }

    /// Calls `visit` with each new line. If `visit` fails, the next call starts with the same line.
    pub fn read_on(&mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let snapshot = Snapshot::open(&self.state_dir)?;
        let files: Vec<_> = snapshot.files().collect();
        let (first, mut offset) = self.find_place(&files, &snapshot.archive)?;
        for file in files[first..].iter().filter(|file| file.length > 0) {
            let (id, offset) = (file.id()?, std::mem::take(&mut offset));
            let evidence_head = self.place.take().and_then(|place| place.evidence_head);
            let place = self.place.insert(Place { version: FORMAT_VERSION, file: id, offset, evidence_head });
            file.read_from(offset, |range, line| {
                // A partial line that a crash left behind is not part of the audit log.
                if let Some(link) = Link::read(line) {
                    visit(line.trim_ascii_end())?;
                    if link.is_evidence() {
                        place.evidence_head = Some(link::hash(line));
                    }
                }
                place.offset = range.end;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(())
    }

    /// The index of the file with the next line, and that line's offset.
    fn find_place(&self, files: &[&RecordFile], archive: &[RecordFile]) -> io::Result<(usize, u64)> {
        let Some(place) = &self.place else { return Ok((0, 0)) };
        for (index, file) in files.iter().enumerate().rev() {
            if file.id()? == place.file {
                return Ok((index, place.offset));
            }
        }
        let Some(head) = &place.evidence_head else { return Ok((0, 0)) };
        for (index, file) in archive.iter().enumerate().rev() {
            let end_of_head =
                |offset, line: &[u8]| (link::hash(line) == *head).then(|| offset + line.len() as u64);
            if let Some(offset) = file.find_backwards(file.length, end_of_head)? {
                return Ok((index, offset));
            }
        }
        Ok((0, 0))
    }

    /// Saves the position for the next start.
    pub fn save(&mut self) -> io::Result<()> {
        if self.saved != self.place {
            crate::versioned::save(&self.state_dir.join(PLACE_FILE), &self.place)?;
            self.saved = self.place.clone();
        }
        Ok(())
    }
}
