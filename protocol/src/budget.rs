//! The memory budget that covers bodies, waiting jobs and unsent results (LEGATE-SEC-009).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A share that holds more than this fraction of its parent's total must leave `SPARE_PERCENT` of that total free.
const LARGE_SHARE_DIVISOR: usize = 64;
const SPARE_PERCENT: usize = 25;

/// A number of bytes from which memory is reserved. Clones share the same bytes.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    used: AtomicUsize,
    total: usize,
    parent: Option<Budget>,
}

impl Budget {
    /// Creates a budget in which all of `bytes` are free.
    pub fn new(bytes: usize) -> Self {
        Self(Inner { used: 0.into(), total: bytes, parent: None }.into())
    }

    /// Creates a budget of `bytes` whose reservations also count against this budget. The last quarter of this budget
    /// is kept for shares that hold little, so a few busy shares cannot shut out the others.
    pub fn share(&self, bytes: usize) -> Self {
        Self(Inner { used: 0.into(), total: bytes, parent: Some(self.clone()) }.into())
    }

    /// Counts `bytes` that are already in use, even if that exceeds the budget.
    pub fn overdraw(&self, bytes: usize) -> Reservation {
        self.and_parents().for_each(|budget| _ = budget.used.fetch_add(bytes, Ordering::Relaxed));
        Reservation { budget: self.clone(), bytes }
    }

    /// Reserves `bytes`. Returns `None` if fewer bytes are free.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut lease = self.empty_reservation();
        lease.grow_by(bytes).then_some(lease)
    }

    /// Returns an empty reservation, which can grow later.
    pub fn empty_reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// The number of bytes that are not reserved.
    pub fn free(&self) -> usize {
        self.0.total.saturating_sub(self.used())
    }

    /// The number of bytes that are reserved.
    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::Relaxed)
    }

    fn take(&self, more: usize, spare_percent: usize) -> bool {
        let Inner { used, total, parent } = &*self.0;
        let limit = total - total / 100 * spare_percent.min(100);
        let add = |used: usize| used.checked_add(more).filter(|&sum| sum <= limit);
        let Ok(before) = used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) else { return false };
        let is_granted = parent.as_ref().is_none_or(|parent| {
            parent.take(
                more,
                if before + more > parent.0.total / LARGE_SHARE_DIVISOR { SPARE_PERCENT } else { 0 },
            )
        });
        if !is_granted {
            used.fetch_sub(more, Ordering::Relaxed);
        }
        is_granted
    }

    fn and_parents(&self) -> impl Iterator<Item = &Inner> {
        std::iter::successors(Some(&*self.0), |budget| Some(&budget.parent.as_ref()?.0))
    }
}

/// Memory that is reserved from a [`Budget`]. Dropping the reservation frees the bytes.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Reservation {
    /// Reserves `more` additional bytes. Returns false, and reserves nothing, if fewer bytes are free.
    #[must_use]
    pub fn grow_by(&mut self, more: usize) -> bool {
        self.grow_leaving(more, 0)
    }

    /// Like [`Self::grow_by`], but fails unless `percent` of the whole budget stays free for other work.
    #[must_use]
    pub fn grow_leaving(&mut self, more: usize, percent: usize) -> bool {
        let granted = self.budget.take(more, percent);
        if granted {
            self.bytes += more;
        }
        granted
    }

    /// Returns a new, empty reservation from the same budget.
    pub fn sibling(&self) -> Self {
        self.budget.empty_reservation()
    }

    /// The number of bytes of the budget that are not reserved.
    pub fn free(&self) -> usize {
        self.budget.free()
    }

    /// Whether `percent` of the whole budget would be free, if `returned` more bytes were free.
    pub fn would_leave(&self, returned: usize, percent: usize) -> bool {
        self.budget.free() + returned >= self.budget.0.total / 100 * percent
    }

    /// Takes over the bytes of a [sibling](Self::sibling).
    pub fn absorb(&mut self, mut sibling: Self) {
        self.bytes += std::mem::take(&mut sibling.bytes);
    }

    /// The number of bytes that are reserved.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Frees the reserved bytes beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        self.budget.and_parents().for_each(|budget| _ = budget.used.fetch_sub(surplus, Ordering::Relaxed));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_shares_leave_a_quarter_to_shares_that_hold_little() {
        let all = Budget::new(6400);
        let [first, second, small] = [(); 3].map(|()| all.share(3200));
        assert!(first.reserve(3201).is_none());
        let held = [first.reserve(3200).unwrap(), second.reserve(1600).unwrap()];
        assert!(second.reserve(1).is_none() && small.reserve(101).is_none());
        assert_eq!((second.used(), small.reserve(100).map(|_| all.used())), (1600, Some(4900)));
        drop(held);
        assert_eq!(all.used(), 0);
    }

    #[test]
    fn leases_never_exceed_the_budget_and_return_on_drop() {
        let budget = Budget::new(100);
        let mut first = budget.reserve(60).unwrap();
        assert!(budget.reserve(41).is_none());
        assert!(!first.grow_by(41));
        assert_eq!(budget.free(), 40);
        assert!(first.grow_by(40));
        first.shrink_to(10);
        assert_eq!(budget.free(), 90);
        drop(first);
        assert_eq!(budget.free(), 100);
    }
}
