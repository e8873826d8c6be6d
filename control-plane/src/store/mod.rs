//! `control.db`, which holds all persistent state except the keys. Bodies and secrets are stored only
//! encrypted.
//!
//! Commands can open the database while a server is running.

mod account_db;
mod accounts;
mod agents;
mod clock;
mod dispatch_log;
mod entities;
mod error;
mod events;
mod ids;
mod maintenance;
mod responses;
mod schema;
mod spent_jwts;
mod transactions;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use legate_protocol::SteadyClock;
use parking_lot::Mutex;
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior};
use tokio::sync::Semaphore;

pub(crate) use self::account_db::{AccountDb, Entity, Order};
pub use self::accounts::{ApiTokenInfo, Scope};
pub(crate) use self::agents::{ActiveLogin, InstanceKeys, LoginId, LoginKind, NewLogin};
pub use self::agents::{AgentInfo, LoginInfo};
pub(crate) use self::dispatch_log::{CommitTicket, DispatchLog};
pub(crate) use self::entities::*;
pub(crate) use self::error::StorageError;
pub(crate) use self::events::Event;
pub(crate) use self::ids::IdSeed;
pub(crate) use self::maintenance::InterruptedWrite;
pub(crate) use self::responses::StoredResponse;
pub(crate) use self::spent_jwts::SpendOutcome;
pub(crate) use self::writes::{DispatchEntry, DispatchState, JobStamp, RecordedWrite};
use crate::error::Error;

pub(crate) const FILE: &str = "control.db";

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const DAMAGE_FIX: &str =
    "The file was not changed. To restore it, see \"The directory\" in the control plane's manual.";

pub(crate) struct Database {
    connection: rusqlite::Connection,
    file: PathBuf,
}

/// Runs queries inside one transaction, across all accounts.
pub(crate) struct Tables<'a>(&'a rusqlite::Connection);

impl Database {
    /// Sets up the empty file that `init` has made.
    pub(crate) fn create(dir: &Path) -> Result<(), Error> {
        let mut database = Self::connect(dir)?;
        // In WAL mode, a login lookup never waits for a commit.
        let wal = database.connection.pragma_update(None, "journal_mode", "WAL");
        wal.map_err(|error| describe(&database.file, &error))?;
        database.create_schema()
    }

    /// Opens the database, and migrates it if necessary.
    ///
    /// A missing database is an error. Creating a new one would forget the revocations and where writes were
    /// sent.
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let mut database = Self::connect(dir)?;
        database.migrate()?;
        Ok(database)
    }

    /// Reads every page to check the database for damage.
    pub(crate) fn check(&mut self) -> Result<(), Error> {
        let health: String =
            self.read(|tables| tables.0.pragma_query_value(None, "quick_check", |row| row.get(0)))?;
        if health == "ok" { Ok(()) } else { Err(Error::in_file(&self.file, "it is damaged", DAMAGE_FIX)) }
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

    /// Runs a write transaction. Either kind of error from `work` rolls the whole transaction back.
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
        std::fs::metadata(&file).map_err(|cause| Error::in_file(&file, cause, crate::directory::INIT_FIX))?;
        let connect = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = rusqlite::Connection::open_with_flags(&file, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;")?;
            Ok(connection)
        };
        Ok(Self { connection: connect().map_err(|error| describe(&file, &error))?, file })
    }
}

fn describe(file: &Path, error: &rusqlite::Error) -> Error {
    let fix = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            return Error::in_file(file, format!("it is damaged: {error}"), DAMAGE_FIX);
        }
        Some(ErrorCode::DiskFull) => "Free some space on the disk.",
        Some(_) => "Check that the disk has free space, and that this user can write to the directory.",
    };
    Error::Database { file: file.into(), cause: error.to_string(), fix }
}

/// One database connection that the server's tasks use one at a time, on a blocking thread.
#[derive(Clone)]
pub(crate) struct SharedDatabase {
    database: Arc<Mutex<Database>>,
    /// The clock that timestamps rows and decides when they are pruned.
    pub(crate) clock: SteadyClock,
    permit: Arc<Semaphore>,
    queued: Arc<Mutex<Vec<transactions::Write>>>,
}

impl SharedDatabase {
    pub(crate) fn new(database: Database, clock: SteadyClock) -> Self {
        Self {
            database: Arc::new(database.into()),
            clock,
            permit: Semaphore::new(1).into(),
            queued: Arc::default(),
        }
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (store, permit) = (self.clone(), self.permit.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            store.blocking(work)
        });
        done.await.unwrap_or_else(|error| {
            Err(Error::Database { file: FILE.into(), cause: error.to_string(), fix: "Try again." })
        })
    }

    pub(crate) fn blocking<T>(&self, work: impl FnOnce(&mut Database) -> T) -> T {
        work(&mut self.database.lock())
    }
}
