//! A store that keeps only its most recent items.

use std::collections::VecDeque;

use parking_lot::Mutex;

const MAX_ITEMS: usize = 64;
const MAX_BYTES: usize = 24 << 20;

/// Each item has its id and its size.
pub(super) struct Recent<T>(Mutex<VecDeque<(String, usize, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    /// Keeps `item`, and returns its id.
    pub(super) fn add(&self, item: T, bytes: usize) -> String {
        let (id, mut items) = (hex::encode(legate_protocol::random_bytes::<12>()), self.0.lock());
        while items.len() >= MAX_ITEMS
            || !items.is_empty() && bytes + items.iter().map(|(_, size, _)| size).sum::<usize>() > MAX_BYTES
        {
            items.pop_front();
        }
        items.push_back((id.clone(), bytes, item));
        id
    }

    pub(super) fn get(&self, id: &str) -> Option<T> {
        self.0.lock().iter().find(|(own, ..)| own == id).map(|(.., item)| item.clone())
    }
}
