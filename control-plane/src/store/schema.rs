//! The database's schema, and migration from earlier versions. The version is in SQLite's `user_version`.

use super::{DAMAGE_FIX, Database, Tables};
use crate::error::Error;

/// The current schema. A change to it needs a new entry in `MIGRATIONS`.
const SCHEMA: &str = include_str!("schema.sql");
/// The first version that was released.
const OLDEST_VERSION: usize = 2;
/// The steps from `OLDEST_VERSION` to `VERSION`, in order. A step never changes once it has been released.
const MIGRATIONS: &[&str] = &[include_str!("migrations/2-to-3.sql")];
const VERSION: usize = OLDEST_VERSION + MIGRATIONS.len();

impl Database {
    pub(super) fn create_schema(&mut self) -> Result<(), Error> {
        self.write(|tables| tables.apply(&[SCHEMA]))
    }

    /// Brings an existing database to the current version. A file that cannot be migrated is not changed.
    pub(super) fn migrate(&mut self) -> Result<(), Error> {
        let (cause, fix) = match self.read(|tables| tables.version())? {
            VERSION => return Ok(()),
            OLDEST_VERSION..VERSION => {
                return self.write(|tables| {
                    // Read the version again, because another process may have migrated the file meanwhile.
                    let done = tables.version()?.saturating_sub(OLDEST_VERSION);
                    MIGRATIONS.get(done..).map_or(Ok(()), |steps| tables.apply(steps))
                });
            }
            0 => ("it is empty", DAMAGE_FIX),
            1 => (
                "it has format version 1, which no release used and which cannot be migrated",
                "The file was not changed. Create a new directory with `legate-control init`, \
                 and give each agent a new token.",
            ),
            _ => ("a newer release wrote it", "Run that release of legate-control, or a later one."),
        };
        Err(Error::in_file(&self.file, cause, fix))
    }
}

impl Tables<'_> {
    fn version(&self) -> rusqlite::Result<usize> {
        self.0.pragma_query_value(None, "user_version", |row| row.get(0))
    }

    /// Runs `scripts`, which must leave the database with the current schema.
    fn apply(&self, scripts: &[&str]) -> rusqlite::Result<()> {
        scripts.iter().try_for_each(|script| self.0.execute_batch(script))?;
        self.start_clock()?;
        self.0.pragma_update(None, "user_version", VERSION)
    }
}
