//! Copies the audit log to standard output or to the systemd journal, for a log shipper.
//!
//! The copy has its own thread, because a slow reader can block either destination for any length of time.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use legate_policy::AuditCopy;
use legate_state::AuditFollower;
use tokio::sync::oneshot;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often the position in the log is saved. After a crash, the lines since the last save are copied again.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
const JOURNAL_FIELDS: &[u8] = b"SYSLOG_IDENTIFIER=legate-audit\nPRIORITY=6\nMESSAGE=";

pub(crate) struct AuditCopier {
    /// Dropping this sender stops the thread.
    running: SyncSender<()>,
    stopped: oneshot::Receiver<()>,
}

impl AuditCopier {
    pub(crate) fn start(destination: AuditCopy, state_dir: &Path) -> io::Result<Self> {
        let ((running, stop), (done, stopped)) = (mpsc::sync_channel(0), oneshot::channel());
        let (follower, socket) = (AuditFollower::resume(state_dir), UnixDatagram::unbound()?);
        let write = move |line: &[u8]| match destination {
            AuditCopy::Stdout => io::stdout().write_all(&[line, b"\n"].concat()),
            AuditCopy::Journal => {
                socket.send_to(&[JOURNAL_FIELDS, line, b"\n"].concat(), JOURNAL_SOCKET).map(drop)
            }
        };
        std::thread::Builder::new().name("audit-copy".into()).spawn(move || {
            copy(follower, write, &stop);
            done.send(()).ok();
        })?;
        Ok(Self { running, stopped })
    }

    /// Returns once the last line is copied.
    pub(crate) async fn finish(self) {
        drop(self.running);
        self.stopped.await.ok();
    }
}

fn copy(mut follower: AuditFollower, write: impl Fn(&[u8]) -> io::Result<()>, stop: &mpsc::Receiver<()>) {
    let (mut saved_at, mut was_failing) = (Instant::now(), false);
    loop {
        let is_last = stop.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout);
        let mut outcome = follower.read_new_lines(&write);
        if is_last || saved_at.elapsed() >= SAVE_INTERVAL {
            (outcome, saved_at) = (outcome.and(follower.save()), Instant::now());
        }
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::error!(
                "the audit log is not being copied ({error}); check `copy_to` under [audit]. The copy catches up when the problem is fixed"
            );
        }
        was_failing = outcome.is_err();
        if is_last {
            return;
        }
    }
}
