//! Reading the audit record back, and checking its chain (LEGATE-SEC-011).

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::directory::open_existing;

pub(super) const CURRENT: &str = "audit.jsonl";
/// Several times the longest line that the agent writes.
pub(super) const MAX_LINE_BYTES: u64 = 256 * 1024;
const MAX_PLACES: usize = 100;

/// What ties a line to the one before it.
#[derive(Deserialize)]
pub(super) struct Link {
    prev: Option<String>,
    event: String,
}

impl Link {
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    pub(super) fn hash(line: &[u8]) -> String {
        let (hash, mut digits) = (legate_protocol::sha256(line.strip_suffix(b"\n").unwrap_or(line)), [0; 64]);
        // Many times quicker than `hex::encode`, and this runs for every job.
        hex::encode_to_slice(hash, &mut digits).ok();
        String::from_utf8_lossy(&digits).into_owned()
    }
}

/// The full files and their numbers, oldest first.
pub(super) fn rotated_files(state_dir: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(state_dir)? {
        let path = entry?.path();
        let number = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("audit.")?.strip_suffix(".jsonl")?.parse().ok());
        files.extend(number.map(|number| (number, path)));
    }
    files.sort();
    Ok(files)
}

/// Hands each line of the record in `state_dir` to `visit`, oldest first. The agent may be running.
/// What is no link of the chain is handed over empty.
pub fn read_audit(state_dir: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    each_line(state_dir, |_, _, line| visit(Link::read(line).map_or(&[], |_| line)))
}

/// Every file of the record with its length, oldest first.
pub(super) fn open_files(state_dir: &Path) -> io::Result<Vec<(u64, File, PathBuf)>> {
    // Held only while the files are opened, so that no rotation falls between two of them.
    let _lock =
        open_existing(&state_dir.join("audit.lock")).and_then(|lock| lock.lock_shared().map(|()| lock));
    let paths = rotated_files(state_dir)?.into_iter().map(|(_, path)| path).chain([state_dir.join(CURRENT)]);
    paths.map(|path| open_existing(&path).and_then(|file| Ok((file.metadata()?.len(), file, path)))).collect()
}

/// The hash of a file's first line, which names it whatever it is called by now.
pub(super) fn name_of(file: &File) -> io::Result<String> {
    let mut first = Vec::new();
    BufReader::new(file.take(MAX_LINE_BYTES)).read_until(b'\n', &mut first)?;
    Ok(Link::hash(&first))
}

fn each_line(state_dir: &Path, mut visit: impl FnMut(&Path, usize, &[u8])) -> io::Result<()> {
    for (length, file, path) in open_files(state_dir)? {
        let (mut record, mut line, mut number) = (BufReader::new(file.take(length)), Vec::new(), 0);
        while record.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") {
                record.skip_until(b'\n')?;
            }
            number += 1;
            visit(&path, number, &line);
            line.clear();
        }
    }
    Ok(())
}

/// What the chain shows. A place is `FILE:LINE`, and at most 100 of each kind are listed.
#[derive(Debug, Default, Serialize)]
pub struct Verification {
    /// How many lines are in the chain.
    pub lines: u64,
    /// The hash of the last one.
    pub head: Option<String>,
    /// Where a line does not follow the one before it.
    pub breaks: Vec<String>,
    /// Where a crash left part of a line, which is no part of the chain.
    pub torn: Vec<String>,
    /// Where the line with the head that was given stands.
    pub head_found_at: Option<String>,
}

impl Verification {
    /// Whether no line was tampered with, and the head that was held, if any, is among them.
    pub fn is_whole(&self, held_head: Option<&str>) -> bool {
        self.breaks.is_empty() && (held_head.is_none() || self.head_found_at.is_some())
    }
}

/// Follows the chain through every file, and looks for `held_head` on the way.
pub fn verify_audit(state_dir: &Path, held_head: Option<&str>) -> io::Result<Verification> {
    let mut found = Verification::default();
    each_line(state_dir, |file, number, line| {
        let place = || format!("{}:{number}", file.display());
        let note = |places: &mut Vec<String>| places.extend((places.len() < MAX_PLACES).then(place));
        let Some(link) = Link::read(line) else {
            // No crash leaves a whole value, and other tools would take it for a line of the record.
            let first = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>().next();
            return note(if matches!(first, Some(Ok(_))) { &mut found.breaks } else { &mut found.torn });
        };
        let follows = if found.lines == 0 { link.event == "start" } else { link.prev == found.head };
        if !follows {
            note(&mut found.breaks);
        }
        (found.lines, found.head) = (found.lines + 1, Some(Link::hash(line)));
        if found.head.as_deref() == held_head {
            found.head_found_at = Some(place());
        }
    })?;
    Ok(found)
}
