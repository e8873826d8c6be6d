//! Lets a job wait for the memory for its response, and shares that memory fairly among connections (LEGATE-SEC-009).
//!
//! Each connection has its own queue. A connection gets more only while it leaves as much free as it holds already. So
//! a stalled connection can take about half of the budget, and the jobs of other connections never queue behind it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use legate_protocol::Reservation;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::memory::SOCKET_BYTES;
use crate::refusal::Refusal;

/// A response up to this size may use all of the budget, and does not queue.
pub(crate) const SMALL_BYTES: usize = 256 << 10;
/// A connection's first large response leaves this percentage of the budget to small responses.
const FIRST_SPARE_PERCENT: usize = 3;
/// Further large responses leave this percentage, so that other connections can have their first.
const SPARE_PERCENT: usize = 12;
/// Only the first job in each queue polls. This keeps the freeing of memory, which every job does, free of wake-ups.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The memory may be held by jobs that wait themselves. So a queue that has not moved for this long gives up.
const MAX_STALL: Duration = Duration::from_secs(10);

/// The queue of each connection that has large responses in progress, by the connection's name.
#[derive(Default)]
pub(crate) struct MemoryQueues(Mutex<HashMap<String, Weak<Queue>>>);

#[derive(Default)]
struct Queue {
    /// The job whose turn it is holds this lock. The value is when the queue last moved.
    turn: tokio::sync::Mutex<Option<Instant>>,
    held_bytes: AtomicUsize,
}

/// One job's place in its connection's queue, and its part of what the connection holds.
pub(crate) struct ResponseMemory<'a> {
    queues: &'a MemoryQueues,
    connection: &'a str,
    queue: Option<Arc<Queue>>,
    held_bytes: usize,
}

impl MemoryQueues {
    pub(crate) fn for_job<'a>(&'a self, connection: &'a str) -> ResponseMemory<'a> {
        ResponseMemory { queues: self, connection, queue: None, held_bytes: 0 }
    }

    fn queue_of(&self, connection: &str) -> Arc<Queue> {
        let mut queues = self.0.lock();
        queues.get(connection).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(connection.into(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl ResponseMemory<'_> {
    /// Adds `bytes` to the reservation `memory`, and waits until they are free.
    ///
    /// The job must hold little memory while it waits. Otherwise waiting jobs could block each other.
    pub(crate) async fn reserve(&mut self, bytes: usize, memory: &mut Reservation) -> Result<(), Refusal> {
        match bytes <= SOCKET_BYTES + SMALL_BYTES {
            true if memory.grow_by(bytes) => Ok(()),
            true => Box::pin(poll(Instant::now(), || memory.grow_by(bytes))).await,
            false => Box::pin(self.reserve_large(bytes, memory)).await,
        }
    }

    async fn reserve_large(&mut self, bytes: usize, memory: &mut Reservation) -> Result<(), Refusal> {
        let (arrived, queue) =
            (Instant::now(), self.queue.get_or_insert_with(|| self.queues.queue_of(self.connection)));
        let mut last_moved = queue.turn.lock().await;
        let try_reserve = || match queue.held_bytes.load(Ordering::Relaxed) - self.held_bytes {
            0 => memory.grow_leaving(bytes, FIRST_SPARE_PERCENT),
            held => memory.free() >= bytes + held && memory.grow_leaving(bytes, SPARE_PERCENT),
        };
        poll(last_moved.map_or(arrived, |moved| moved.max(arrived)), try_reserve).await?;
        *last_moved = Some(Instant::now());
        queue.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.held_bytes += bytes;
        Ok(())
    }
}

impl Drop for ResponseMemory<'_> {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.held_bytes.fetch_sub(self.held_bytes, Ordering::Relaxed);
        }
    }
}

async fn poll(since: Instant, mut try_reserve: impl FnMut() -> bool) -> Result<(), Refusal> {
    while !try_reserve() {
        if since.elapsed() >= MAX_STALL {
            return Err(Refusal::out_of_memory());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use legate_protocol::Budget;

    use super::*;

    /// Runs jobs that each hold 8 MiB for some seconds. Returns whether each got its memory, and when.
    async fn run(budget_mib: usize, jobs: &[(&str, u64)]) -> Vec<(bool, u64)> {
        let (queues, budget, start) =
            (MemoryQueues::default(), Budget::new(budget_mib << 20), Instant::now());
        let job = async |&(connection, seconds): &(&str, u64)| {
            let (mut own, mut memory) = (queues.for_job(connection), budget.empty_reservation());
            let outcome = (own.reserve(8 << 20, &mut memory).await.is_ok(), start.elapsed().as_secs());
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            outcome
        };
        join_all(jobs.iter().map(&job)).await
    }

    #[tokio::test(start_paused = true)]
    async fn jobs_wait_for_as_long_as_their_queue_moves() {
        let outcomes = run(10, &[6, 6, 60, 1, 1].map(|seconds| ("a", seconds))).await;
        assert_eq!(outcomes, [(true, 0), (true, 6), (true, 12), (false, 22), (false, 22)]);
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_connections_leave_memory_for_another() {
        let jobs = [[("a", 60); 10], [("b", 60); 10], [("c", 60); 10]].concat();
        let outcomes = run(128, &[&jobs[..], &[("healthy", 1)]].concat()).await;
        let granted = Vec::from_iter(
            outcomes.chunks(10).map(|own| own.iter().filter(|&&outcome| outcome == (true, 0)).count()),
        );
        assert_eq!(granted, [8, 4, 2, 1]);
    }
}
