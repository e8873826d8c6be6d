//! The queue of writes that wait for a person's approval (LEGATE-SEC-019).
//!
//! The only thing from the link that can approve a write is an approver's signature.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use legate_policy::{Approver, Connection};
use legate_protocol::{ApproverSignature, Challenge, Code};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::refusal::Refusal;

const MAX_WRITES: usize = 128;
const MAX_WRITES_PER_CONNECTION: usize = 32;
/// The largest write fits in this, and the queue still takes only a small part of the memory budget.
const MAX_BYTES: usize = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(30);
const MAX_SIGNATURE_VALIDITY_MS: u64 = 3_600_000;
/// Attempts are limited because each one hashes the whole request.
const MAX_BAD_SIGNATURES: u8 = 5;
const CODE_LENGTH: usize = 12;

/// A write that waits for approval, as an admin sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingWrite {
    /// Identifies this wait. The job's id cannot do that, because the platform could reuse the id for another write.
    pub code: String,
    /// The origin that the write would go to.
    pub origin: String,
    /// The path as the audit log has it, with the connection's masks applied.
    #[serde(skip)]
    pub audit_path: Option<String>,
    /// What the connection would add to the request. Each secret appears by its name, not its value.
    pub additions: Vec<String>,
    /// The time at which the write is denied, if nobody has decided by then.
    pub until: Timestamp,
    /// The request to approve.
    pub request: Challenge,
}

/// What the platform is told when a write begins to wait.
#[derive(Clone, Debug)]
pub struct ApprovalNotice {
    /// See [`WaitingWrite::code`].
    pub code: String,
    /// The time at which the write is denied, if nobody has decided by then.
    pub until: Instant,
    /// The challenge that an approver may sign. It is empty if the connection has no approvers.
    pub challenge: Bytes,
}

/// The name of whoever approved a write, or the refusal.
pub(crate) type Decision = Result<String, Refusal>;

/// An approval that is kept in case the job goes through the gates again. It remains valid only for the same version
/// of the connection and the same origin.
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

/// The writes that wait for approval, oldest first.
#[derive(Default)]
pub struct ApprovalQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    is_closed: bool,
}

/// A write's slot in the queue. Dropping this value removes the write from the queue.
pub(crate) struct QueueEntry<'a> {
    queue: &'a ApprovalQueue,
    pub(crate) notice: ApprovalNotice,
    pub(crate) decision: oneshot::Receiver<Decision>,
}

impl ApprovalQueue {
    /// Returns every waiting write.
    pub fn list(&self) -> Vec<WaitingWrite> {
        self.0.lock().entries.iter().map(|entry| entry.write.clone()).collect()
    }

    /// Whether the write with this code is still waiting.
    pub fn has(&self, code: &str) -> bool {
        self.0.lock().entries.iter().any(|entry| entry.write.code == code)
    }

    /// The number of waiting writes.
    pub fn count(&self) -> usize {
        self.0.lock().entries.len()
    }

    /// Approves or denies the write with this code, in the name of `admin`. Returns the write if it was still
    /// waiting.
    pub fn decide(&self, code: &str, is_allowed: bool, admin: &str) -> Option<WaitingWrite> {
        let entry = self.take(code)?;
        let denial = || Refusal::new(Code::ConfirmDenied, "denied", format!("{admin} denied the write"));
        entry.decided.send(is_allowed.then(|| admin.to_owned()).ok_or_else(denial)).ok().map(|()| entry.write)
    }

    /// Approves a write if an approver has signed exactly that write. The error is the reason that the platform gets.
    pub fn apply_signature(&self, signature: &ApproverSignature) -> Result<(), &'static str> {
        let entries = &mut self.0.lock().entries;
        let index =
            entries.iter().position(|entry| entry.write.request.id == signature.id).ok_or("not_waiting")?;
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        if !(now..=now + MAX_SIGNATURE_VALIDITY_MS).contains(&signature.expires_at) {
            return Err("expired");
        }
        let entry = &mut entries[index];
        let approvers = entry.connection.confirm.as_ref().map_or(&[][..], |settings| &settings.approvers);
        let message = Challenge::message(&entry.write.request.to_json(), signature.expires_at);
        let signer = Approver::who_signed(approvers, &message, &signature.signature).map(Approver::name);
        entry.bad_signatures += u8::from(signer.is_none());
        let (decision, outcome) = match signer {
            Some(name) => (Ok(format!("approver {name}")), Ok(())),
            None if entry.bad_signatures < MAX_BAD_SIGNATURES => return Err("signature"),
            None => (
                Err(Refusal::new(
                    Code::ConfirmDenied,
                    "signature",
                    "the write received too many bad signatures",
                )),
                Err("signature"),
            ),
        };
        entries.remove(index).decided.send(decision).map_err(|_| "not_waiting").and(outcome)
    }

    pub(crate) fn deny_all(&self, refusal: &Refusal) {
        self.0.lock().entries.drain(..).for_each(|entry| drop(entry.decided.send(Err(refusal.clone()))));
    }

    /// Refuses all waiting writes, and any that come later, with `draining`. Another replica can then take them.
    pub fn close(&self) {
        let mut queue = self.0.lock();
        queue.is_closed = true;
        queue.entries.drain(..).for_each(|entry| drop(entry.decided.send(Err(draining()))));
    }

    pub(crate) fn enter(
        &self,
        request: Challenge,
        origin: String,
        audit_path: Option<&str>,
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
        if queue.entries.len() >= MAX_WRITES
            || of_connection >= MAX_WRITES_PER_CONNECTION
            || bytes > MAX_BYTES
        {
            let detail = "too many writes wait for a person; approve or deny them with `legate confirms`";
            return Err(Refusal::new(Code::Busy, "confirms", detail).retry_after(RETRY_AFTER));
        }
        let has_approvers =
            connection.confirm.as_ref().is_some_and(|settings| !settings.approvers.is_empty());
        let challenge = if has_approvers { request.to_json().into() } else { Bytes::new() };
        let (code, (decided, decision)) =
            (request.nonce.chars().take(CODE_LENGTH).collect::<String>(), oneshot::channel());
        let left = until.saturating_duration_since(Instant::now());
        let write = WaitingWrite {
            additions: connection.credential.additions().map(|(text, _)| text).collect(),
            code: code.clone(),
            origin,
            audit_path: audit_path.map(str::to_owned),
            until: Timestamp::now() + left,
            request,
        };
        queue.entries.push(Entry { write, connection: connection.clone(), bad_signatures: 0, decided });
        Ok(QueueEntry { queue: self, notice: ApprovalNotice { code, until, challenge }, decision })
    }

    fn take(&self, code: &str) -> Option<Entry> {
        let entries = &mut self.0.lock().entries;
        entries.iter().position(|entry| entry.write.code == code).map(|index| entries.remove(index))
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.queue.take(&self.notice.code);
    }
}

fn draining() -> Refusal {
    Refusal::plain(Code::Draining, "the agent is shutting down, so no write can wait for approval")
}
