//! Work whose cost a target or the plane chooses. It must not stall pings, deadlines and other jobs.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use legate_protocol::Code;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

/// Up to here, even the costliest text is redacted or parsed in a moment.
pub(crate) const LIGHT_BYTES: usize = 32 << 10;

/// Runs `work` on an answer here if it `is_light`, and otherwise on another thread: one piece at a time,
/// because the byte budget sets working room aside for one.
pub(crate) async fn run<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    static ANSWERS: SerialWorker = SerialWorker::new("answers");
    ANSWERS.run_unless_light(is_light, work).await
}

/// The same for checking a request's body. The plane chooses that cost, so it must not hold up answers.
pub(crate) async fn run_on_request<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    static REQUESTS: SerialWorker = SerialWorker::new("requests");
    REQUESTS.run_unless_light(is_light, work).await
}

/// Does one piece of work at a time, always on the same thread.
///
/// The allocator keeps what a thread frees for that thread. Work that went round the shared pool
/// would leave its working room resident once for each thread there.
pub struct SerialWorker {
    name: &'static str,
    turn: Semaphore,
    /// Never driven: it is here for its pool of one thread, which starts at first use and outlives a panic.
    runtime: OnceLock<io::Result<Runtime>>,
}

impl SerialWorker {
    /// Its thread will have this name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, turn: Semaphore::const_new(1), runtime: OnceLock::new() }
    }

    /// Work that has begun cannot be stopped, so it keeps the turn even if its job has ended.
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
        let turn = self.turn.acquire().await;
        Ok(runtime.spawn_blocking(move || (work(), turn)).await?.0)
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
    async fn work_keeps_the_turn_when_its_job_has_ended() {
        static LANE: SerialWorker = SerialWorker::new("test");
        let (release, held) = std::sync::mpsc::channel::<()>();
        assert!(LANE.run(move || held.recv()).now_or_never().is_none());
        assert_eq!(LANE.turn.available_permits(), 0);
        drop(release);
        assert_eq!(LANE.run(|| 7).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn an_answer_does_not_wait_for_a_request_body() {
        let (release, held) = std::sync::mpsc::channel::<()>();
        assert!(run_on_request(false, move || held.recv()).now_or_never().is_none());
        let answer = tokio::time::timeout(Duration::from_secs(60), run(false, || 7)).await;
        assert_eq!(answer.unwrap().ok(), Some(7));
        drop(release);
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_own_work() {
        static LANE: SerialWorker = SerialWorker::new("test");
        assert!(LANE.run::<()>(|| panic!("on purpose")).await.is_err());
        assert_eq!(LANE.run(|| 7).await.unwrap(), 7);
    }
}
