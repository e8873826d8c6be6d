//! Reading the record as it grows. The files are the queue, so a slow reader holds no job up.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reader::{Link, MAX_LINE_BYTES, name_of, open_files};

const FORMAT_VERSION: u32 = 1;
const PLACE_FILE: &str = "audit.copied";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    version: u32,
    /// See [`name_of`].
    file: String,
    offset: u64,
}

/// A place in the record.
pub struct AuditFollower {
    state_dir: PathBuf,
    place: Option<Place>,
    saved: Option<Place>,
}

impl AuditFollower {
    /// At the oldest line.
    pub fn at_start(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.into(), place: None, saved: None }
    }

    /// Where [`AuditFollower::save`] left off, or else at the oldest line.
    pub fn resume(state_dir: &Path) -> Self {
        let saved = crate::directory::read_whole(&state_dir.join(PLACE_FILE)).ok();
        let place = saved.and_then(|json| serde_json::from_slice::<Place>(&json).ok());
        let place = place.filter(|place| place.version == FORMAT_VERSION);
        Self { state_dir: state_dir.into(), saved: place.clone(), place }
    }

    /// Hands each new line to `visit`. One that it fails on comes again next time.
    pub fn read_on(&mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut unread = Vec::new();
        for (length, file, _) in open_files(&self.state_dir)?.into_iter().rev() {
            let name = name_of(&file)?;
            let reached = self.place.as_ref().filter(|place| place.file == name).map(|place| place.offset);
            unread.push((
                file,
                length,
                Place { version: FORMAT_VERSION, file: name, offset: reached.unwrap_or(0) },
            ));
            if reached.is_some() {
                break;
            }
        }
        for (mut file, length, start) in unread.into_iter().rev().filter(|(_, length, _)| *length > 0) {
            file.seek(SeekFrom::Start(start.offset))?;
            let mut rest = BufReader::new(file.take(length.saturating_sub(start.offset)));
            let (place, mut line) = (self.place.insert(start), Vec::new());
            while rest.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
                // What a crash left of a line is no part of the record.
                if Link::read(&line).is_some() {
                    visit(line.trim_ascii_end())?;
                }
                place.offset += line.len() as u64;
                line.clear();
            }
        }
        Ok(())
    }

    /// Notes the place for the next start.
    pub fn save(&mut self) -> io::Result<()> {
        if self.saved != self.place {
            legate_policy::save_over(
                &self.state_dir.join(PLACE_FILE),
                &serde_json::to_vec(&self.place)?,
                0o600,
            )?;
            self.saved = self.place.clone();
        }
        Ok(())
    }
}
