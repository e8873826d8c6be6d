//! The history entries of calls, which are saved in batches, and the calls of replicas that have gone.

use legate_protocol::{Sent, SteadyClock};

use super::sql::{Param, Result};
use super::{AccountDb, HistoryEntry, HistoryKind, ReplicaId, StorageError, Tables};

/// An entry that waits for its batch.
pub(super) struct HistoryRow {
    id: String,
    account: String,
    data: String,
    connection: String,
    consumer: String,
    replica: Option<String>,
}

impl HistoryRow {
    pub(super) fn new(
        account: &str,
        entry: &HistoryEntry,
        replica: &ReplicaId,
    ) -> Result<Self, StorageError> {
        Ok(Self {
            id: entry.id.clone(),
            account: account.into(),
            data: serde_json::to_string(entry)?,
            connection: entry.connection.clone(),
            consumer: entry.consumer.clone(),
            replica: (entry.outcome == HistoryEntry::RUNNING).then(|| replica.to_string()),
        })
    }

    fn params(&self) -> [&dyn Param; 6] {
        [&self.id, &self.account, &self.data, &self.connection, &self.consumer, &self.replica]
    }
}

impl Tables<'_> {
    /// Skips the entries of an account that has been deleted, so that they do not fail the batch.
    pub(super) fn save_history(&self, rows: &[HistoryRow]) -> Result<()> {
        let live = self.lock_accounts(rows.iter().map(|row| row.account.as_str()).collect(), "KEY SHARE")?;
        // With `INSERT … SELECT`, SQLite would copy every page that it changes, once for each row.
        let upsert = "INSERT INTO history (id, account, data, connection, consumer, replica) \
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
            ON CONFLICT (id) DO UPDATE SET data = ?3, replica = ?6 WHERE history.account = ?2";
        // Every replica locks rows in the same order, so that two batches cannot deadlock. The sort is stable.
        let mut rows = Vec::from_iter(rows.iter().filter(|row| live.contains(row.account.as_str())));
        rows.sort_by_key(|row| &row.id);
        let lists = Vec::from_iter(rows.iter().map(|row| row.params().map(Param::value).into()));
        self.0.query_each(upsert, &lists).map(drop)
    }

    /// Marks one call as interrupted whose replica has gone, and has its write cancelled, because nothing watches its grant
    /// any more. Returns whether there was such a call. A larger batch could deadlock with the retries of those writes.
    pub(crate) fn interrupt_call(&self, clock: SteadyClock) -> Result<bool> {
        let select = "SELECT account, data FROM history WHERE replica IS NOT NULL \
            AND replica NOT IN (SELECT id FROM replicas) LIMIT 1 FOR UPDATE SKIP LOCKED";
        let Some(mut row) = self.0.first(select, &[])? else { return Ok(false) };
        let (account, mut entry): (String, HistoryEntry) = (row.take()?, row.take_json()?);
        (entry.outcome, entry.sent) = (HistoryEntry::INTERRUPTED.into(), entry.sent.or(Some(Sent::Maybe)));
        self.0.run(
            "UPDATE history SET data = ?2, replica = NULL WHERE id = ?1",
            &[&entry.id, &serde_json::to_string(&entry)?],
        )?;
        let db = self.of_account(&account, clock);
        db.cancel_write_of(&entry)?;
        if entry.kind != HistoryKind::Gateway {
            db.add_call_event("call.ended", &entry)?;
        }
        Ok(true)
    }
}

impl AccountDb<'_> {
    /// Returns the replica that runs a call, if the call has not ended.
    pub(crate) fn replica_of_call(&self, id: &str) -> Result<Option<ReplicaId>, StorageError> {
        let select = "SELECT replica FROM history WHERE account = ?1 AND id = ?2 AND replica IS NOT NULL";
        Ok(self.query(select, &[&id], |row| row.take::<String>())?.pop().map(ReplicaId::from))
    }

    /// Has the holder of the agent's link cancel the call's write, unless the write has been answered.
    pub(crate) fn cancel_write_of(&self, entry: &HistoryEntry) -> Result<()> {
        let update = "UPDATE writes SET must_cancel = 1 WHERE id = ?2 AND answered = 0 \
            AND agent = (SELECT agent FROM connections WHERE account = ?1 AND id = ?3)";
        self.run(update, &[&entry.id, &entry.connection]).map(drop)
    }

    /// Makes `to` the replica of a call. Returns false if `from` no longer runs the call.
    pub(crate) fn move_call(&self, id: &str, from: &ReplicaId, to: &ReplicaId) -> Result<bool, StorageError> {
        let update =
            "UPDATE history SET replica = ?4 WHERE account = ?1 AND id = ?2 AND replica = ?3 RETURNING 1";
        Ok(self.run(update, &[&id, &from.as_str(), &to.as_str()])?)
    }

    /// Saves the last state of a call. Returns false, and saves nothing, if `replica` no longer runs the call.
    pub(crate) fn finish_call(&self, entry: &HistoryEntry, replica: &ReplicaId) -> Result<bool> {
        let update = "UPDATE history SET data = ?4, replica = NULL WHERE account = ?1 AND id = ?2 AND replica = ?3 RETURNING 1";
        self.run(update, &[&entry.id, &replica.as_str(), &serde_json::to_string(entry)?])
    }

    pub(crate) fn add_call_event(&self, kind: &str, entry: &HistoryEntry) -> Result<()> {
        let HistoryEntry { id, connection, consumer, action, outcome, status, sent, .. } = entry;
        let data = serde_json::json!({
            "connection": connection, "consumer": consumer, "action": action,
            "outcome": outcome, "status": status, "sent": sent,
        });
        self.add_event(kind, id, None, std::slice::from_ref(consumer), data).map(drop)
    }
}
