//! The dispatch log records which instance each write was sent to, so that a retry goes to the same instance.
//!
//! Entries are queued in memory, and queued entries share one commit to the `writes` table.

use std::sync::{Arc, OnceLock};

use legate_protocol::JobId;
use parking_lot::Mutex;

use super::{Database, DispatchEntry, DispatchState, RecordedWrite, SharedDatabase};
use crate::agent_id::AgentId;
use crate::error::Error;
use crate::limits;

/// This is several times what one second can add, but small enough not to delay other commits for long.
const PRUNE_BATCH_ROWS: u32 = 20_000;

#[derive(Clone)]
pub(crate) struct DispatchLog {
    store: SharedDatabase,
    waiting: Arc<Mutex<Batch>>,
}

#[derive(Default)]
struct Batch {
    entries: Vec<DispatchEntry>,
    ticket: CommitTicket,
}

/// Identifies a queued batch. After the flush, it holds whether the batch reached the disk.
#[derive(Clone, Default)]
pub(crate) struct CommitTicket(Arc<OnceLock<bool>>);

impl DispatchLog {
    pub(crate) fn new(store: SharedDatabase) -> Self {
        Self { store, waiting: Arc::default() }
    }

    /// Queues `entries` in one batch, without waiting. Entries are stored in the order in which they were
    /// queued.
    pub(crate) fn enqueue(&self, entries: impl IntoIterator<Item = DispatchEntry>) -> CommitTicket {
        let mut batch = self.waiting.lock();
        for entry in entries {
            // Dropping an update is safe, because the write then stays at `sent: "maybe"`. An `Assigned`
            // entry is never dropped, and the limit on jobs bounds their number.
            if matches!(entry.state, DispatchState::Assigned(_))
                || batch.entries.len() < limits::MAX_QUEUED_DISPATCH_UPDATES
            {
                batch.entries.push(entry);
            }
        }
        batch.ticket.clone()
    }

    /// Commits the batch of `ticket` if necessary, and returns whether that batch is on disk.
    pub(crate) async fn commit(&self, ticket: CommitTicket) -> bool {
        let dispatch_log = self.clone();
        let committed = self.store.with(move |database| {
            if ticket.0.get().is_none() {
                dispatch_log.flush(database);
            }
            Ok(ticket.0.get() == Some(&true))
        });
        committed.await.unwrap_or(false)
    }

    pub(crate) async fn find(&self, agent: &AgentId, id: &JobId) -> Result<Option<RecordedWrite>, Error> {
        let (dispatch_log, agent, id) = (self.clone(), agent.clone(), id.clone());
        let find = move |database: &mut Database| {
            if dispatch_log.waiting.lock().entries.iter().any(|entry| entry.id == id) {
                dispatch_log.flush(database);
            }
            database.read(|tables| tables.recorded_write(&agent, &id))
        };
        self.store.with(find).await
    }

    /// Commits the entries that no caller waits for, and prunes old writes.
    pub(crate) async fn flush_and_prune(&self) -> Result<(), Error> {
        let (dispatch_log, oldest) = (
            self.clone(),
            self.store.clock.seconds().saturating_sub_unsigned(limits::WRITE_RETENTION.as_secs()),
        );
        let work = move |database: &mut Database| {
            dispatch_log.flush(database);
            database.write(|tables| tables.prune_writes(oldest, PRUNE_BATCH_ROWS))
        };
        self.store.with(work).await
    }

    fn flush(&self, database: &mut Database) {
        let Batch { entries, ticket } = std::mem::take(&mut *self.waiting.lock());
        let now = self.store.clock.seconds();
        let stored =
            database.write(|tables| entries.iter().try_for_each(|entry| tables.record_dispatch(entry, now)));
        if let Err(error) = &stored {
            tracing::error!(
                error = ?error.to_string(),
                "cannot record which instance each write goes to, so writes are refused"
            );
        }
        ticket.0.set(stored.is_ok()).ok();
    }
}
