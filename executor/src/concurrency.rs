//! Limits how many jobs the agent accepts, and how many talk to targets at once (LEGATE-SEC-009).
//!
//! Each limit has a reserve on top, from which a target may take its equal share of the limit. So slow targets can fill
//! the limit, and jobs for other targets still run.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use legate_allowlist::Origin;
use legate_policy::{Connection, Device, Limits};
use legate_protocol::Code;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::refusal::Refusal;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// With its reserve, a limit admits this many times as many jobs.
const LIMIT_WITH_RESERVE: usize = 8;

pub(crate) struct ConcurrencyLimits {
    hasher: RandomState,
    /// Counts every job that has passed gate 4, whether it is running or waiting.
    queue_slots: Mutex<PermitCounts>,
    scheduler: Arc<Mutex<Scheduler>>,
}

/// What the limits need to know about a job.
#[derive(Clone, Copy)]
pub(crate) struct Requester<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) origin: &'a Origin,
    pub(crate) device: Option<&'a Device>,
    pub(crate) consumer: &'a str,
}

/// Identifies the jobs of one consumer to one target. Both are hashed with a random key, so the control plane cannot
/// choose names that collide.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct JobGroup {
    /// One origin of one connection.
    target: u64,
    consumer: u64,
    /// The connection's `concurrency`, which counts only the jobs of this target.
    cap: Option<u32>,
    /// The device and its `concurrency`, which counts the jobs of every connection.
    device: Option<(u64, u32)>,
}

struct PermitCounts {
    limit: usize,
    total: usize,
    by_target: Counts,
    by_consumer: Counts,
    by_device: Counts,
}

/// A key whose count is zero has no entry. The keys are already keyed hashes, so the map can use a fast hasher.
#[derive(Default)]
struct Counts(foldhash::HashMap<u64, usize>);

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

    pub(crate) fn enter_queue(&self, job: Requester<'_>) -> Result<QueuePermit<'_>, Refusal> {
        let (group, mut queue_slots) =
            (JobGroup { cap: None, device: None, ..self.group(job) }, self.queue_slots.lock());
        if !queue_slots.has_capacity(group) {
            let detail = "too many jobs are waiting; raise the [limits] if this recurs";
            return Err(Refusal::new(Code::Busy, "queue", detail).retry_after(RETRY_AFTER));
        }
        queue_slots.add(group);
        Ok(QueuePermit(self, group))
    }

    pub(crate) async fn acquire(&self, job: Requester<'_>) -> ConcurrencyPermit {
        let group = self.group(job);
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

    fn group(&self, job: Requester<'_>) -> JobGroup {
        JobGroup {
            target: self.hasher.hash_one((&job.connection.name, job.origin)),
            consumer: self.hasher.hash_one(job.consumer),
            cap: job.connection.concurrency,
            device: job.device.map(|device| (self.hasher.hash_one(&device.name), device.concurrency)),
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

    /// Grants permits to waiting jobs. The target and consumer that hold the fewest permits go first. Among
    /// equals, the oldest job goes first.
    fn wake_next(&mut self) {
        loop {
            let eligible = self.waiting.iter().filter(|(group, _)| self.running.has_capacity(**group));
            let oldest_of_each = eligible
                .filter_map(|(&group, queue)| Some((self.running.held_by(group), queue.front()?.0, group)));
            let Some((_, ticket, group)) = oldest_of_each.min_by_key(|&(held, ticket, _)| (held, ticket))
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
        let (by_target, by_consumer, by_device) = Default::default();
        Self { limit, total: 0, by_target, by_consumer, by_device }
    }

    fn held_by(&self, group: JobGroup) -> usize {
        self.by_target.get(group.target) + self.by_consumer.get(group.consumer)
    }

    fn has_capacity(&self, group: JobGroup) -> bool {
        let by_target = self.by_target.get(group.target);
        if group.cap.is_some_and(|cap| by_target >= cap as usize)
            || group.device.is_some_and(|(device, cap)| self.by_device.get(device) >= cap as usize)
        {
            return false;
        }
        if self.total < self.limit {
            return true;
        }
        let (eighth, targets) =
            (self.limit.div_ceil(8), self.by_target.0.len() + usize::from(by_target == 0));
        let share = self.limit.div_ceil(targets).min(eighth);
        // The control plane can invent consumers, so a consumer's low count opens only a little of the reserve.
        (by_target < share && self.total < LIMIT_WITH_RESERVE * self.limit)
            || (self.by_consumer.get(group.consumer) < eighth && self.total < self.limit + 2 * eighth)
    }

    fn add(&mut self, group: JobGroup) {
        self.total += 1;
        self.by_target.add(group.target);
        self.by_consumer.add(group.consumer);
        group.device.into_iter().for_each(|(device, _)| self.by_device.add(device));
    }

    fn remove(&mut self, group: JobGroup) {
        self.total -= 1;
        self.by_target.remove(group.target);
        self.by_consumer.remove(group.consumer);
        group.device.into_iter().for_each(|(device, _)| self.by_device.remove(device));
    }
}

impl Counts {
    fn get(&self, key: u64) -> usize {
        self.0.get(&key).copied().unwrap_or(0)
    }

    fn add(&mut self, key: u64) {
        *self.0.entry(key).or_default() += 1;
    }

    fn remove(&mut self, key: u64) {
        match self.0.get_mut(&key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(&key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets the target take all the permits that it can get, and returns how many that is.
    fn flood(counts: &mut PermitCounts, target: u64) -> usize {
        let group = JobGroup { target, consumer: 0, cap: None, device: None };
        std::iter::from_fn(|| counts.has_capacity(group).then(|| counts.add(group))).count()
    }

    #[test]
    fn each_target_gets_its_share_until_the_reserve_is_used_up() {
        let mut counts = PermitCounts::new(64);
        let taken = Vec::from_iter((0..400).map(|target| flood(&mut counts, target)));
        assert_eq!([0, 1, 5, 15, 50, 250, 399].map(|target| taken[target]), [64, 8, 8, 4, 2, 1, 0]);
        assert_eq!(counts.total, 512);
    }
}
