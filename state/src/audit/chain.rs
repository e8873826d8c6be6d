//! Appends to the audit log, and rotates its files without losing evidence (LEGATE-SEC-011).
//!
//! The agent and a command may both append, so each change is made under a file lock.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use legate_policy::AuditConfig;
use serde_json::{Map, Value, json};

use super::archive;
use super::batch::{Batch, Keep};
use super::files::{CURRENT, LOCK, LogFile, ROTATED};
use super::hash_links::START;
use super::scan::Scan;
use super::tail::{Author, Tail};
use super::totals::Totals;
use crate::StateDir;

#[derive(Debug)]
pub(super) struct Chain {
    state: StateDir,
    config: AuditConfig,
    author: Author,
    lock: File,
    pub(super) tail: Tail,
    /// The size of the evidence archive.
    pub(super) archived_bytes: u64,
    /// The scan of the next file to be deleted, if that file has been read in advance.
    pub(super) scanned: Option<Scan>,
}

impl Chain {
    pub(super) fn open(state: &StateDir, config: AuditConfig, author: Author) -> io::Result<Self> {
        let lock = state.open(LOCK)?;
        lock.lock()?;
        let (tail, archived_bytes) = (Tail::read(state, &author)?, archive::size(state.path())?);
        lock.unlock()?;
        Ok(Self { state: state.clone(), config, author, lock, tail, archived_bytes, scanned: None })
    }

    /// Appends the lines in `batch`. After a failure, `batch` holds the lines that were not written.
    pub(super) fn append(&mut self, batch: &mut Batch) -> io::Result<()> {
        self.locked(|chain| {
            while batch.count() > 0 {
                chain.rotate_if_needed()?;
                chain.tail.write(batch, chain.config.file_size.0 as u64)?;
            }
            Ok(())
        })
    }

    /// Checks that more lines could be written.
    pub(super) fn probe(&mut self) -> io::Result<()> {
        self.locked(|chain| chain.rotate_if_needed().and_then(|()| chain.tail.reserve()))
    }

    /// Deletes files of the archive. An `expiry` line is written first, so that `verify` can tell the
    /// deletion from tampering.
    pub(super) fn expire(&mut self, files: &[PathBuf]) -> io::Result<()> {
        self.locked(|chain| {
            chain.rotate_if_needed()?;
            for file in files {
                let facts = json!({ "through": archive::last_hash(file)? });
                chain.tail.write(&mut Batch::one("expiry", Keep::AsEvidence, &facts)?, u64::MAX)?;
                chain.tail.file.sync_data()?;
                fs::remove_file(file)?;
                chain.archived_bytes = archive::size(chain.state.path())?;
            }
            Ok(())
        })
    }

    /// The file that the next rotation will delete, if any.
    pub(super) fn next_to_delete(&self) -> io::Result<Option<PathBuf>> {
        let rotated = ROTATED.list(self.state.path())?;
        let is_at_limit = rotated.len() >= self.config.keep_files.get() as usize;
        Ok(rotated.into_iter().next().filter(|_| is_at_limit).map(|(_, path)| path))
    }

    fn locked(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.lock.lock()?;
        let outcome = work(self);
        self.lock.unlock().and(outcome)
    }

    fn rotate_if_needed(&mut self) -> io::Result<()> {
        if !self.tail.is_up_to_date(&self.state) {
            self.tail = Tail::read(&self.state, &self.author)?;
            self.archived_bytes = archive::size(self.state.path())?;
        }
        if self.tail.length >= self.config.file_size.0 as u64 {
            self.tail.file.sync_data()?;
            let number = ROTATED.list(self.state.path())?.last().map_or(1, |(number, _)| number + 1);
            fs::rename(self.state.path().join(CURRENT), self.state.path().join(ROTATED.name(number)))?;
            self.tail = Tail::read(&self.state, &self.author)?;
        }
        if self.tail.length == 0 { self.start_file() } else { Ok(()) }
    }

    /// Writes the first lines of an empty current file, and deletes the files beyond `keep_files`.
    ///
    /// A file is deleted only after its evidence and its totals are on disk. After a crash, the next rotation
    /// finishes the work.
    fn start_file(&mut self) -> io::Result<()> {
        let rotated = ROTATED.list(self.state.path())?;
        let surplus = &rotated[..rotated.len().saturating_sub(self.config.keep_files.get() as usize)];
        let mut scans = Vec::new();
        for (_, path) in surplus {
            scans.push(self.scanned.take_if(|scan| scan.is_of(path)).map_or_else(|| Scan::of(path), Ok)?);
        }
        let saved = self.save_evidence_and_totals(&scans, rotated.last().map(|(_, path)| path));
        if saved.is_err() {
            // Keep the scan, because on a full disk this step is retried for each job.
            self.scanned = scans.into_iter().next();
            return saved;
        }
        surplus.iter().try_for_each(|(_, path)| fs::remove_file(path))
    }

    fn save_evidence_and_totals(&mut self, scans: &[Scan], previous: Option<&PathBuf>) -> io::Result<()> {
        archive::append(&self.state, scans, self.config.evidence_size)?;
        self.archived_bytes = archive::size(self.state.path())?;

        let mut totals = previous.map_or_else(|| Ok(Totals::default()), |file| Totals::carried_by(file))?;
        let counted = scans.iter().position(|scan| totals.ends_with_file(&scan.id)).map_or(0, |at| at + 1);
        scans[counted..].iter().for_each(|scan| totals.add_file(&scan.id, &scan.totals));
        // The `start` line makes it detectable when lines are removed from the top of the oldest file.
        let mut first_lines = Batch::one(START, Keep::WithFile, &())?;
        totals.write(&mut first_lines)?;
        self.tail.write(&mut first_lines, u64::MAX)?;

        scans.iter().try_for_each(|scan| self.migrate(scan))?;
        if scans.is_empty() { Ok(()) } else { self.tail.file.sync_data() }
    }

    /// Writes old evidence again, so that it joins the evidence chain. This applies to lines from a release
    /// that had no evidence chain.
    fn migrate(&mut self, scan: &Scan) -> io::Result<()> {
        let file = LogFile::open(&scan.path)?;
        for range in &scan.unlinked_evidence {
            let mut line: Map<String, Value> = serde_json::from_slice(&file.read_range(range)?)?;
            line.retain(|key, _| !["v", "prev", "agent"].contains(&key.as_str()));
            line.insert("migrated".into(), true.into());
            let mut batch = Batch::default();
            batch.push_object(Keep::AsEvidence, &line)?;
            self.tail.write(&mut batch, u64::MAX)?;
        }
        Ok(())
    }
}
