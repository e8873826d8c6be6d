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
    pub(super) is_from_file: bool,
    replaced: AtomicBool,
}

impl Token {
    pub(super) fn from_login(value: Secret, term: Term) -> Arc<Self> {
        Arc::new(Self { value, term: Some(term).into(), is_from_file: false, replaced: false.into() })
    }

    pub(super) fn from_file(value: Secret) -> Arc<Self> {
        Arc::new(Self { value, term: None.into(), is_from_file: true, replaced: false.into() })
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
        if self.replaced.load(Ordering::Relaxed) {
            // Whoever took it out of the file may revoke it at any moment.
            return !self.is_from_file && self.is_ample(now);
        }
        !self.has_ended(now)
    }
}
