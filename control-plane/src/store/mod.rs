//! `control.db`: all that outlasts a restart, but for the signing keys. Bodies and secrets are in it only sealed.
//!
//! Commands open it beside a running server.

mod accounts;
mod agents;
mod answers;
mod clock;
mod events;
mod ledger;
mod owned;
mod records;
mod spent_jwts;
mod transactions;
mod upkeep;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use legate_protocol::SteadyClock;
use parking_lot::Mutex;
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior};
use tokio::sync::Semaphore;

pub use self::accounts::{ApiTokenRecord, Scope};
pub(crate) use self::agents::{Admitted, Kind, LoginId, NewLogin};
pub use self::agents::{AgentRecord, LoginRecord};
pub(crate) use self::answers::Answer;
pub(crate) use self::events::Event;
pub(crate) use self::ledger::{Ledger, Receipt};
pub(crate) use self::owned::{Fault, Order, Owned, Record, Seed};
pub(crate) use self::records::*;
pub(crate) use self::spent_jwts::Spending;
pub(crate) use self::writes::{Entry, Fate, Recorded, Stamp};
use crate::Error;

pub(crate) const FILE: &str = "control.db";

/// The file's `user_version` is how many of these it has had. A released one never changes.
const MIGRATIONS: &[&str] =
    &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql"), include_str!("migrations/3.sql")];
const BUSY_WAIT: Duration = Duration::from_secs(10);
const DAMAGE_REMEDY: &str = "It was left as it is. See \"The directory\" in the control plane's manual.";

pub(crate) struct Database {
    connection: rusqlite::Connection,
    file: PathBuf,
}

/// The queries, inside one transaction.
pub(crate) struct Tables<'a>(&'a rusqlite::Connection);

impl Database {
    /// Sets up the empty file that `init` has made.
    pub(crate) fn create(dir: &Path) -> Result<(), Error> {
        let mut database = Self::connect(dir)?;
        // So that logins never wait for a commit.
        let wal = database.connection.pragma_update(None, "journal_mode", "WAL");
        wal.map_err(|error| describe(&database.file, &error))?;
        database.migrate()
    }

    /// Never makes a new one: that would forget revocations, and where writes went.
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let mut database = Self::connect(dir)?;
        match database.read(|tables| tables.version())? {
            0 => return Err(Error::in_file(&database.file, "it is empty", DAMAGE_REMEDY)),
            version if version < MIGRATIONS.len() => database.migrate()?,
            version if version == MIGRATIONS.len() => {}
            _ => {
                let remedy = "Run that release, or a later one.";
                return Err(Error::in_file(&database.file, "a newer release wrote it", remedy));
            }
        }
        Ok(database)
    }

    /// Reads every page.
    pub(crate) fn check(&mut self) -> Result<(), Error> {
        let health: String =
            self.read(|tables| tables.0.pragma_query_value(None, "quick_check", |row| row.get(0)))?;
        if health == "ok" { Ok(()) } else { Err(Error::in_file(&self.file, "it is damaged", DAMAGE_REMEDY)) }
    }

    pub(crate) fn read<T>(
        &mut self,
        work: impl FnOnce(Tables<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Deferred, |tables| work(tables).map(Ok))
    }

    pub(crate) fn write<T>(
        &mut self,
        work: impl FnOnce(Tables<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.try_write(|tables| work(tables).map(Ok))
    }

    /// Either kind of error from `work` undoes all of it.
    pub(crate) fn try_write<T>(
        &mut self,
        work: impl FnOnce(Tables<'_>) -> rusqlite::Result<Result<T, Error>>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(
        &mut self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(Tables<'_>) -> rusqlite::Result<Result<T, Error>>,
    ) -> Result<T, Error> {
        let failed = |error| describe(&self.file, &error);
        let transaction = self.connection.transaction_with_behavior(behaviour).map_err(failed)?;
        let value = work(Tables(&transaction)).map_err(failed)??;
        transaction.commit().map(|()| value).map_err(failed)
    }

    fn connect(dir: &Path) -> Result<Self, Error> {
        let file = dir.join(FILE);
        std::fs::metadata(&file)
            .map_err(|cause| Error::in_file(&file, cause, crate::directory::INIT_REMEDY))?;
        let connect = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = rusqlite::Connection::open_with_flags(&file, flags)?;
            connection.busy_timeout(BUSY_WAIT)?;
            connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;")?;
            Ok(connection)
        };
        Ok(Self { connection: connect().map_err(|error| describe(&file, &error))?, file })
    }

    fn migrate(&mut self) -> Result<(), Error> {
        self.write(|tables| {
            MIGRATIONS.iter().skip(tables.version()?).try_for_each(|step| tables.0.execute_batch(step))?;
            tables.start_clock()?;
            tables.0.pragma_update(None, "user_version", MIGRATIONS.len())
        })
    }
}

impl Tables<'_> {
    fn version(&self) -> rusqlite::Result<usize> {
        self.0.pragma_query_value(None, "user_version", |row| row.get(0))
    }
}

fn describe(file: &Path, error: &rusqlite::Error) -> Error {
    let remedy = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            return Error::in_file(file, format!("it is damaged: {error}"), DAMAGE_REMEDY);
        }
        Some(ErrorCode::DiskFull) => "Free some space on its disk.",
        Some(_) => "Check that its disk has room, and that this user may write the directory.",
    };
    Error::Database { file: file.into(), cause: error.to_string(), remedy }
}

/// One connection that the server's tasks take turns at, off their threads.
#[derive(Clone)]
pub(crate) struct Store {
    database: Arc<Mutex<Database>>,
    /// Rows are stamped and forgotten by this clock.
    pub(crate) clock: SteadyClock,
    turn: Arc<Semaphore>,
    queued: Arc<Mutex<Vec<transactions::Write>>>,
}

impl Store {
    pub(crate) fn new(database: Database, clock: SteadyClock) -> Self {
        Self {
            database: Arc::new(database.into()),
            clock,
            turn: Semaphore::new(1).into(),
            queued: Arc::default(),
        }
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (store, turn) = (self.clone(), self.turn.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            store.blocking(work)
        });
        done.await.unwrap_or_else(|error| {
            Err(Error::Database { file: FILE.into(), cause: error.to_string(), remedy: "Try again." })
        })
    }

    pub(crate) fn blocking<T>(&self, work: impl FnOnce(&mut Database) -> T) -> T {
        work(&mut self.database.lock())
    }
}
