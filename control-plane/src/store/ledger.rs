//! Entries on their way to the `writes` table. Those that wait together share one commit.

use std::sync::{Arc, OnceLock};

use legate_protocol::JobId;
use parking_lot::Mutex;

use super::{Database, Entry, Fate, Recorded, Store};
use crate::agent_id::AgentId;
use crate::{Error, limits};

/// Several times what a second can add, and few enough to hold no commit up for long.
const PRUNED_AT_ONCE: u32 = 20_000;

#[derive(Clone)]
pub(crate) struct Ledger {
    store: Store,
    waiting: Arc<Mutex<Batch>>,
}

#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    receipt: Receipt,
}

/// Comes to say whether a batch reached the disk.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<OnceLock<bool>>);

impl Ledger {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, waiting: Arc::default() }
    }

    /// Queues `entries` in one batch, without waiting. They are stored in the order noted.
    pub(crate) fn note(&self, entries: impl IntoIterator<Item = Entry>) -> Receipt {
        let mut batch = self.waiting.lock();
        for entry in entries {
            // A lost fate only leaves a write at `maybe`. Routes are bounded by the jobs.
            if matches!(entry.fate, Fate::Routed(_)) || batch.entries.len() < limits::WAITING_FATES {
                batch.entries.push(entry);
            }
        }
        batch.receipt.clone()
    }

    /// Says whether the batch of `receipt` is on the disk.
    pub(crate) async fn commit(&self, receipt: Receipt) -> bool {
        let ledger = self.clone();
        let committed = self.store.with(move |database| {
            if receipt.0.get().is_none() {
                ledger.flush(database);
            }
            Ok(receipt.0.get() == Some(&true))
        });
        committed.await.unwrap_or(false)
    }

    pub(crate) async fn find(&self, agent: &AgentId, id: &JobId) -> Result<Option<Recorded>, Error> {
        let (ledger, agent, id) = (self.clone(), agent.clone(), id.clone());
        let find = move |database: &mut Database| {
            if ledger.waiting.lock().entries.iter().any(|entry| entry.id == id) {
                ledger.flush(database);
            }
            database.read(|tables| tables.recorded(&agent, &id))
        };
        self.store.with(find).await
    }

    /// Stores what nobody waits for, and forgets old writes.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        let (ledger, oldest) =
            (self.clone(), self.store.clock.seconds().saturating_sub_unsigned(limits::WRITES_KEPT.as_secs()));
        let work = move |database: &mut Database| {
            ledger.flush(database);
            database.write(|tables| tables.prune_writes(oldest, PRUNED_AT_ONCE))
        };
        self.store.with(work).await
    }

    fn flush(&self, database: &mut Database) {
        let Batch { entries, receipt } = std::mem::take(&mut *self.waiting.lock());
        let now = self.store.clock.seconds();
        let stored = database.write(|tables| entries.iter().try_for_each(|entry| tables.enter(entry, now)));
        if let Err(error) = &stored {
            tracing::error!(error = ?error.to_string(), "cannot record where writes go, so they are refused");
        }
        receipt.0.set(stored.is_ok()).ok();
    }
}
