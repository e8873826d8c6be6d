//! `journal.db`: the journal's SQLite file.

use std::io;
use std::path::Path;

use legate_protocol::{JobId, Sent};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::id_filter::IdFilter;
use super::{Use, UseId, Write};

const FORMAT_VERSION: u32 = 2;
/// The tables of version 1. A new file starts at version 1, and is then upgraded like an old file.
const SCHEMA: &str = "
    CREATE TABLE instance (name TEXT NOT NULL, floor INTEGER);
    CREATE TABLE writes (
        id TEXT NOT NULL UNIQUE, digest BLOB NOT NULL, sent_at INTEGER NOT NULL,
        answered INTEGER NOT NULL, recorded_at INTEGER NOT NULL
    );
    CREATE INDEX writes_by_age ON writes (recorded_at);
    CREATE TABLE uses (approval TEXT NOT NULL, at_ms INTEGER NOT NULL, counts_until_ms INTEGER NOT NULL);
    CREATE INDEX uses_by_end ON uses (counts_until_ms);";
/// The condition for writes that may be forgotten. The parameters are the fields of [`PruneLimits`], in
/// order.
const STALE: &str = "(recorded_at < ?1 AND sent_at <= ?2) OR rowid <= (SELECT max(rowid) FROM writes) - ?3";
/// A restart loses at most this many seconds of the steady clock. The only effect is that writes are kept for
/// longer.
const SAVE_CLOCK_SECONDS: i64 = 60;

/// The row of the table `instance`.
pub(super) struct Instance {
    pub(super) name: String,
    pub(super) floor: Option<u64>,
    /// The steady clock's last saved reading, in seconds.
    pub(super) clock: u64,
}

/// Which writes may be forgotten.
pub(super) struct PruneLimits {
    /// Only writes that were recorded before this time are forgotten. It is in seconds on the steady clock.
    pub(super) recorded_before: i64,
    /// Only writes whose `sent_at` is at most this time are forgotten. It is in Unix milliseconds. Forgetting
    /// a later write would raise the floor into the future.
    pub(super) sent_until: i64,
    /// If there are more writes than this, the oldest writes are forgotten regardless of their times.
    pub(super) max_writes: u32,
}

const ADD_USE: &str = "INSERT INTO uses VALUES (?1, ?2, ?3)";
const REFUND_USE: &str = "DELETE FROM uses WHERE rowid =
    (SELECT rowid FROM uses WHERE approval = ?1 AND at_ms = ?2 AND counts_until_ms = ?3)";

#[derive(Debug)]
pub(super) struct Database(Connection);

impl Database {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // Only one agent uses the folder. Locking the file once saves two system calls for each job.
        let connection =
            Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl").map_err(describe)?;
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;")
            .map_err(describe)?;
        Ok(Self(connection))
    }

    /// Checks the file and upgrades it. A new file is set up with the instance name `new_name`.
    pub(super) fn prepare(&mut self, new_name: &str) -> io::Result<Instance> {
        let health: String =
            self.0.pragma_query_value(None, "quick_check", |row| row.get(0)).map_err(describe)?;
        if health != "ok" {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged"));
        }
        match self.0.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(describe)? {
            0 => self.create(new_name).and_then(|()| self.add_steady_clock()).map_err(describe)?,
            1 => self.add_steady_clock().map_err(describe)?,
            FORMAT_VERSION => {}
            _ => return Err(io::Error::new(io::ErrorKind::Unsupported, "a newer release wrote it")),
        }
        self.0
            .query_row("SELECT name, floor, clock FROM instance", [], |row| {
                Ok(Instance { name: row.get(0)?, floor: row.get(1)?, clock: row.get(2)? })
            })
            .map_err(describe)
    }

    fn create(&mut self, name: &str) -> rusqlite::Result<()> {
        // In WAL mode, looking up an id never waits for a commit.
        self.0.pragma_update(None, "journal_mode", "WAL")?;
        let transaction = self.0.transaction()?;
        transaction.execute_batch(SCHEMA)?;
        transaction.execute("INSERT INTO instance (name) VALUES (?1)", [name])?;
        transaction.pragma_update(None, "user_version", 1)?;
        transaction.commit()
    }

    /// Upgrades version 1, which stamped writes with the system's clock. The steady clock starts at the last
    /// write's stamp or at the present time, whichever is earlier. So one wrong time does not make any write
    /// older. Each use keeps its age.
    fn add_steady_clock(&mut self) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        transaction.execute_batch(
            "ALTER TABLE instance ADD COLUMN clock INTEGER NOT NULL DEFAULT 0;
             UPDATE instance SET clock = max(0, min(unixepoch(), coalesce(
                 (SELECT recorded_at FROM writes ORDER BY rowid DESC LIMIT 1), unixepoch()
             )));
             UPDATE uses SET
                 at_ms = min(at_ms - unixepoch() * 1000, 0) + (SELECT clock FROM instance) * 1000,
                 counts_until_ms = min(at_ms - unixepoch() * 1000, 0) + (SELECT clock FROM instance) * 1000
                     + (counts_until_ms - at_ms);",
        )?;
        transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
        transaction.commit()
    }

    /// Returns a filter that has the id of every stored write.
    pub(super) fn ids(&self) -> io::Result<IdFilter> {
        let read = || {
            let (mut filter, mut query) = (IdFilter::new(), self.0.prepare("SELECT id FROM writes")?);
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                filter.insert(row.get_ref(0)?.as_str()?);
            }
            Ok(filter)
        };
        read().map_err(describe)
    }

    pub(super) fn find(&self, id: &JobId) -> io::Result<Option<Write>> {
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Write {
                digest: row.get(0)?,
                sent_at: row.get(1)?,
                sent: if row.get(2)? { Sent::Yes } else { Sent::Maybe },
            })
        };
        let mut query = self
            .0
            .prepare_cached("SELECT digest, sent_at, answered FROM writes WHERE id = ?1")
            .map_err(describe)?;
        query.query_row([id.as_str()], read).optional().map_err(describe)
    }

    /// Stores the writes and the uses in one commit. A write that was never sent is deleted. `now` is on the
    /// steady clock.
    pub(super) fn store(&mut self, writes: &[(JobId, Write)], uses: &[Use], now: i64) -> io::Result<()> {
        let mut store = || {
            let transaction = self.0.transaction()?;
            for Use { approval, calls, id: UseId { at_ms, counts_until_ms }, is_refund } in uses {
                let mut change = transaction.prepare_cached(if *is_refund { REFUND_USE } else { ADD_USE })?;
                (0..*calls)
                    .try_for_each(|_| change.execute(params![approval, at_ms, counts_until_ms]).map(drop))?;
            }
            for (id, Write { digest, sent_at, sent }) in writes {
                let row = params![
                    id.as_str(),
                    digest,
                    i64::try_from(*sent_at).unwrap_or(i64::MAX),
                    *sent == Sent::Yes,
                    now
                ];
                match sent {
                    Sent::No => transaction.prepare_cached("DELETE FROM writes WHERE id = ?1")?.execute([id.as_str()])?,
                    _ => transaction
                        .prepare_cached("INSERT INTO writes VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET digest = ?2, sent_at = ?3, answered = ?4")?
                        .execute(row)?,
                };
            }
            transaction.commit()
        };
        store().map_err(describe)
    }

    #[cfg(test)]
    pub(super) fn run(&self, sql: &str) {
        self.0.execute_batch(sql).unwrap();
    }

    /// Each use's approval and time, oldest first.
    pub(super) fn uses(&self) -> io::Result<Vec<(String, i64)>> {
        let mut query =
            self.0.prepare("SELECT approval, at_ms FROM uses ORDER BY at_ms").map_err(describe)?;
        query
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))
            .and_then(Iterator::collect)
            .map_err(describe)
    }

    pub(super) fn prune_uses(&self, now_ms: i64) -> io::Result<()> {
        self.0.execute("DELETE FROM uses WHERE counts_until_ms < ?1", [now_ms]).map(drop).map_err(describe)
    }

    /// Saves the steady clock's reading, if the saved reading is old enough to justify a commit.
    pub(super) fn save_clock(&self, now: i64) -> io::Result<()> {
        let update = "UPDATE instance SET clock = ?1 WHERE clock <= ?1 - ?2";
        self.0.execute(update, [now, SAVE_CLOCK_SECONDS]).map(drop).map_err(describe)
    }

    /// Forgets old writes. Before they are deleted, `raise_floor` is called with their latest `sent_at`. It
    /// returns the floor to save.
    pub(super) fn prune(&mut self, limits: &PruneLimits, raise_floor: impl Fn(u64) -> u64) -> io::Result<()> {
        let mut prune = || {
            let transaction = self.0.transaction()?;
            let stale = params![limits.recorded_before, limits.sent_until, limits.max_writes];
            let latest: Option<u64> = transaction.query_row(
                &format!("SELECT max(sent_at) FROM writes WHERE {STALE}"),
                stale,
                |row| row.get(0),
            )?;
            let Some(latest) = latest else { return Ok(()) };
            transaction.execute("UPDATE instance SET floor = ?1", [raise_floor(latest)])?;
            transaction.execute(&format!("DELETE FROM writes WHERE {STALE}"), stale)?;
            transaction.commit()
        };
        prune().map_err(describe)
    }
}

fn describe(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::Error::new(io::ErrorKind::StorageFull, error),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {error}"))
        }
        Some(_) => io::Error::other(error),
    }
}
