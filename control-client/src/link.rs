//! One live link, as the rest of the agent sees it: a send queue, and the control plane's clock
//! (LEGATE-SEC-009).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use legate_protocol::{Frame, Reservation, Welcome};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The agent stops reading when this many records are unsent. Large records reserve memory from the memory
/// budget. So this limit only has to bound the refusals, which reserve no memory.
const MAX_UNSENT_RECORDS: usize = 4096;

/// A record that is waiting to be sent. Its memory stays reserved until it has been sent.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The record.
    pub frame: Frame,
    /// The record's reservation from the memory budget.
    pub memory: Option<Arc<Reservation>>,
}

/// A handle to one link. The handle stays usable after the link has ended, but then sends nothing.
#[derive(Clone, Debug)]
pub struct Link(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    queued: Notify,
    taken: Notify,
    is_authenticated: bool,
}

#[derive(Debug)]
struct State {
    unsent: VecDeque<Outgoing>,
    open: bool,
    /// The time that the control plane last reported, in Unix milliseconds, and when that report arrived.
    clock: (u64, Instant),
}

impl Link {
    pub(crate) fn new(welcome: &Welcome) -> Self {
        let state = State { unsent: VecDeque::new(), open: true, clock: (welcome.time, Instant::now()) };
        Self(Arc::new(Shared {
            state: state.into(),
            queued: Notify::new(),
            taken: Notify::new(),
            is_authenticated: welcome.authenticated,
        }))
    }

    /// Whether the control plane can tell this agent's messages from forged messages.
    pub fn is_authenticated(&self) -> bool {
        self.0.is_authenticated
    }

    /// Queues a record.
    pub fn send(&self, outgoing: Outgoing) {
        let mut state = self.0.state.lock();
        if state.open {
            state.unsent.push_back(outgoing);
            self.0.queued.notify_one();
        }
    }

    /// Whether queued records can still be sent.
    pub fn is_open(&self) -> bool {
        self.0.state.lock().open
    }

    /// The time on the control plane's clock, in Unix milliseconds.
    pub fn plane_time(&self) -> u64 {
        let (reported, when) = self.0.state.lock().clock;
        reported.saturating_add(when.elapsed().as_millis() as u64)
    }

    pub(crate) fn set_plane_time(&self, time: u64) {
        self.0.state.lock().clock = (time, Instant::now());
    }

    /// Waits for the next records that together fit in `bytes`. A record that is larger than `bytes` is
    /// returned alone.
    pub(crate) async fn next_batch(&self, bytes: usize) -> Vec<Outgoing> {
        loop {
            let batch = self.take_batch(bytes);
            if !batch.is_empty() {
                return batch;
            }
            self.0.queued.notified().await;
        }
    }

    fn take_batch(&self, bytes: usize) -> Vec<Outgoing> {
        let mut state = self.0.state.lock();
        let (mut batch, mut total) = (Vec::new(), 0);
        while let Some(next) =
            state.unsent.pop_front_if(|next| total == 0 || total + next.frame.as_bytes().len() <= bytes)
        {
            total += next.frame.as_bytes().len();
            batch.push(next);
        }
        self.0.taken.notify_one();
        batch
    }

    pub(crate) async fn wait_for_queue_slot(&self) {
        while self.0.state.lock().unsent.len() >= MAX_UNSENT_RECORDS {
            self.0.taken.notified().await;
        }
    }

    pub(crate) fn close(&self) {
        let mut state = self.0.state.lock();
        state.open = false;
        state.unsent = VecDeque::new();
    }
}
