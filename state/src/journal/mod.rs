//! The journal remembers the writes that this instance has sent. It prevents sending a write twice, even
//! across restarts (LEGATE-SEC-012).

mod database;
mod id_filter;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use legate_protocol::{CLOCK_TOLERANCE_MS, JobId, Sent, SteadyClock};
use parking_lot::Mutex;

use self::database::{Database, PruneLimits};
use self::id_filter::IdFilter;
use crate::{StateDir, StateError};

const KEEP_SECONDS: i64 = 24 * 3600;
const MAX_WRITES: u32 = 2_000_000;

/// What the journal remembers about a write. The request itself is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    /// SHA-256 of the job's record.
    pub digest: [u8; 32],
    /// The job's `sent_at`.
    pub sent_at: u64,
    /// How far the request got.
    pub sent: Sent,
}

/// Calls that count against a limit.
#[derive(Debug)]
struct Use {
    approval: String,
    calls: usize,
    id: UseId,
    /// Whether this entry refunds an earlier use.
    is_refund: bool,
}

/// Identifies one use of a limit. Its times are on the steady clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UseId {
    at_ms: i64,
    counts_until_ms: i64,
}

/// The journal of one instance.
#[derive(Debug)]
pub struct Journal {
    instance: String,
    path: PathBuf,
    /// Two SQLite connections: the first is for lookups, and the second is for commits.
    database: Option<(Mutex<Database>, Mutex<Database>)>,
    /// An id is added here before it is stored, while the connection for commits is locked.
    stored_ids: Mutex<IdFilter>,
    uncommitted: Mutex<HashMap<JobId, Write>>,
    uncommitted_uses: Mutex<Vec<Use>>,
    /// The latest `sent_at` of the writes that have been forgotten.
    floor: Mutex<Option<u64>>,
    /// Writes and uses age on this clock, so that a wrong date cannot make the journal forget them early.
    clock: SteadyClock,
    /// Writes that wait for this lock together share the next commit.
    committing: tokio::sync::Mutex<()>,
}

impl Journal {
    /// Opens the journal. If there is no journal, it creates one, which starts a new instance. A damaged
    /// journal is an error, and is left unchanged.
    pub fn open(state: &StateDir) -> Result<Arc<Self>, StateError> {
        let journal = Self::without_file(state.path().join("journal.db"));
        let open = || {
            // The file is created here to set its mode and owner. SQLite then gives the same mode and owner
            // to its other files.
            drop(state.open("journal.db")?);
            let mut writer = Database::open(&journal.path)?;
            Ok((writer.prepare(&journal.instance)?, writer.ids()?, Database::open(&journal.path)?, writer))
        };
        let (instance, stored_ids, reader, writer) = open().map_err(StateError::at(&journal.path))?;
        Ok(Arc::new(Self {
            instance: instance.name,
            stored_ids: stored_ids.into(),
            floor: instance.floor.into(),
            clock: SteadyClock::resume(Duration::from_secs(instance.clock)),
            database: Some((reader.into(), writer.into())),
            ..journal
        }))
    }

    /// Whether an agent has run on `state`.
    pub fn exists_in(state: &StateDir) -> Result<bool, StateError> {
        let file = state.path().join("journal.db");
        file.try_exists().map_err(StateError::at(&file))
    }

    /// How long ago an agent last ran on `state`. The result may be up to a minute too long. Opening the
    /// journal resets this time.
    pub fn unused_for(state: &StateDir) -> Duration {
        let age = |name| state.path().join(name).symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
        ["journal.db", "journal.db-wal"].into_iter().filter_map(age).min().unwrap_or_default()
    }

    /// Creates a journal that is only in memory. It is for a command that runs one job, which is never
    /// delivered again.
    pub fn unsaved() -> Arc<Self> {
        Self::without_file(PathBuf::new()).into()
    }

    fn without_file(path: PathBuf) -> Self {
        let instance = format!("i-{}", JobId::random());
        Self {
            instance,
            path,
            database: None,
            stored_ids: IdFilter::new().into(),
            uncommitted: Mutex::default(),
            uncommitted_uses: Mutex::default(),
            floor: Mutex::default(),
            clock: SteadyClock::resume(Duration::ZERO),
            committing: ().into(),
        }
    }

    /// The instance's name, which identifies this journal to the platform.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// The instance's name, or `None` for a command's in-memory journal, whose name nobody else knows.
    pub fn saved_instance(&self) -> Option<&str> {
        self.database.as_ref().map(|_| self.instance())
    }

    /// The write with this id, if it may have been sent.
    pub fn find(&self, id: &JobId) -> Result<Option<Write>, StateError> {
        if let Some(write) = self.uncommitted.lock().get(id) {
            return Ok((write.sent != Sent::No).then_some(*write));
        }
        self.database
            .as_ref()
            .filter(|_| self.stored_ids.lock().may_contain(id.as_str()))
            .map_or(Ok(None), |(reader, _)| reader.lock().find(id))
            .map_err(StateError::at(&self.path))
    }

    /// Whether a write with this `sent_at` could have been sent and then forgotten.
    ///
    /// If the floor is ahead of both `plane_time` and this machine's clock, the floor came from a wrong clock
    /// and is lowered. If only one of the two clocks is behind the floor, that clock may be the wrong one, so
    /// the floor stays.
    pub fn may_have_forgotten(&self, sent_at: u64, plane_time: u64) -> bool {
        let own_time = u64::try_from(Timestamp::now().as_millisecond()).unwrap_or_default();
        let mut floor = self.floor.lock();
        if floor.is_some_and(|floor| floor > plane_time.max(own_time).saturating_add(CLOCK_TOLERANCE_MS)) {
            tracing::warn!(
                "the journal held a time in the future, from a clock that was wrong; it was corrected"
            );
            *floor = plane_time.checked_sub(CLOCK_TOLERANCE_MS + 1);
        }
        floor.is_some_and(|floor| sent_at <= floor)
    }

    /// Records a write, or later its outcome. The entry is on disk after the next [`Journal::commit`]. If a
    /// crash loses the outcome, the write is reported as `maybe`.
    pub fn record(&self, id: &JobId, write: Write) {
        self.uncommitted.lock().insert(id.clone(), write);
    }

    /// Records that `calls` calls count against a limit. For a write, the uses reach the disk no later than
    /// the write itself.
    pub fn record_uses(&self, approval: &str, calls: usize, window: Duration) -> UseId {
        let at_ms = self.now_ms();
        let id = UseId { at_ms, counts_until_ms: at_ms.saturating_add_unsigned(window.as_millis() as u64) };
        self.uncommitted_uses.lock().push(Use { approval: approval.into(), calls, id, is_refund: false });
        id
    }

    /// Refunds the uses that [`Journal::record_uses`] recorded. If a crash loses the refund, the calls still
    /// count.
    pub fn cancel_uses(&self, approval: &str, calls: usize, id: UseId) {
        let mut uses = self.uncommitted_uses.lock();
        let is_it =
            |used: &Use| !used.is_refund && (used.id, used.calls) == (id, calls) && used.approval == approval;
        match uses.iter().rposition(is_it) {
            Some(uncommitted) => drop(uses.remove(uncommitted)),
            None => uses.push(Use { approval: approval.into(), calls, id, is_refund: true }),
        }
    }

    /// The approval and the age of each use that may still count, oldest first.
    pub fn uses(&self) -> Result<Vec<(String, Duration)>, StateError> {
        let uses = self.database.as_ref().map_or(Ok(Vec::new()), |(reader, _)| reader.lock().uses());
        let age =
            |at_ms: i64| Duration::from_millis(self.now_ms().saturating_sub(at_ms).max(0).unsigned_abs());
        Ok(uses
            .map_err(StateError::at(&self.path))?
            .into_iter()
            .map(|(approval, at)| (approval, age(at)))
            .collect())
    }

    /// Returns once everything that has been recorded is on disk.
    pub async fn commit(self: &Arc<Self>) -> Result<(), StateError> {
        let _guard = self.committing.lock().await;
        let is_idle = self.uncommitted.lock().is_empty() && self.uncommitted_uses.lock().is_empty();
        if is_idle { Ok(()) } else { self.run_blocking(Self::commit_now).await }
    }

    /// Forgets the writes that have been kept for a day of running time, and raises the floor to their latest
    /// `sent_at`.
    pub async fn prune(self: &Arc<Self>) -> Result<(), StateError> {
        self.run_blocking(|journal, writer| {
            writer.prune_uses(journal.now_ms())?;
            journal.prune_now(writer, journal.clock.seconds() - KEEP_SECONDS, MAX_WRITES)?;
            if journal.stored_ids.lock().is_crowded() {
                let rebuilt = writer.ids()?;
                *journal.stored_ids.lock() = rebuilt;
            }
            writer.save_clock(journal.clock.seconds())
        })
        .await
    }

    fn now_ms(&self) -> i64 {
        i64::try_from(self.clock.now().as_millis()).unwrap_or(i64::MAX)
    }

    async fn run_blocking(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Database) -> io::Result<()> + Send + 'static,
    ) -> Result<(), StateError> {
        let journal = self.clone();
        let work = move || {
            journal.database.as_ref().map_or(Ok(()), |(_, writer)| work(&journal, &mut writer.lock()))
        };
        tokio::task::spawn_blocking(work)
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(StateError::at(&self.path))
    }

    fn commit_now(&self, writer: &mut Database) -> io::Result<()> {
        let batch: Vec<_> = self.uncommitted.lock().iter().map(|(id, write)| (id.clone(), *write)).collect();
        batch.iter().for_each(|(id, _)| self.stored_ids.lock().insert(id.as_str()));
        // The uses are taken after the writes, so that no write is stored before its use.
        let mut uses = std::mem::take(&mut *self.uncommitted_uses.lock());
        let stored = writer.store(&batch, &uses, self.clock.seconds());
        if stored.is_err() {
            // Keep the uses for the next commit. Some belong to approved writes, which will request their own
            // commit.
            uses.retain(|used| used.id.counts_until_ms >= self.now_ms());
            self.uncommitted_uses.lock().append(&mut uses);
        }
        let mut uncommitted = self.uncommitted.lock();
        // On a full disk, refused writes would pile up in memory. It is safe to forget a write that was never
        // sent.
        for (id, write) in batch.iter().filter(|(_, write)| stored.is_ok() || write.sent == Sent::No) {
            if uncommitted.get(id) == Some(write) {
                uncommitted.remove(id);
            }
        }
        stored
    }

    fn prune_now(&self, writer: &mut Database, recorded_before: i64, max_writes: u32) -> io::Result<()> {
        let limits =
            PruneLimits { recorded_before, sent_until: Timestamp::now().as_millisecond(), max_writes };
        writer.prune(&limits, |latest| {
            let mut floor = self.floor.lock();
            let raised = floor.unwrap_or_default().max(latest);
            *floor.insert(raised)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_use_outlasts_a_commit_that_fails() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(&StateDir::create(folder.path()).unwrap()).unwrap();
        let other = Database::open(&journal.path).unwrap();
        journal.record_uses("api", 1, Duration::from_secs(3600));
        other.run("CREATE TRIGGER full BEFORE INSERT ON uses BEGIN SELECT raise(FAIL, 'full'); END");
        assert!(journal.commit().await.is_err());
        other.run("DROP TRIGGER full");
        journal.commit().await.unwrap();
        assert_eq!(
            Vec::from_iter(journal.uses().unwrap().into_iter().map(|(approval, _)| approval)),
            ["api"]
        );
    }

    #[tokio::test]
    async fn forgetting_writes_raises_a_floor_that_outlasts_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::create(folder.path()).unwrap();
        let id = |number: u64| JobId::try_from(number.to_string()).unwrap();
        let first = Journal::open(&state).unwrap();
        for (number, sent) in [(1, Sent::Yes), (2, Sent::Yes), (3, Sent::Maybe), (4, Sent::No)] {
            first.record(&id(number), Write { digest: [7; 32], sent_at: 100 + number, sent });
            first.commit().await.unwrap();
        }
        first.run_blocking(|journal, writer| journal.prune_now(writer, 0, 2)).await.unwrap();

        let second = Journal::open(&state).unwrap();
        let outcomes = |journal: &Journal| {
            [1, 2, 3, 4].map(|number| journal.find(&id(number)).unwrap().map(|write| write.sent))
        };
        assert_eq!(
            (second.instance(), outcomes(&second)),
            (first.instance(), [None, Some(Sent::Yes), Some(Sent::Maybe), None])
        );
        assert!(second.may_have_forgotten(101, 200) && !second.may_have_forgotten(102, 200));

        second.run_blocking(|journal, writer| journal.prune_now(writer, i64::MAX, 2)).await.unwrap();
        assert!(outcomes(&second) == [None; 4] && second.may_have_forgotten(103, 200));
    }
}
