//! A list of what filters have removed, for an admin who is trying them out. It holds no removed value.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// The keys of an object can be data, so there can be any number of different paths.
const MAX_PATHS: usize = 1000;
const OTHER_PATHS: &str = "other fields";

/// Counts what was removed from a response.
#[derive(Debug, Default)]
pub struct Removals {
    fields: Mutex<BTreeMap<String, u64>>,
    masked: Mutex<BTreeMap<String, u64>>,
}

impl Removals {
    /// How often each field was removed. A path has `[*]` for any index.
    pub fn fields(&self) -> BTreeMap<String, u64> {
        self.fields.lock().clone()
    }

    /// How many values were replaced by each kind of label.
    pub fn masked(&self) -> BTreeMap<String, u64> {
        self.masked.lock().clone()
    }

    pub(super) fn add_field(&self, path: &str) {
        let mut fields = self.fields.lock();
        let has_room = fields.len() < MAX_PATHS || fields.contains_key(path);
        *fields.entry(if has_room { path } else { OTHER_PATHS }.to_owned()).or_default() += 1;
    }

    pub(super) fn add_masked(&self, name: &str) {
        *self.masked.lock().entry(name.to_owned()).or_default() += 1;
    }
}
