//! How many jobs are taken in, and how many talk to targets at once (LEGATE-SEC-009).
//!
//! Both limits have a small reserve on top, open only to a destination or a consumer that holds next to
//! nothing. So one that is slow can fill the limit and still not shut the others out.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use legate_policy::Limits;
use legate_protocol::Code;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::refusal::Refusal;

const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct ConcurrencyLimits {
    names: RandomState,
    /// Every job past the ceiling, whatever it is waiting for.
    places: Mutex<Tally>,
    turns: Arc<Mutex<Turns>>,
}

/// The jobs of one consumer to one destination. Both are hashes, under a key that the plane cannot know.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Flow {
    destination: u64,
    consumer: u64,
    /// The most that the destination may hold, however much room there is.
    cap: Option<u32>,
}

struct Tally {
    limit: usize,
    total: usize,
    by_destination: HashMap<u64, usize>,
    by_consumer: HashMap<u64, usize>,
}

struct Turns {
    running: Tally,
    waiting: HashMap<Flow, VecDeque<(u64, oneshot::Sender<()>)>>,
    tickets: u64,
}

/// A job's place among those taken in.
pub(crate) struct QueuePermit<'a>(&'a ConcurrencyLimits, Flow);

/// A job's turn to talk to its target, or its wait for one.
pub(crate) struct ConcurrencyPermit {
    turns: Arc<Mutex<Turns>>,
    flow: Flow,
    ticket: u64,
}

impl ConcurrencyLimits {
    pub(crate) fn new(limits: &Limits) -> Self {
        let (running, waiting) = (limits.concurrent_jobs as usize, limits.waiting_jobs as usize);
        let turns = Turns { running: Tally::new(running), waiting: HashMap::new(), tickets: 0 };
        Self {
            names: RandomState::new(),
            places: Tally::new(running + waiting).into(),
            turns: Arc::new(turns.into()),
        }
    }

    pub(crate) fn enter_queue(
        &self,
        destination: impl Hash,
        consumer: &str,
    ) -> Result<QueuePermit<'_>, Refusal> {
        let (flow, mut places) = (self.flow(destination, None, consumer), self.places.lock());
        if !places.has_room(flow) {
            let detail = "too many jobs are waiting; raise the [limits] if this recurs";
            return Err(Refusal::new(Code::Busy, "queue", detail).retry_after(RETRY_AFTER));
        }
        places.add(flow);
        Ok(QueuePermit(self, flow))
    }

    pub(crate) async fn acquire(
        &self,
        target: impl Hash,
        cap: Option<u32>,
        consumer: &str,
    ) -> ConcurrencyPermit {
        let flow = self.flow(target, cap, consumer);
        let (turn, called) = {
            let mut turns = self.turns.lock();
            turns.tickets += 1;
            let turn = ConcurrencyPermit { turns: self.turns.clone(), flow, ticket: turns.tickets };
            // Nobody who waits has room, or they would have been called. So this passes nobody over.
            if turns.running.has_room(flow) {
                turns.running.add(flow);
                return turn;
            }
            let (call, called) = oneshot::channel();
            turns.waiting.entry(flow).or_default().push_back((turn.ticket, call));
            (turn, called)
        };
        called.await.ok();
        turn
    }

    fn flow(&self, destination: impl Hash, cap: Option<u32>, consumer: &str) -> Flow {
        Flow { destination: self.names.hash_one(destination), consumer: self.names.hash_one(consumer), cap }
    }
}

impl Drop for QueuePermit<'_> {
    fn drop(&mut self) {
        self.0.places.lock().remove(self.1);
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        let mut turns = self.turns.lock();
        if turns.leave_queue(self.flow, self.ticket).is_none() {
            turns.running.remove(self.flow);
            turns.call_next();
        }
    }
}

impl Turns {
    fn leave_queue(&mut self, flow: Flow, ticket: u64) -> Option<oneshot::Sender<()>> {
        let queue = self.waiting.get_mut(&flow)?;
        let (_, call) = queue.remove(queue.binary_search_by_key(&ticket, |(waiting, _)| *waiting).ok()?)?;
        if queue.is_empty() {
            self.waiting.remove(&flow);
        }
        Some(call)
    }

    /// Those who hold least go first, and among equals those who came first.
    fn call_next(&mut self) {
        loop {
            let with_room = self.waiting.iter().filter(|(flow, _)| self.running.has_room(**flow));
            let first_in_line = with_room
                .filter_map(|(&flow, queue)| Some((self.running.held_by(flow), queue.front()?.0, flow)));
            let Some((_, ticket, flow)) =
                first_in_line.min_by_key(|&(held, ticket, _)| (held.0 + held.1, ticket))
            else {
                return;
            };
            self.running.add(flow);
            self.leave_queue(flow, ticket).and_then(|call| call.send(()).ok());
        }
    }
}

impl Tally {
    fn new(limit: usize) -> Self {
        Self { limit, total: 0, by_destination: HashMap::new(), by_consumer: HashMap::new() }
    }

    fn held_by(&self, flow: Flow) -> (usize, usize) {
        let held = |counts: &HashMap<u64, usize>, key| counts.get(&key).copied().unwrap_or(0);
        (held(&self.by_destination, flow.destination), held(&self.by_consumer, flow.consumer))
    }

    /// The plane can make up consumers, so they get only the first half of the reserve.
    fn has_room(&self, flow: Flow) -> bool {
        let (few, (by_destination, by_consumer)) = (self.limit.div_ceil(8), self.held_by(flow));
        if flow.cap.is_some_and(|cap| by_destination >= cap as usize) {
            return false;
        }
        self.total < self.limit
            || (by_consumer < few && self.total < self.limit + 2 * few)
            || (by_destination < few && self.total < self.limit + 4 * few)
    }

    fn add(&mut self, flow: Flow) {
        self.total += 1;
        *self.by_destination.entry(flow.destination).or_default() += 1;
        *self.by_consumer.entry(flow.consumer).or_default() += 1;
    }

    fn remove(&mut self, flow: Flow) {
        self.total -= 1;
        for (counts, key) in
            [(&mut self.by_destination, flow.destination), (&mut self.by_consumer, flow.consumer)]
        {
            match counts.get_mut(&key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(counts.remove(&key)),
            }
        }
    }
}
