//! The steady clock's place in the database (LEGATE-SEC-012).
//!
//! Rows are stamped and forgotten by that clock, so a wrong date deletes nothing and frees no id.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use legate_protocol::SteadyClock;
use rusqlite::Result;

use super::{Connection, Grant, Monitor, Record, Run, Seed, Tables, Use, Webhook};
use crate::limits;

/// The saved reading is never further behind a running server's clock than this.
const LONGEST_LAG: Duration = Duration::from_secs(60);
/// Whether a row's `steady_expires_at` has passed, as a column of a query.
pub(super) const HAS_OUTLIVED: &str =
    "coalesce(steady_expires_at <= (SELECT reading / 1000000 FROM steady_clock), 0) AS has_outlived";

impl Tables<'_> {
    /// Version 2 stamped rows with the system's clock. The steady clock starts at the last of those stamps
    /// that is not in the future, so that one wrong time ages no row. If all of them are, today's date is the wrong one.
    pub(super) fn start_clock(&self) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let reading = match self.last_stamp_before(now)? {
            Some(stamp) => stamp,
            None => self.last_stamp_before(Duration::from_secs(u32::MAX.into()))?.unwrap_or(now),
        };
        let insert = "INSERT INTO steady_clock SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM steady_clock)";
        self.0.execute(insert, [micros(reading)]).map(drop)
    }

    /// Rows may have been stamped since the reading was saved, and new ids must sort after theirs.
    pub(crate) fn resume_clock(&self) -> Result<SteadyClock> {
        let saved = self.saved_reading()?;
        let last_stamp = self.last_stamp_before(saved + LONGEST_LAG)?;
        Ok(SteadyClock::resume(saved.max(last_stamp.unwrap_or_default())))
    }

    pub(super) fn save_clock(&self, clock: SteadyClock) -> Result<()> {
        self.0
            .prepare_cached("UPDATE steady_clock SET reading = ?1")?
            .execute([micros(clock.now())])
            .map(drop)
    }

    /// When a token that lasts `seconds` from now ends at the latest, even if today's date is wrong.
    pub(super) fn steady_expiry(&self, seconds: i64) -> Result<i64> {
        Ok(seconds.saturating_add_unsigned((self.saved_reading()? + LONGEST_LAG).as_secs()))
    }

    fn saved_reading(&self) -> Result<Duration> {
        self.0.query_row("SELECT reading FROM steady_clock", [], |row| row.get(0)).map(Duration::from_micros)
    }

    fn last_stamp_before(&self, limit: Duration) -> Result<Option<Duration>> {
        let mut last = None;
        for (table, prefix) in [
            (Connection::TABLE, Connection::PREFIX),
            (Grant::TABLE, Grant::PREFIX),
            (Monitor::TABLE, Monitor::PREFIX),
            (Run::TABLE, Run::PREFIX),
            (Use::TABLE, Use::PREFIX),
            (Webhook::TABLE, Webhook::PREFIX),
        ] {
            let select = format!("SELECT max(id) FROM {table} WHERE id < ?1");
            let id: Option<String> =
                self.0.query_row(&select, [Seed::before(limit).id(prefix)], |row| row.get(0))?;
            last = last.max(id.as_deref().and_then(Seed::time_of));
        }
        for (table, column, offset) in [
            ("writes", "steady_at", 0),
            ("events", "at", 0),
            ("answers", "expires_at", limits::WRITES_KEPT.as_secs()),
        ] {
            let select =
                format!("SELECT max({column}) - ?2 FROM {table} WHERE {column} BETWEEN ?2 AND ?1 + ?2");
            let seconds: Option<u64> =
                self.0.query_row(&select, [limit.as_secs(), offset], |row| row.get(0))?;
            last = last.max(seconds.map(Duration::from_secs));
        }
        Ok(last)
    }
}

fn micros(reading: Duration) -> i64 {
    i64::try_from(reading.as_micros()).unwrap_or(i64::MAX)
}
