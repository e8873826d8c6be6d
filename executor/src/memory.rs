//! Reserves memory from the memory budget (LEGATE-SEC-009). If the budget is used up, a job waits or is refused.

use std::time::Duration;

use legate_protocol::Reservation;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::refusal::Refusal;

/// What a running job holds besides bodies: the buffers of its socket, of TLS and of HTTP.
pub(crate) const SOCKET_BYTES: usize = 128 << 10;

/// What a stream holds while little data flows: its socket's buffers, and the text that redaction holds back.
pub(crate) const STREAM_BYTES: usize = 80 << 10;
/// Redaction holds more than this only for a very long secret, or for text that is full of escapes. A stream reserves
/// the excess separately.
pub(crate) const USUAL_HELD_BYTES: usize = 72 << 10;
/// Streams last long, so they must leave this percentage of the memory budget to other jobs.
pub(crate) const SPARE_PERCENT: usize = 25;

/// A response up to this size may use all of the budget, and need not queue behind larger responses.
pub(crate) const SMALL_BYTES: usize = 256 << 10;
/// Larger responses leave this percentage of the budget to small ones.
const LARGE_SPARE_PERCENT: usize = 12;
/// Only the first job in the queue polls. This keeps the freeing of memory, which every job does, free of wake-ups.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The memory may be held by jobs that wait themselves. So if no job has got memory for this long, the queue gives up.
const MAX_STALL: Duration = Duration::from_secs(10);

/// The jobs that wait for memory for their responses, in order of arrival.
#[derive(Default)]
pub(crate) struct MemoryQueue {
    turn: tokio::sync::Mutex<()>,
    last_granted: Mutex<Option<Instant>>,
}

impl MemoryQueue {
    /// Adds `bytes` to the reservation `memory`, and waits until they are free.
    ///
    /// The job must hold little memory while it waits. Otherwise waiting jobs could block each other.
    pub(crate) async fn reserve(&self, bytes: usize, memory: &mut Reservation) -> Result<(), Refusal> {
        let is_small = bytes <= SOCKET_BYTES + SMALL_BYTES;
        if is_small && memory.grow_by(bytes) {
            return Ok(());
        }
        Box::pin(self.wait_for(bytes, if is_small { 0 } else { LARGE_SPARE_PERCENT }, memory)).await
    }

    async fn wait_for(&self, bytes: usize, spare: usize, memory: &mut Reservation) -> Result<(), Refusal> {
        let arrived = Instant::now();
        let _turn = self.turn.lock().await;
        let give_up = self.last_granted.lock().map_or(arrived, |granted| granted.max(arrived)) + MAX_STALL;
        while !memory.grow_leaving(bytes, spare) {
            if Instant::now() >= give_up {
                return Err(Refusal::out_of_memory());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        *self.last_granted.lock() = Some(Instant::now());
        Ok(())
    }
}

/// Adds `bytes` to the reservation `memory`. They stay reserved until `memory` is dropped.
pub(crate) fn reserve_memory(bytes: usize, memory: &mut Reservation) -> Result<(), Refusal> {
    memory.grow_by(bytes).then_some(()).ok_or_else(Refusal::out_of_memory)
}

/// Reserves `bytes` in a new reservation, for data that is held during only a part of the job.
pub(crate) fn reserve_separately(bytes: usize, memory: &Reservation) -> Result<Reservation, Refusal> {
    let mut reservation = memory.sibling();
    reserve_memory(bytes, &mut reservation).map(|()| reservation)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use legate_protocol::Budget;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn jobs_wait_for_as_long_as_the_queue_moves() {
        let (queue, budget, start) = (MemoryQueue::default(), Budget::new(10 << 20), Instant::now());
        let job = async |hold| {
            let mut memory = budget.empty_reservation();
            let is_granted = queue.reserve(8 << 20, &mut memory).await.is_ok();
            let at = start.elapsed().as_secs();
            tokio::time::sleep(Duration::from_secs(hold)).await;
            (is_granted, at)
        };
        let outcomes = join_all([6, 6, 60, 1, 1].map(&job)).await;
        assert_eq!(outcomes, [(true, 0), (true, 6), (true, 12), (false, 22), (false, 22)]);
    }
}
