//! The server's own queries, which run across accounts and return no account's data.

use jiff::Timestamp;
use legate_protocol::Code;
use legate_protocol::SteadyClock;
use rusqlite::{OptionalExtension, Result, params};

use super::{Record, Run, Seed, Tables, Use};
use crate::limits;

/// Few enough to hold no commit up for long.
const PRUNED_AT_ONCE: u32 = 5000;

impl Tables<'_> {
    /// Whose webhook a sender means.
    pub(crate) fn account_of_webhook(&self, id: &str) -> Result<Option<String>> {
        self.0
            .prepare_cached("SELECT account FROM webhooks WHERE id = ?1")?
            .query_row([id], |row| row.get(0))
            .optional()
    }

    /// Whether any row would lose its meaning without the sealing key.
    pub(crate) fn needs_sealing_key(&self) -> Result<bool> {
        self.0.prepare("SELECT 1 FROM webhooks UNION ALL SELECT 1 FROM answers")?.exists([])
    }

    /// Each one's account and id, the longest overdue first, with the accounts taking turns.
    /// The condition is that of [`Monitor::is_due`](super::Monitor::is_due).
    pub(crate) fn due_monitors(&self, now: Timestamp, most: usize) -> Result<Vec<(String, String)>> {
        let select = "SELECT account, id FROM (SELECT account, id, row_number() OVER (PARTITION BY account ORDER BY data ->> 'due_at', id) AS place \
            FROM monitors WHERE rowid IN (SELECT rowid FROM monitors WHERE data ->> 'due_at' <= ?1 \
            UNION ALL SELECT rowid FROM monitors WHERE (data ->> 'due_at') - (data ->> 'every_seconds') > ?1)) \
            WHERE place <= ?3 ORDER BY place LIMIT ?2";
        self.0
            .prepare_cached(select)?
            .query_map(params![now.as_second(), most, limits::ACCOUNT_MONITOR_RUNS], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?
            .collect()
    }

    /// The monitors that one of `codes` has paused, and whose turn it is in this `round` of five seconds. Each
    /// has a turn at its own interval, and at least every five minutes.
    pub(crate) fn monitors_to_retry(
        &self,
        codes: &[Code],
        round: u64,
        most: usize,
    ) -> Result<Vec<(String, String)>> {
        let select = "SELECT account, id FROM monitors WHERE data ->> 'paused_because' IN (SELECT value FROM json_each(?1)) \
            AND (?2 + rowid) % min(((data ->> 'every_seconds') + 4) / 5, 60) = 0 LIMIT ?3";
        let parameters = rusqlite::params![serde_json::json!(codes).to_string(), round, most];
        self.0.prepare_cached(select)?.query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// At the start: the calls that an earlier process never saw end. Gives the agent, instance and id of those that may still run.
    pub(crate) fn interrupt_calls(&self) -> Result<Vec<(String, String, String)>> {
        let update = "UPDATE history SET data = json_set(data, '$.outcome', 'interrupted', '$.sent', 'maybe') WHERE data ->> 'outcome' = 'running'";
        self.0.execute(update, [])?;
        let select = "SELECT writes.agent, writes.instance, writes.id FROM writes CROSS JOIN history USING (id) \
            JOIN agents ON agents.id = writes.agent AND agents.account = history.account \
            WHERE NOT answered AND data ->> 'outcome' = 'interrupted'";
        self.0.prepare(select)?.query_map([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?.collect()
    }

    /// Saves the steady clock's reading, and forgets what is old by it.
    pub(crate) fn prune(&self, clock: SteadyClock) -> Result<()> {
        self.save_clock(clock)?;
        let now = clock.now();
        let oldest = now.saturating_sub(limits::HISTORY_KEPT);
        let forget = |table: &str, condition: &str, limit: &dyn rusqlite::ToSql| {
            let delete = format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT ?2)"
            );
            self.0.prepare_cached(&delete)?.execute(params![limit, PRUNED_AT_ONCE]).map(drop)
        };
        forget("answers", "expires_at <= ?1", &now.as_secs())?;
        forget("spent_jwts", "steady_at < ?1", &now.saturating_sub(limits::SPENT_JWTS_KEPT).as_secs())?;
        forget("events", "at < ?1", &oldest.as_secs())?;
        forget(Use::TABLE, "id < ?1", &Seed::before(oldest).id(Use::PREFIX))?;
        forget(Run::TABLE, "id < ?1", &Seed::before(oldest).id(Run::PREFIX))
    }
}
