//! A Vault token, and what is known about its lifetime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::term::Term;
use crate::Secret;

pub(super) struct Token {
    pub(super) value: Secret,
    /// For a token from a file, this is `None` until the token has been looked up.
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

    /// Whether the leases of this token may still be given to jobs. A lease ends with its token. The current
    /// token's leases are used until the token ends, because a new lease would end at the same time.
    pub(super) fn carries_leases(&self, now: Instant) -> bool {
        if self.replaced.load(Ordering::Relaxed) {
            // Whoever replaced the token in the file may revoke the old token at any moment.
            return !self.is_from_file && self.is_ample(now);
        }
        !self.has_ended(now)
    }
}
