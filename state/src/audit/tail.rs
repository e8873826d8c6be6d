//! The end of the current file, where lines get their hash links and are appended (LEGATE-SEC-011).

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::archive;
use super::batch::{Batch, Keep, PREFIX_BYTES};
use super::files::{CURRENT, LogFile, ROTATED};
use super::hash_links::{self, HashLinks};
use crate::StateDir;

const FORMAT_VERSION: u32 = 1;
/// The audit log counts as writable only if this much disk space is free. With space for just one line, a
/// nearly full disk would alternate between passing and failing.
const RESERVE_BYTES: u64 = 64 << 10;

/// The agent and instance that an audit log belongs to. If a command does not know a value, the value is
/// taken from the last audit line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Author {
    /// The agent's id.
    pub agent: Option<String>,
    /// The instance, which tells replicas apart.
    pub instance: Option<String>,
}

/// The current file, as this process last left it.
#[derive(Debug)]
pub(super) struct Tail {
    pub(super) file: Arc<File>,
    pub(super) length: u64,
    pub(super) head: Option<String>,
    pub(super) evidence_head: Option<String>,
    /// `agent` and `instance` as JSON members.
    author: String,
    inode: u64,
    /// Whether a crash left a partial line at the end of the file.
    is_torn: bool,
}

impl Tail {
    pub(super) fn read(state: &StateDir, author: &Author) -> io::Result<Self> {
        let file = state.open(CURRENT)?;
        let current = LogFile::open(&state.path().join(CURRENT))?;
        let previous = ROTATED.list(state.path())?.pop().map(|(_, path)| LogFile::open(&path)).transpose()?;
        let (mut last_line, mut evidence_head) = (None, None);
        for file in [&current].into_iter().chain(&previous) {
            if last_line.is_none() {
                last_line =
                    file.find_backwards(file.length, |_, line| HashLinks::read(line).map(|_| line.to_vec()))?;
                evidence_head =
                    file.find_backwards(file.length, |_, line| hash_links::evidence_head(line))?;
            }
        }
        let last: Author =
            last_line.as_ref().and_then(|line| serde_json::from_slice(line).ok()).unwrap_or_default();
        let author = serde_json::to_string(&Author {
            agent: author.agent.clone().or(last.agent),
            instance: author.instance.clone().or(last.instance),
        })?;
        Ok(Self {
            inode: file.metadata()?.ino(),
            file: file.into(),
            length: current.length,
            head: last_line.as_deref().map(hash_links::hash),
            evidence_head: evidence_head.map_or_else(|| archive::head(state.path()), Ok)?,
            author: author[1..author.len() - 1].into(),
            is_torn: current.length > 0
                && current.read_range(&(current.length - 1..current.length))? != b"\n",
        })
    }

    /// Returns false once another process has appended to the file or rotated it.
    pub(super) fn is_up_to_date(&self, state: &StateDir) -> bool {
        fs::metadata(state.path().join(CURRENT))
            .is_ok_and(|now| (now.ino(), now.len()) == (self.inode, self.length))
    }

    /// Reserves disk space for the next lines. If the file system cannot reserve space, the next write
    /// detects a full disk.
    pub(super) fn reserve(&self) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, RESERVE_BYTES) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT)) => Err(full.into()),
            _ => Ok(()),
        }
    }

    /// Moves lines from `batch` to the file in one write. It stops after the line that brings the file's
    /// length to `full_at`.
    pub(super) fn write(&mut self, batch: &mut Batch, full_at: u64) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(batch.bytes() + batch.count() * PREFIX_BYTES);
        bytes.extend(self.is_torn.then_some(b'\n'));
        let (mut head, mut evidence_head, mut taken) = (self.head.clone(), None, 0);
        for (members, keep) in batch.lines() {
            let (start, starts_file) = (bytes.len(), self.length == 0 && taken == 0);
            write!(bytes, r#"{{"v":{FORMAT_VERSION},"#)?;
            write_link(&mut bytes, "prev", head.as_ref());
            if keep == Keep::AsEvidence || starts_file {
                write_link(
                    &mut bytes,
                    "prev_evidence",
                    evidence_head.as_ref().or(self.evidence_head.as_ref()),
                );
            }
            for part in [self.author.as_bytes(), b",", members, b"\n"] {
                bytes.extend_from_slice(part);
            }
            (head, taken) = (Some(hash_links::hash(&bytes[start..])), taken + 1);
            if keep == Keep::AsEvidence {
                evidence_head.clone_from(&head);
            }
            if self.length + bytes.len() as u64 >= full_at {
                break;
            }
        }
        // On a full disk, the part that was written is removed again.
        (&*self.file).write_all(&bytes).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.evidence_head = evidence_head.or(self.evidence_head.take());
        (self.head, self.is_torn) = (head, false);
        self.length += bytes.len() as u64;
        batch.remove_first(taken);
        Ok(())
    }
}

fn write_link(line: &mut Vec<u8>, key: &str, hash: Option<&String>) {
    // This runs for every job, so it avoids the cost of `write!`.
    let mut push = |text: &str| line.extend_from_slice(text.as_bytes());
    match hash {
        Some(hash) => ["\"", key, "\":\"", hash, "\","].into_iter().for_each(&mut push),
        None => ["\"", key, "\":null,"].into_iter().for_each(&mut push),
    }
}
