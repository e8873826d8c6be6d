//! The one byte budget that covers bodies, waiting jobs and unsent results (LEGATE-SEC-009).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A number of bytes that [`Lease`]s are taken from. Clones share the same bytes.
#[derive(Clone, Debug)]
pub struct Budget {
    free: Arc<AtomicUsize>,
}

impl Budget {
    /// A budget with all of `bytes` free.
    pub fn new(bytes: usize) -> Self {
        Self { free: Arc::new(AtomicUsize::new(bytes)) }
    }

    /// Takes `bytes`, or nothing if fewer are free.
    pub fn lease(&self, bytes: usize) -> Option<Lease> {
        let mut lease = self.empty_lease();
        lease.grow_by(bytes).then_some(lease)
    }

    /// A lease of no bytes, to be grown later.
    pub fn empty_lease(&self) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }

    /// The bytes that no lease holds.
    pub fn free(&self) -> usize {
        self.free.load(Ordering::Relaxed)
    }
}

/// Bytes taken from a [`Budget`], given back on drop.
#[derive(Debug)]
pub struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Lease {
    /// Takes `more` bytes on top. Says whether the budget had room.
    #[must_use]
    pub fn grow_by(&mut self, more: usize) -> bool {
        let take = |free: usize| free.checked_sub(more);
        let granted = self.budget.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if granted {
            self.bytes += more;
        }
        granted
    }

    /// Another lease on the same budget, of no bytes.
    pub fn sibling(&self) -> Self {
        self.budget.empty_lease()
    }

    /// How much it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back whatever is held beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        self.budget.free.fetch_add(surplus, Ordering::Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_exceed_the_budget_and_return_on_drop() {
        let budget = Budget::new(100);
        let mut first = budget.lease(60).unwrap();
        assert!(budget.lease(41).is_none());
        assert!(!first.grow_by(41));
        assert_eq!(budget.free(), 40);
        assert!(first.grow_by(40));
        first.shrink_to(10);
        assert_eq!(budget.free(), 90);
        drop(first);
        assert_eq!(budget.free(), 100);
    }
}
