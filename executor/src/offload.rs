//! Moves costly work to other threads, so that it cannot stall pings, deadlines and other jobs.
//!
//! This is for work whose cost is chosen by a target or by the control plane.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use legate_protocol::{Code, Reservation};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::memory::SPARE_PERCENT;
use crate::refusal::Refusal;

/// Up to this size, even the costliest text is redacted or parsed quickly enough for the current thread.
pub(crate) const LIGHT_BYTES: usize = 32 << 10;

/// Each thread keeps the memory that it has freed, so larger texts all go to one thread.
const MAX_PARALLEL_BYTES: usize = 1 << 20;
/// Redaction holds the text under each layer of escapes, and its result.
const WORKING_COPIES: usize = 6;
/// Work holds its working memory while it waits for an extra worker, so little work may wait there.
const MAX_EXTRA_PENDING: usize = 2;

static RESPONSES: SerialWorker = SerialWorker::new("responses");

/// Runs `work` on a response. If `is_light`, the work runs on the current thread.
///
/// Otherwise it runs on a worker thread. The worker does one piece of work at a time, because the memory budget sets
/// aside working memory for only one.
pub(crate) async fn run<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    RESPONSES.run_unless_light(is_light, work).await
}

/// Like [`run`], for filtering and redacting `length` bytes. While the memory budget can spare the working memory, such
/// work runs on several cores at once.
pub(crate) async fn run_on_text<T: Send + 'static>(
    length: usize,
    memory: &Reservation,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    static EXTRA: [SerialWorker; 3] = [const { SerialWorker::new("responses") }; 3];
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    if length <= LIGHT_BYTES || length > MAX_PARALLEL_BYTES {
        return run(length <= LIGHT_BYTES, work).await;
    }
    let shortest_queue = EXTRA.iter().take(*CORES - 1).min_by_key(|worker| worker.pending());
    let mut working = memory.sibling();
    match shortest_queue.filter(|extra| extra.pending() < RESPONSES.pending().min(MAX_EXTRA_PENDING)) {
        Some(extra) if working.grow_leaving(WORKING_COPIES * length, SPARE_PERCENT) => {
            Ok(extra.run_unless_light(false, move || (work(), working)).await?.0)
        }
        _ => run(false, work).await,
    }
}

/// Like [`run`], for inspecting a request's body. The control plane chooses that cost, so this work has its own
/// thread and cannot delay responses.
pub(crate) async fn run_on_request<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    static REQUESTS: SerialWorker = SerialWorker::new("requests");
    REQUESTS.run_unless_light(is_light, work).await
}

/// Does one piece of work at a time, always on the same thread.
///
/// The allocator keeps freed memory for the thread that freed it. If the work moved between the threads of a shared
/// pool, each of those threads would keep a copy of the working memory resident.
pub struct SerialWorker {
    name: &'static str,
    permit: Semaphore,
    /// How many callers are waiting for this worker.
    pending: AtomicUsize,
    /// This runtime is never driven. Only its blocking pool of one thread is used, which starts on first use and
    /// survives a panic.
    runtime: OnceLock<io::Result<Runtime>>,
}

impl SerialWorker {
    /// Makes a worker whose thread is called `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, permit: Semaphore::const_new(1), pending: AtomicUsize::new(0), runtime: OnceLock::new() }
    }

    /// Runs `work` on the worker's thread. Work that has started cannot be stopped, so it keeps the worker busy even
    /// if its job has ended.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let build = || {
            Builder::new_current_thread()
                .max_blocking_threads(1)
                .thread_keep_alive(Duration::MAX)
                .thread_name(self.name)
                .build()
        };
        let runtime = self.runtime.get_or_init(build).as_ref().map_err(io::Error::kind)?;
        self.pending.fetch_add(1, Ordering::Relaxed);
        let _pending = Pending(&self.pending);
        let permit = self.permit.acquire().await;
        Ok(runtime.spawn_blocking(move || (work(), permit)).await?.0)
    }

    fn pending(&self) -> usize {
        self.pending.load(Ordering::Relaxed)
    }

    async fn run_unless_light<T: Send + 'static>(
        &'static self,
        is_light: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        if is_light {
            return Ok(work());
        }
        self.run(work).await.map_err(|error| Refusal::plain(Code::Internal, error))
    }
}

struct Pending<'a>(&'a AtomicUsize);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Arc, Barrier};
    use std::thread;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn heavy_work_stays_on_one_thread_however_many_stand_idle() {
        let all_started = Arc::new(Barrier::new(8));
        let start_a_thread = |_| {
            let all_started = all_started.clone();
            tokio::task::spawn_blocking(move || all_started.wait())
        };
        join_all((0..8).map(start_a_thread)).await;

        let used = join_all((0..32).map(|_| run(false, || thread::current().id()))).await;
        let used: HashSet<_> = used.into_iter().map(|id| id.ok().unwrap()).collect();
        assert_eq!(used.len(), 1);
        assert!(!used.contains(&thread::current().id()));
    }

    #[tokio::test]
    async fn work_keeps_the_permit_when_its_job_has_ended() {
        static WORKER: SerialWorker = SerialWorker::new("test");
        let (release, held) = std::sync::mpsc::channel::<()>();
        assert!(WORKER.run(move || held.recv()).now_or_never().is_none());
        assert_eq!(WORKER.permit.available_permits(), 0);
        drop(release);
        assert_eq!(WORKER.run(|| 7).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_response_does_not_wait_for_a_request_body() {
        let (release, held) = std::sync::mpsc::channel::<()>();
        assert!(run_on_request(false, move || held.recv()).now_or_never().is_none());
        let response = tokio::time::timeout(Duration::from_secs(60), run(false, || 7)).await;
        assert_eq!(response.unwrap().ok(), Some(7));
        drop(release);
    }

    #[tokio::test]
    async fn texts_use_several_cores_only_while_memory_is_spare() {
        let threads = async |budget| {
            let memory = legate_protocol::Budget::new(budget).empty_reservation();
            // No work ends before all of it is queued. Otherwise a quick worker could take every piece.
            let all_queued = Arc::new(OnceLock::new());
            let work = |_| {
                let all_queued = all_queued.clone();
                run_on_text(MAX_PARALLEL_BYTES, &memory, move || {
                    all_queued.wait();
                    thread::current().id()
                })
            };
            let (used, _) = tokio::join!(biased; join_all((0..8).map(work)), async { all_queued.set(()) });
            HashSet::<_>::from_iter(used.into_iter().map(|id| id.ok().unwrap())).len()
        };
        assert_eq!(threads(4 << 20).await, 1);
        assert_eq!(threads(1 << 30).await > 1, thread::available_parallelism().unwrap().get() > 1);
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_own_work() {
        static WORKER: SerialWorker = SerialWorker::new("test");
        assert!(WORKER.run::<()>(|| panic!("on purpose")).await.is_err());
        assert_eq!(WORKER.run(|| 7).await.unwrap(), 7);
    }
}
