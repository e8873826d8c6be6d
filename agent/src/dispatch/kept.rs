//! The results of writes, held until the plane acknowledges them or memory is needed.

use std::collections::{BTreeMap, HashMap};

use legate_control_client::Outgoing;
use legate_protocol::JobId;

pub(super) struct KeptResults {
    by_id: HashMap<JobId, (u64, Outgoing)>,
    by_age: BTreeMap<u64, JobId>,
    kept_so_far: u64,
    bytes: usize,
    max_bytes: usize,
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

    pub(super) fn get(&self, id: &JobId) -> Option<&Outgoing> {
        self.by_id.get(id).map(|(_, result)| result)
    }

    pub(super) fn keep(&mut self, id: JobId, result: Outgoing) {
        while self.bytes + weight(&result.frame) > self.max_bytes && self.release_oldest() {}
        self.kept_so_far += 1;
        self.bytes += weight(&result.frame);
        self.by_age.insert(self.kept_so_far, id.clone());
        self.by_id.insert(id, (self.kept_so_far, result));
    }

    pub(super) fn release(&mut self, id: &JobId) {
        if let Some((age, result)) = self.by_id.remove(id) {
            self.by_age.remove(&age);
            self.bytes -= weight(&result.frame);
        }
    }

    /// Says whether there was one.
    pub(super) fn release_oldest(&mut self) -> bool {
        self.by_age.pop_first().map(|(_, id)| self.release(&id)).is_some()
    }
}
