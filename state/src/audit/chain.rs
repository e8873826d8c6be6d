//! The record's files. Each line names the hash of the one before it, across files too (LEGATE-SEC-011).
//!
//! The agent and a command may both append, so each append is made under a lock on the file system.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use jiff::Timestamp;
use legate_policy::AuditConfig;
use serde::Serialize;

use super::reader::{CURRENT, Link, rotated_files};
use crate::StateDir;

const FORMAT_VERSION: u32 = 1;
/// What `v` and `prev` add to a line.
const LINK_BYTES: usize = 80;
/// Enough to hold the last whole line, behind any torn ones.
const TAIL_BYTES: u64 = 1 << 20;

/// Lines that lack only their first two keys, which depend on what the file ends with.
#[derive(Debug, Default)]
pub(super) struct Unchained(Vec<u8>);

impl Unchained {
    pub(super) fn one(event: &'static str, facts: &impl Serialize) -> io::Result<Self> {
        let mut lines = Self(Vec::with_capacity(512));
        lines.push(event, facts).map(|_| lines)
    }

    /// Says about how long the line will be.
    pub(super) fn push(&mut self, event: &'static str, facts: &impl Serialize) -> io::Result<usize> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            time: Timestamp,
            event: &'static str,
            #[serde(flatten)]
            facts: &'a T,
        }
        let start = self.0.len();
        serde_json::to_writer(&mut self.0, &Line { time: Timestamp::now(), event, facts })
            .inspect_err(|_| self.0.truncate(start))?;
        self.0.push(b'\n');
        Ok(self.0.len() - start + LINK_BYTES)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(super) fn count(&self) -> usize {
        memchr::memchr_iter(b'\n', &self.0).count()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

#[derive(Debug)]
pub(super) struct Chain {
    state: StateDir,
    limits: AuditConfig,
    lock: File,
    pub(super) tail: Tail,
}

/// The current file, as this process last left it.
#[derive(Debug)]
pub(super) struct Tail {
    pub(super) file: Arc<File>,
    pub(super) head: Option<String>,
    inode: u64,
    length: u64,
    /// A crash left it in the middle of a line.
    is_torn: bool,
}

impl Chain {
    pub(super) fn open(state: &StateDir, limits: AuditConfig) -> io::Result<Self> {
        Ok(Self { state: state.clone(), limits, lock: state.open("audit.lock")?, tail: Tail::read(state)? })
    }

    /// After a failure, `lines` holds those that are not in the record.
    pub(super) fn append(&mut self, lines: &mut Unchained) -> io::Result<()> {
        self.lock.lock()?;
        let mut appended = Ok(());
        while appended.is_ok() && lines.bytes() > 0 {
            appended =
                self.make_ready().and_then(|()| self.tail.write(lines, self.limits.file_size.0 as u64));
        }
        self.lock.unlock().and(appended)
    }

    fn make_ready(&mut self) -> io::Result<()> {
        let current = self.state.path().join(CURRENT);
        if !fs::metadata(&current)
            .is_ok_and(|now| (now.ino(), now.len()) == (self.tail.inode, self.tail.length))
        {
            self.tail = Tail::read(&self.state)?;
        }
        if self.tail.length >= self.limits.file_size.0 as u64 {
            self.tail.file.sync_data()?;
            let older = rotated_files(self.state.path())?;
            let number = older.last().map_or(1, |(number, _)| number + 1);
            fs::rename(current, self.state.path().join(format!("audit.{number:06}.jsonl")))?;
            for (_, file) in older.iter().rev().skip(self.limits.keep_files.get() as usize - 1) {
                fs::remove_file(file)?;
            }
            self.tail = Tail::read(&self.state)?;
        }
        // Without it, lines cut from the top of the oldest file could not be missed.
        if self.tail.length == 0 {
            self.tail.write(&mut Unchained::one("start", &())?, u64::MAX)?;
        }
        Ok(())
    }
}

impl Tail {
    fn read(state: &StateDir) -> io::Result<Self> {
        let file = state.open(CURRENT)?;
        let (found, ending) = (file.metadata()?, ending_of(&file)?);
        let head = match (last_hash(&ending), rotated_files(state.path())?.last()) {
            (None, Some((_, previous))) => {
                last_hash(&ending_of(&crate::directory::open_existing(previous)?)?)
            }
            (head, _) => head,
        };
        let is_torn = ending.last().is_some_and(|&byte| byte != b'\n');
        Ok(Self { file: file.into(), head, inode: found.ino(), length: found.len(), is_torn })
    }

    /// Moves lines into the file with one call, up to the one that takes it to `full_at`.
    fn write(&mut self, lines: &mut Unchained, full_at: u64) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(lines.bytes() + lines.count() * LINK_BYTES + 1);
        bytes.extend(self.is_torn.then_some(b'\n'));
        let (mut head, mut taken) = (self.head.clone(), 0);
        for end in memchr::memchr_iter(b'\n', &lines.0) {
            let start = bytes.len();
            match &head {
                Some(hash) => write!(bytes, r#"{{"v":{FORMAT_VERSION},"prev":"{hash}","#)?,
                None => write!(bytes, r#"{{"v":{FORMAT_VERSION},"prev":null,"#)?,
            }
            bytes.extend_from_slice(&lines.0[taken + 1..=end]);
            (head, taken) = (Some(Link::hash(&bytes[start..])), end + 1);
            if self.length + bytes.len() as u64 >= full_at {
                break;
            }
        }
        // On a full disk, the part that did fit is taken back.
        (&*self.file).write_all(&bytes).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        (self.head, self.is_torn) = (head, false);
        self.length += bytes.len() as u64;
        lines.0.drain(..taken);
        Ok(())
    }
}

fn ending_of(file: &File) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    let mut ending = vec![0; length.min(TAIL_BYTES) as usize];
    let start = length - ending.len() as u64;
    file.read_exact_at(&mut ending, start).map(|()| ending)
}

fn last_hash(ending: &[u8]) -> Option<String> {
    ending.rsplit(|&byte| byte == b'\n').find(|line| Link::read(line).is_some()).map(Link::hash)
}
