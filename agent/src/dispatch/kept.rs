//! The results of writes, held until the plane acknowledges them or memory is needed.

use std::collections::{BTreeMap, HashMap};

use legate_control_client::{Link, Outgoing};
use legate_protocol::JobId;

pub(super) struct KeptResults {
    by_id: HashMap<JobId, Kept>,
    by_age: BTreeMap<u64, JobId>,
    kept_so_far: u64,
    bytes: usize,
    max_bytes: usize,
}

struct Kept {
    age: u64,
    result: Outgoing,
    /// The last link that it was put on.
    link: Link,
}

/// The bytes that a finished result holds, bookkeeping included.
pub(super) fn weight(result: &legate_protocol::Frame) -> usize {
    result.as_bytes().len() + 1024
}

impl KeptResults {
    /// `max_bytes` stops a plane that never acknowledges from crowding out the running jobs.
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { by_id: HashMap::new(), by_age: BTreeMap::new(), kept_so_far: 0, bytes: 0, max_bytes }
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn contains(&self, id: &JobId) -> bool {
        self.by_id.contains_key(id)
    }

    pub(super) fn send_again(&mut self, id: &JobId, link: &Link) {
        self.by_id.get_mut(id).into_iter().for_each(|kept| kept.send_on(link));
    }

    /// Sends each result whose link has ended. Its `ack` was lost with that link, or the plane has
    /// restarted and will never ask.
    pub(super) fn send_stranded(&mut self, link: &Link) {
        self.by_id.values_mut().filter(|kept| !kept.link.is_open()).for_each(|kept| kept.send_on(link));
    }

    pub(super) fn keep(&mut self, id: JobId, result: Outgoing, link: Link) {
        while self.bytes + weight(&result.frame) > self.max_bytes && self.release_oldest() {}
        self.kept_so_far += 1;
        self.bytes += weight(&result.frame);
        self.by_age.insert(self.kept_so_far, id.clone());
        self.by_id.insert(id, Kept { age: self.kept_so_far, result, link });
    }

    pub(super) fn release(&mut self, id: &JobId) {
        if let Some(Kept { age, result, .. }) = self.by_id.remove(id) {
            self.by_age.remove(&age);
            self.bytes -= weight(&result.frame);
        }
    }

    /// Says whether there was one.
    pub(super) fn release_oldest(&mut self) -> bool {
        self.by_age.pop_first().map(|(_, id)| self.release(&id)).is_some()
    }
}

impl Kept {
    fn send_on(&mut self, link: &Link) {
        link.send(self.result.clone());
        self.link = link.clone();
    }
}
