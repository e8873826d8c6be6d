//! The evidence archive (LEGATE-SEC-011). Before a file of the audit log is deleted, its evidence is copied
//! here, unchanged and in order.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use legate_policy::ByteSize;

use super::files::{EVIDENCE, LogFile};
use super::hash_links;
use super::scan::Scan;
use crate::StateDir;

/// Evidence expires one file at a time. So each file covers at most 1/32 of the size limit, and 1/32 of the
/// retention period.
pub(super) const FILES: u32 = 32;

pub(super) fn size(state_dir: &Path) -> io::Result<u64> {
    EVIDENCE.list(state_dir)?.iter().map(|(_, path)| Ok(path.symlink_metadata()?.len())).sum()
}

/// The hash of the archive's last line.
pub(super) fn head(state_dir: &Path) -> io::Result<Option<String>> {
    EVIDENCE.list(state_dir)?.iter().rev().find_map(|(_, path)| last_hash(path).transpose()).transpose()
}

pub(super) fn last_hash(file: &Path) -> io::Result<Option<String>> {
    let file = LogFile::open(file)?;
    file.find_backwards(file.length, |_, line| hash_links::evidence_head(line).flatten())
}

/// Copies the evidence from the scanned files to the archive, and returns once the copy is on disk.
pub(super) fn append(state: &StateDir, scans: &[Scan], evidence_size: ByteSize) -> io::Result<()> {
    let hashes = || scans.iter().flat_map(|scan| &scan.evidence).map(|(_, hash)| hash);
    if hashes().next().is_none() {
        return Ok(());
    }
    // After a crash, the first lines may already be in the archive.
    let head = head(state.path())?;
    let mut to_skip = hashes().position(|hash| Some(hash) == head.as_ref()).map_or(0, |at| at + 1);

    let file_size = evidence_size.0 as u64 / u64::from(FILES);
    let number = EVIDENCE.list(state.path())?.last().map_or(1, |(number, _)| *number);
    let mut file = state.open(&EVIDENCE.name(number))?;
    end_last_line(&state.path().join(EVIDENCE.name(number)), &file)?;
    if file.metadata()?.len() > file_size {
        file.sync_data()?;
        file = state.open(&EVIDENCE.name(number + 1))?;
    }
    let mut out = BufWriter::new(&file);
    for scan in scans {
        let (source, skipped) = (LogFile::open(&scan.path)?, to_skip.min(scan.evidence.len()));
        to_skip -= skipped;
        for (range, _) in &scan.evidence[skipped..] {
            let line = source.read_range(range)?;
            out.write_all(line.strip_suffix(b"\n").unwrap_or(&line))?;
            out.write_all(b"\n")?;
        }
    }
    out.flush()?;
    file.sync_data()
}

/// Repairs the file's last line, because a crash or a full disk may have interrupted a copy. A partial line
/// is removed, and is then copied again.
fn end_last_line(path: &Path, mut file: &std::fs::File) -> io::Result<()> {
    let last = LogFile::open(path)?.find_backwards(u64::MAX, |offset, line| {
        Some((offset, line.ends_with(b"\n"), hash_links::evidence_head(line).is_some()))
    })?;
    match last {
        Some((_, false, true)) => file.write_all(b"\n"),
        Some((offset, false, false)) => file.set_len(offset),
        _ => Ok(()),
    }
}
