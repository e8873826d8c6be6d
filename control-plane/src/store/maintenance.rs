//! The server's maintenance queries. They run across accounts, and return ids but none of an account's data.

use jiff::Timestamp;
use legate_protocol::{Code, SteadyClock};
use rusqlite::{OptionalExtension, Result, params};

use super::{Entity, HistoryEntry, IdSeed, MonitorRun, Tables};
use crate::limits;

/// This is small enough not to delay other commits for long.
const PRUNE_BATCH_ROWS: u32 = 5000;

/// A write that was running when an earlier process of the server stopped.
pub(crate) struct InterruptedWrite {
    pub(crate) agent: String,
    pub(crate) instance: String,
    pub(crate) job: String,
}

impl Tables<'_> {
    /// Returns the account that owns a webhook.
    pub(crate) fn account_of_webhook(&self, id: &str) -> Result<Option<String>> {
        self.0
            .prepare_cached("SELECT account FROM webhooks WHERE id = ?1")?
            .query_row([id], |row| row.get(0))
            .optional()
    }

    /// Whether any stored row depends on the sealing key.
    pub(crate) fn needs_sealing_key(&self) -> Result<bool> {
        self.0.prepare("SELECT 1 FROM webhooks UNION ALL SELECT 1 FROM answers")?.exists([])
    }

    /// Returns the account and id of each due monitor, most overdue first, interleaving the accounts for
    /// fairness. The condition is the same as in [`Monitor::is_due`](super::Monitor::is_due).
    pub(crate) fn due_monitors(&self, now: Timestamp, max: usize) -> Result<Vec<(String, String)>> {
        let select = "SELECT account, id FROM (SELECT account, id, \
            row_number() OVER (PARTITION BY account ORDER BY data ->> 'due_at', id) AS place \
            FROM monitors WHERE rowid IN (SELECT rowid FROM monitors WHERE data ->> 'due_at' <= ?1 \
            UNION ALL SELECT rowid FROM monitors WHERE (data ->> 'due_at') - (data ->> 'every_seconds') > ?1)) \
            WHERE place <= ?3 ORDER BY place LIMIT ?2";
        self.0
            .prepare_cached(select)?
            .query_map(params![now.as_second(), max, limits::MAX_ACCOUNT_MONITOR_RUNS], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?
            .collect()
    }

    /// Returns the monitors that one of `codes` has paused and that should be retried in this `round`.
    ///
    /// A round lasts five seconds. Each monitor is retried at its own interval, and at least every five
    /// minutes.
    pub(crate) fn monitors_to_retry(
        &self,
        codes: &[Code],
        round: u64,
        max: usize,
    ) -> Result<Vec<(String, String)>> {
        let select = "SELECT account, id FROM monitors \
            WHERE data ->> 'paused_because' IN (SELECT value FROM json_each(?1)) \
            AND (?2 + rowid) % min(((data ->> 'every_seconds') + 4) / 5, 60) = 0 LIMIT ?3";
        let parameters = rusqlite::params![serde_json::json!(codes).to_string(), round, max];
        self.0.prepare_cached(select)?.query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// Marks the calls that an earlier process left running as interrupted, and returns those that an agent
    /// may still run. The server calls this at start-up.
    pub(crate) fn interrupt_calls(&self) -> Result<Vec<InterruptedWrite>> {
        let update = "UPDATE history SET data = json_set(data, '$.outcome', 'interrupted', '$.sent', 'maybe') \
            WHERE data ->> 'outcome' = 'running'";
        self.0.execute(update, [])?;
        let select = "SELECT writes.agent, writes.instance, writes.id FROM writes CROSS JOIN history USING (id) \
            JOIN agents ON agents.id = writes.agent AND agents.account = history.account \
            WHERE NOT answered AND data ->> 'outcome' = 'interrupted'";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(InterruptedWrite { agent: row.get(0)?, instance: row.get(1)?, job: row.get(2)? })
        };
        self.0.prepare(select)?.query_map([], read)?.collect()
    }

    /// Saves the steady clock's reading, and deletes the rows that have expired by that clock.
    pub(crate) fn prune(&self, clock: SteadyClock) -> Result<()> {
        self.save_clock(clock)?;
        let now = clock.now();
        let oldest = now.saturating_sub(limits::HISTORY_RETENTION);
        let delete_old = |table: &str, condition: &str, limit: &dyn rusqlite::ToSql| {
            let delete = format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT ?2)"
            );
            self.0.prepare_cached(&delete)?.execute(params![limit, PRUNE_BATCH_ROWS]).map(drop)
        };
        delete_old("answers", "expires_at <= ?1", &now.as_secs())?;
        delete_old(
            "spent_jwts",
            "steady_at < ?1",
            &now.saturating_sub(limits::SPENT_JWT_RETENTION).as_secs(),
        )?;
        delete_old("events", "at < ?1", &oldest.as_secs())?;
        delete_old(HistoryEntry::TABLE, "id < ?1", &IdSeed::before(oldest).id(HistoryEntry::PREFIX))?;
        delete_old(MonitorRun::TABLE, "id < ?1", &IdSeed::before(oldest).id(MonitorRun::PREFIX))
    }
}
