//! Limits how many jobs the agent accepts, and how many talk to targets at once (LEGATE-SEC-009).
//!
//! Each limit has a small reserve on top. Only a destination or a consumer that holds very few permits may use the
//! reserve. So a slow destination can fill the limit, and jobs for other destinations still run.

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
    hasher: RandomState,
    /// Counts every job that has passed gate 4, whether it is running or waiting.
    queue_slots: Mutex<PermitCounts>,
    scheduler: Arc<Mutex<Scheduler>>,
}

/// Identifies the jobs of one consumer to one destination. Both are hashed with a random key, so the control plane
/// cannot choose names that collide.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct JobGroup {
    destination: u64,
    consumer: u64,
    /// The most permits that the destination may hold, even if more are free.
    cap: Option<u32>,
}

struct PermitCounts {
    limit: usize,
    total: usize,
    by_destination: HashMap<u64, usize>,
    by_consumer: HashMap<u64, usize>,
}

struct Scheduler {
    running: PermitCounts,
    waiting: HashMap<JobGroup, VecDeque<(u64, oneshot::Sender<()>)>>,
    tickets: u64,
}

/// A job's queue slot. The job holds it from gate 4 until it ends.
pub(crate) struct QueuePermit<'a>(&'a ConcurrencyLimits, JobGroup);

/// A job's permit to talk to its target. Until the permit is granted, this value holds the job's position in the wait
/// list.
pub(crate) struct ConcurrencyPermit {
    scheduler: Arc<Mutex<Scheduler>>,
    group: JobGroup,
    ticket: u64,
}

impl ConcurrencyLimits {
    pub(crate) fn new(limits: &Limits) -> Self {
        let (running, waiting) = (limits.concurrent_jobs as usize, limits.waiting_jobs as usize);
        let scheduler =
            Scheduler { running: PermitCounts::new(running), waiting: HashMap::new(), tickets: 0 };
        Self {
            hasher: RandomState::new(),
            queue_slots: PermitCounts::new(running + waiting).into(),
            scheduler: Arc::new(scheduler.into()),
        }
    }

    pub(crate) fn enter_queue(
        &self,
        destination: impl Hash,
        consumer: &str,
    ) -> Result<QueuePermit<'_>, Refusal> {
        let (group, mut queue_slots) = (self.group(destination, None, consumer), self.queue_slots.lock());
        if !queue_slots.has_capacity(group) {
            let detail = "too many jobs are waiting; raise the [limits] if this recurs";
            return Err(Refusal::new(Code::Busy, "queue", detail).retry_after(RETRY_AFTER));
        }
        queue_slots.add(group);
        Ok(QueuePermit(self, group))
    }

    pub(crate) async fn acquire(
        &self,
        destination: impl Hash,
        cap: Option<u32>,
        consumer: &str,
    ) -> ConcurrencyPermit {
        let group = self.group(destination, cap, consumer);
        let (permit, woken) = {
            let mut scheduler = self.scheduler.lock();
            scheduler.tickets += 1;
            let permit =
                ConcurrencyPermit { scheduler: self.scheduler.clone(), group, ticket: scheduler.tickets };
            // Every waiting job that fits has already been woken, so starting this job now overtakes nobody.
            if scheduler.running.has_capacity(group) {
                scheduler.running.add(group);
                return permit;
            }
            let (waker, woken) = oneshot::channel();
            scheduler.waiting.entry(group).or_default().push_back((permit.ticket, waker));
            (permit, woken)
        };
        woken.await.ok();
        permit
    }

    fn group(&self, destination: impl Hash, cap: Option<u32>, consumer: &str) -> JobGroup {
        JobGroup {
            destination: self.hasher.hash_one(destination),
            consumer: self.hasher.hash_one(consumer),
            cap,
        }
    }
}

impl Drop for QueuePermit<'_> {
    fn drop(&mut self) {
        self.0.queue_slots.lock().remove(self.1);
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        let mut scheduler = self.scheduler.lock();
        if scheduler.leave_queue(self.group, self.ticket).is_none() {
            scheduler.running.remove(self.group);
            scheduler.wake_next();
        }
    }
}

impl Scheduler {
    fn leave_queue(&mut self, group: JobGroup, ticket: u64) -> Option<oneshot::Sender<()>> {
        let queue = self.waiting.get_mut(&group)?;
        let (_, waker) = queue.remove(queue.binary_search_by_key(&ticket, |(waiting, _)| *waiting).ok()?)?;
        if queue.is_empty() {
            self.waiting.remove(&group);
        }
        Some(waker)
    }

    /// Grants permits to waiting jobs. The destination and consumer that hold the fewest permits go first. Among
    /// equals, the oldest job goes first.
    fn wake_next(&mut self) {
        loop {
            let eligible = self.waiting.iter().filter(|(group, _)| self.running.has_capacity(**group));
            let oldest_of_each = eligible
                .filter_map(|(&group, queue)| Some((self.running.held_by(group), queue.front()?.0, group)));
            let Some((_, ticket, group)) =
                oldest_of_each.min_by_key(|&(held, ticket, _)| (held.0 + held.1, ticket))
            else {
                return;
            };
            self.running.add(group);
            self.leave_queue(group, ticket).and_then(|waker| waker.send(()).ok());
        }
    }
}

impl PermitCounts {
    fn new(limit: usize) -> Self {
        Self { limit, total: 0, by_destination: HashMap::new(), by_consumer: HashMap::new() }
    }

    fn held_by(&self, group: JobGroup) -> (usize, usize) {
        let held = |counts: &HashMap<u64, usize>, key| counts.get(&key).copied().unwrap_or(0);
        (held(&self.by_destination, group.destination), held(&self.by_consumer, group.consumer))
    }

    /// The control plane can invent consumers, so a consumer's low count opens only the first half of the reserve.
    fn has_capacity(&self, group: JobGroup) -> bool {
        let (small_share, (by_destination, by_consumer)) = (self.limit.div_ceil(8), self.held_by(group));
        if group.cap.is_some_and(|cap| by_destination >= cap as usize) {
            return false;
        }
        self.total < self.limit
            || (by_consumer < small_share && self.total < self.limit + 2 * small_share)
            || (by_destination < small_share && self.total < self.limit + 4 * small_share)
    }

    fn add(&mut self, group: JobGroup) {
        self.total += 1;
        *self.by_destination.entry(group.destination).or_default() += 1;
        *self.by_consumer.entry(group.consumer).or_default() += 1;
    }

    fn remove(&mut self, group: JobGroup) {
        self.total -= 1;
        for (counts, key) in
            [(&mut self.by_destination, group.destination), (&mut self.by_consumer, group.consumer)]
        {
            match counts.get_mut(&key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(counts.remove(&key)),
            }
        }
    }
}
