//! A token at Vault, and what is known of its life.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::term::Term;
use crate::Secret;

pub(super) struct Token {
    pub(super) value: Secret,
    /// Unknown for a token from a file, until it has been looked up.
    pub(super) term: Mutex<Option<Term>>,
    replaced: AtomicBool,
}

impl Token {
    pub(super) fn new(value: Secret, term: Option<Term>) -> Arc<Self> {
        Arc::new(Self { value, term: term.into(), replaced: false.into() })
    }

    pub(super) fn mark_replaced(&self) {
        self.replaced.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_ample(&self, now: Instant) -> bool {
        self.term.lock().is_none_or(|term| term.is_ample(now))
    }

    pub(super) fn has_ended(&self, now: Instant) -> bool {
        self.term.lock().is_some_and(|term| term.has_ended(now))
    }

    /// Its leases end with it. But while there is no newer token, a new lease would be no better.
    pub(super) fn carries_leases(&self, now: Instant) -> bool {
        self.is_ample(now) || !(self.replaced.load(Ordering::Relaxed) || self.has_ended(now))
    }
}
