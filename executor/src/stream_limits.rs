//! The limits on open streams (LEGATE-SEC-009).
//!
//! A stream can stay open for hours, so it gives up the permits of an ordinary job and takes a permit of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use legate_policy::{Connection, Limits};
use legate_protocol::{Budget, Code, Reservation};
use legate_state::JobFacts;

use crate::concurrency::{ConcurrencyPermit, QueuePermit};
use crate::job_stream::JobStream;
use crate::memory::SPARE_PERCENT;
use crate::open_streams::{OpenStreams, StreamPermit};
use crate::refusal::Refusal;

/// How much of the memory budget all streams together may use to move data in large steps.
const BULK_BYTES: usize = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct StreamLimits {
    pub(crate) open: Arc<OpenStreams>,
    default_max_time: Duration,
    bulk: Budget,
    is_draining: AtomicBool,
}

/// The memory for one large step of a stream. It counts against both the memory budget and the streams' share of it.
pub(crate) struct BulkMemory {
    _reservations: [Reservation; 2],
}

impl StreamLimits {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            open: OpenStreams::new(limits.open_streams as usize),
            default_max_time: limits.job_timeout.0,
            bulk: Budget::new(BULK_BYTES),
            is_draining: false.into(),
        }
    }

    pub(crate) fn max_time(&self, connection: &Connection) -> Duration {
        connection.max_stream_time.map_or(self.default_max_time, |period| period.0)
    }

    /// Returns `None` if memory is short. The stream then goes on in small steps.
    pub(crate) fn reserve_bulk(&self, bytes: usize, memory: &Reservation) -> Option<BulkMemory> {
        let (share, mut reservation) = (self.bulk.reserve(bytes)?, memory.sibling());
        reservation
            .grow_leaving(bytes, SPARE_PERCENT / 2)
            .then_some(BulkMemory { _reservations: [share, reservation] })
    }

    fn has_memory_for_another(&self, memory: &Reservation) -> bool {
        // Large steps only add speed, so their memory must not keep a stream from opening.
        let in_large_steps = BULK_BYTES - self.bulk.free();
        memory.would_leave(in_large_steps, SPARE_PERCENT) && memory.would_leave(0, SPARE_PERCENT / 4)
    }

    pub(crate) fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }
}

/// The permits of a job that may become a stream.
pub(crate) struct JobPermits<'a> {
    ordinary: Option<(QueuePermit<'a>, ConcurrencyPermit)>,
    stream: Option<StreamPermit>,
}

impl<'a> JobPermits<'a> {
    pub(crate) fn new(queued: QueuePermit<'a>, running: ConcurrencyPermit) -> Self {
        Self { ordinary: Some((queued, running)), stream: None }
    }

    /// Makes the job an open stream, unless it is one already.
    ///
    /// If the target has a `concurrency` limit, the job keeps its ordinary permits, so that the limit still holds.
    pub(crate) fn open_stream(
        &mut self,
        has_concurrency_limit: bool,
        limits: &StreamLimits,
        memory: &Reservation,
        facts: &JobFacts,
        caller: &Arc<dyn JobStream>,
    ) -> Result<(), Refusal> {
        if self.stream.is_some() {
            return Ok(());
        }
        if !limits.has_memory_for_another(memory) {
            return Err(Refusal::out_of_memory().retry_after(RETRY_AFTER));
        }
        self.stream = Some(limits.open.add(facts, caller).ok_or_else(|| {
            let detail = "too many streams are open; raise `open_streams` under [limits] if this recurs";
            Refusal::new(Code::Busy, "streams", detail).retry_after(RETRY_AFTER)
        })?);
        self.ordinary.take_if(|_| !has_concurrency_limit);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_steps_do_not_keep_a_stream_from_opening() {
        let (limits, budget) = (StreamLimits::new(&Limits::default()), Budget::new(100 << 20));
        let open = |memory| limits.has_memory_for_another(memory);
        let streams = budget.reserve(74 << 20).unwrap();
        let _large_steps = limits.reserve_bulk(12 << 20, &streams).unwrap();
        assert!(open(&streams));
        let more_streams = budget.reserve(2 << 20).unwrap();
        assert!(!open(&more_streams));
    }
}
