//! A Bloom filter of the ids in `journal.db`, so that a new job needs no query.

use std::hash::{BuildHasher, RandomState};

/// This is 1 MiB. With a full journal, one new id in five still needs a query.
const BITS: usize = 1 << 23;

pub(super) struct IdFilter {
    /// The key is random, so the control plane cannot choose ids that collide.
    hasher: RandomState,
    words: Vec<u64>,
    bits_set: usize,
}

impl IdFilter {
    pub(super) fn new() -> Self {
        Self { hasher: RandomState::new(), words: vec![0; BITS / 64], bits_set: 0 }
    }

    pub(super) fn insert(&mut self, id: &str) {
        let (word, bit) = self.place(id);
        self.bits_set += usize::from(self.words[word] & bit == 0);
        self.words[word] |= bit;
    }

    /// Never returns false for an id that was inserted.
    pub(super) fn may_contain(&self, id: &str) -> bool {
        let (word, bit) = self.place(id);
        self.words[word] & bit != 0
    }

    /// An id cannot be removed, so the ids of forgotten writes pile up until the filter is built again.
    pub(super) fn is_crowded(&self) -> bool {
        self.bits_set > BITS / 3
    }

    fn place(&self, id: &str) -> (usize, u64) {
        let index = self.hasher.hash_one(id) as usize % BITS;
        (index / 64, 1 << (index % 64))
    }
}

impl std::fmt::Debug for IdFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "IdFilter({} bits set)", self.bits_set)
    }
}
