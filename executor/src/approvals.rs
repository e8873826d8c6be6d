//! The writes that wait for a person (LEGATE-SEC-019). Nothing on the link can say yes here, short of
//! an approver's signature.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use legate_policy::{Approver, Connection};
use legate_protocol::{Challenge, Code, Release};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::refusal::Refusal;

const MOST_WRITES: usize = 128;
const MOST_OF_ONE_CONNECTION: usize = 32;
/// Room for the largest write, and little of the byte budget besides.
const MOST_BYTES: usize = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(30);
const LONGEST_VALIDITY_MS: u64 = 3_600_000;
/// Each try hashes the whole request.
const MOST_BAD_SIGNATURES: u8 = 5;
const CODE_LENGTH: usize = 12;

/// A waiting write, as its admin sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingWrite {
    /// Names this one wait. The platform chooses a job's id, and could give it to another write meanwhile.
    pub code: String,
    /// Where it would go.
    pub origin: String,
    /// What the connection would add, with each secret by its name.
    pub additions: Vec<String>,
    /// When it is denied, if nobody has answered.
    pub until: Timestamp,
    /// The request.
    pub request: Challenge,
}

/// What the platform is told when a write begins to wait.
#[derive(Clone, Debug)]
pub struct Notice {
    /// See [`WaitingWrite::code`].
    pub code: String,
    /// When it is denied, if nobody has answered.
    pub until: Instant,
    /// What an approver may sign. It is empty if the connection has none.
    pub challenge: Bytes,
}

/// Who said yes, or why the answer is no.
pub(crate) type Decision = Result<String, Refusal>;

/// A yes, kept for when the job is judged again. It holds only for the same request on the same grant.
pub(crate) struct Approval {
    pub(crate) by: String,
    pub(crate) connection: Arc<Connection>,
    pub(crate) origin: String,
}

struct Entry {
    write: WaitingWrite,
    connection: Arc<Connection>,
    bad_signatures: u8,
    decided: oneshot::Sender<Decision>,
}

/// The queue, oldest first.
#[derive(Default)]
pub struct ApprovalQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    is_closed: bool,
}

/// A write's place in the queue, given up on drop.
pub(crate) struct QueueEntry<'a> {
    room: &'a ApprovalQueue,
    pub(crate) notice: Notice,
    pub(crate) decision: oneshot::Receiver<Decision>,
}

impl ApprovalQueue {
    /// Every waiting write.
    pub fn list(&self) -> Vec<WaitingWrite> {
        self.0.lock().entries.iter().map(|entry| entry.write.clone()).collect()
    }

    /// Whether the write with that code still waits.
    pub fn has(&self, code: &str) -> bool {
        self.0.lock().entries.iter().any(|entry| entry.write.code == code)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.lock().entries.len()
    }

    /// Answers the write with that code in the name of `admin`, and returns it if it still waited.
    pub fn decide(&self, code: &str, is_allowed: bool, admin: &str) -> Option<WaitingWrite> {
        let entry = self.take(code)?;
        let denial = || Refusal::new(Code::ConfirmDenied, "denied", format!("{admin} said no"));
        entry.decided.send(is_allowed.then(|| admin.to_owned()).ok_or_else(denial)).ok().map(|()| entry.write)
    }

    /// Lets a write go if an approver has signed exactly that. The error is a word for the platform.
    pub fn release(&self, release: &Release) -> Result<(), &'static str> {
        let entries = &mut self.0.lock().entries;
        let index =
            entries.iter().position(|entry| entry.write.request.id == release.id).ok_or("not_waiting")?;
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        if !(now..=now + LONGEST_VALIDITY_MS).contains(&release.expires_at) {
            return Err("expired");
        }
        let entry = &mut entries[index];
        let approvers = entry.connection.asking.as_ref().map_or(&[][..], |asking| &asking.approvers);
        let message = Challenge::message(&entry.write.request.to_json(), release.expires_at);
        let signer = Approver::who_signed(approvers, &message, &release.signature).map(Approver::name);
        entry.bad_signatures += u8::from(signer.is_none());
        let (decision, outcome) = match signer {
            Some(name) => (Ok(format!("approver {name}")), Ok(())),
            None if entry.bad_signatures < MOST_BAD_SIGNATURES => return Err("signature"),
            None => (
                Err(Refusal::new(Code::ConfirmDenied, "signature", "too many bad signatures came for it")),
                Err("signature"),
            ),
        };
        entries.remove(index).decided.send(decision).map_err(|_| "not_waiting").and(outcome)
    }

    pub(crate) fn deny_all(&self, why: &Refusal) {
        self.0.lock().entries.drain(..).for_each(|entry| drop(entry.decided.send(Err(why.clone()))));
    }

    /// Hands them all back, and any that come later, so that another replica can take them.
    pub fn close(&self) {
        let mut queue = self.0.lock();
        queue.is_closed = true;
        queue.entries.drain(..).for_each(|entry| drop(entry.decided.send(Err(draining()))));
    }

    pub(crate) fn enter(
        &self,
        request: Challenge,
        origin: String,
        connection: &Arc<Connection>,
        until: Instant,
    ) -> Result<QueueEntry<'_>, Refusal> {
        let mut queue = self.0.lock();
        if queue.is_closed {
            return Err(draining());
        }
        let of_connection =
            queue.entries.iter().filter(|entry| entry.connection.name == connection.name).count();
        let requests = queue.entries.iter().map(|entry| &entry.write.request).chain([&request]);
        let bytes: usize = requests.map(|request| request.body_base64.len()).sum();
        if queue.entries.len() >= MOST_WRITES || of_connection >= MOST_OF_ONE_CONNECTION || bytes > MOST_BYTES
        {
            let detail = "too many writes wait for a person; answer them with `legate confirms`";
            return Err(Refusal::new(Code::Busy, "confirms", detail).retry_after(RETRY_AFTER));
        }
        let has_approvers = connection.asking.as_ref().is_some_and(|asking| !asking.approvers.is_empty());
        let challenge = if has_approvers { request.to_json().into() } else { Bytes::new() };
        let (code, (decided, decision)) =
            (request.nonce.chars().take(CODE_LENGTH).collect::<String>(), oneshot::channel());
        let left = until.saturating_duration_since(Instant::now());
        let write = WaitingWrite {
            additions: connection.credential.additions().map(|(words, _)| words).collect(),
            code: code.clone(),
            origin,
            until: Timestamp::now() + left,
            request,
        };
        queue.entries.push(Entry { write, connection: connection.clone(), bad_signatures: 0, decided });
        Ok(QueueEntry { room: self, notice: Notice { code, until, challenge }, decision })
    }

    fn take(&self, code: &str) -> Option<Entry> {
        let entries = &mut self.0.lock().entries;
        entries.iter().position(|entry| entry.write.code == code).map(|index| entries.remove(index))
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.room.take(&self.notice.code);
    }
}

fn draining() -> Refusal {
    Refusal::plain(Code::Draining, "the agent is shutting down, so nobody can be asked")
}
