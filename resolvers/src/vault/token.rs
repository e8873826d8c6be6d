//! A Vault token, and what is known about its lifetime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::lifetime::Lifetime;
use crate::Secret;

pub(super) struct Token {
    pub(super) value: Secret,
    /// For a token from a file, this is `None` until the token has been looked up.
    pub(super) lifetime: Mutex<Option<Lifetime>>,
    pub(super) is_from_file: bool,
    replaced: AtomicBool,
}

impl Token {
    pub(super) fn from_login(value: Secret, lifetime: Lifetime) -> Arc<Self> {
        Arc::new(Self { value, lifetime: Some(lifetime).into(), is_from_file: false, replaced: false.into() })
    }

    pub(super) fn from_file(value: Secret) -> Arc<Self> {
        Arc::new(Self { value, lifetime: None.into(), is_from_file: true, replaced: false.into() })
    }

    pub(super) fn mark_replaced(&self) {
        self.replaced.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_enough_left(&self, now: Instant) -> bool {
        self.lifetime.lock().is_none_or(|lifetime| lifetime.has_enough_left(now))
    }

    pub(super) fn has_ended(&self, now: Instant) -> bool {
        self.lifetime.lock().is_some_and(|lifetime| lifetime.has_ended(now))
    }

    /// Whether the leases of this token may still be given to jobs. A lease ends with its token. The current
    /// token's leases are used until the token ends, because a new lease would end at the same time.
    pub(super) fn has_usable_leases(&self, now: Instant) -> bool {
        if self.replaced.load(Ordering::Relaxed) {
            // Whoever replaced the token in the file may revoke the old token at any moment.
            return !self.is_from_file && self.has_enough_left(now);
        }
        !self.has_ended(now)
    }
}
