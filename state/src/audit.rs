//! The audit record: one JSON line per job, and one more before each write (LEGATE-SEC-011).
//!
//! [`JobFacts`] has no place for a query, a header or a body.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use legate_protocol::{JobId, Sent};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{StateDir, StateError};

const FORMAT_VERSION: u32 = 1;

/// What is known of a job. The facts of a gate that it did not reach are null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobFacts {
    /// Who asked.
    pub consumer: Option<String>,
    /// The connection that was asked for, or found by origin.
    pub connection: Option<String>,
    /// The device, of a connection that is for devices.
    pub device: Option<String>,
    /// The method.
    pub method: Option<&'static str>,
    /// Scheme, host and port.
    pub origin: Option<String>,
    /// The address that was dialled or, failing that, judged.
    pub address: Option<IpAddr>,
    /// The path, without its query.
    pub path: Option<String>,
    /// The allowlist rule that decided.
    pub rule: Option<String>,
    /// `read`, `write_reversible` or `write_irreversible`.
    pub class: Option<&'static str>,
    /// `ok`, or the error's code.
    pub outcome: Option<&'static str>,
    /// The error's reason.
    pub reason: Option<String>,
    /// The target's status.
    pub status: Option<u16>,
    /// Whether the request left.
    pub sent: Option<Sent>,
    /// How many places were scrubbed.
    pub redactions: Option<u64>,
    /// From the job's arrival to its result.
    pub duration_ms: Option<f64>,
}

#[derive(Serialize)]
struct Line<'a, T> {
    v: u32,
    time: Timestamp,
    event: &'static str,
    #[serde(flatten)]
    facts: &'a T,
}

#[derive(Serialize)]
struct OfJob<'a> {
    id: &'a JobId,
    #[serde(flatten)]
    facts: &'a JobFacts,
}

/// `audit.jsonl`, open for appending.
#[derive(Debug)]
pub struct Audit {
    path: PathBuf,
    file: Arc<File>,
    /// Whether the file may end in the middle of a line.
    torn: Mutex<bool>,
    appended: AtomicU64,
    /// How many of the appended lines are known to be on the disk.
    synced: tokio::sync::Mutex<u64>,
}

impl Audit {
    /// Opens the record, or starts it.
    pub fn open(state: &StateDir) -> Result<Self, StateError> {
        let path = state.path().join("audit.jsonl");
        let open = || {
            let file = state.open("audit.jsonl")?;
            Ok((ends_mid_line(&file)?, file))
        };
        let (torn, file) = open().map_err(StateError::at(&path))?;
        Ok(Self { path, file: file.into(), torn: torn.into(), appended: 0.into(), synced: 0.into() })
    }

    /// Records how a job ended.
    pub fn job(&self, id: &JobId, facts: &JobFacts) -> Result<(), StateError> {
        self.append("job", &OfJob { id, facts }).map(drop).map_err(StateError::at(&self.path))
    }

    /// Records that a write is about to be sent, and returns once that is on the disk.
    pub async fn intent(&self, id: &JobId, facts: &JobFacts) -> Result<(), StateError> {
        self.note("intent", &OfJob { id, facts }).await
    }

    /// Records any other event, such as a change of policy or of a pin, and returns once it is on the disk.
    pub async fn note(&self, event: &'static str, facts: &impl Serialize) -> Result<(), StateError> {
        let durable = async { self.sync_through(self.append(event, facts)?).await };
        durable.await.map_err(StateError::at(&self.path))
    }

    /// Returns the count of lines so far.
    fn append(&self, event: &'static str, facts: &impl Serialize) -> io::Result<u64> {
        let mut torn = self.torn.lock();
        let mut line = Vec::with_capacity(512);
        line.extend((*torn && ends_mid_line(&self.file)?).then_some(b'\n'));
        serde_json::to_writer(&mut line, &Line { v: FORMAT_VERSION, time: Timestamp::now(), event, facts })?;
        line.push(b'\n');
        let written = (&*self.file).write_all(&line);
        *torn = written.is_err();
        written.map(|()| self.appended.fetch_add(1, Ordering::SeqCst) + 1)
    }

    /// Writes that wait together share one flush.
    async fn sync_through(&self, line: u64) -> io::Result<()> {
        let mut synced = self.synced.lock().await;
        if *synced < line {
            let (file, appended) = (self.file.clone(), self.appended.load(Ordering::SeqCst));
            tokio::task::spawn_blocking(move || file.sync_data()).await??;
            *synced = appended;
        }
        Ok(())
    }
}

fn ends_mid_line(file: &File) -> io::Result<bool> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte != *b"\n")
}
