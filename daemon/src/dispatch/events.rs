//! Sends an event on the link, and waits for its receipt.

use std::time::Duration;

use legate_protocol::{AgentRecord, HookEvent, JobId, ReceiptStatus, Reservation};
use legate_redact::Redacted;
use tokio::sync::oneshot;

use super::Dispatcher;

/// Gitea gives up on a delivery after 5 s, and should hear before then that it failed.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(4);

/// Forgets the event when its sender disconnects.
struct Waiting<'d>(&'d Dispatcher, JobId);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.receipts.lock().remove(&self.1);
    }
}

impl Dispatcher {
    /// Returns `None` if there is no link, or if no receipt comes in time.
    pub(crate) async fn relay(&self, event: HookEvent, body: &Redacted) -> Option<ReceiptStatus> {
        let ((sender, receipt), _waiting) = (oneshot::channel(), Waiting(self, event.id.clone()));
        self.0.receipts.lock().insert(event.id.clone(), sender);
        self.send_unsolicited(AgentRecord::Event(event).encode(body.as_bytes()).ok()?)?;
        tokio::time::timeout(RECEIPT_TIMEOUT, receipt).await.ok()?.ok()
    }

    /// Reserves part of the memory budget.
    pub(crate) fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.0.budget.reserve(bytes)
    }
}
