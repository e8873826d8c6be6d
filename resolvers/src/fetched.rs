//! The result of reading one path from any kind of store.

use std::sync::Arc;
use std::time::Duration;

use crate::Secret;

/// The value that was read from a path.
pub(crate) struct Fetched {
    pub(crate) value: Arc<Secret>,
    /// The store's own limit on how long the value may be cached.
    pub(crate) max_age: Duration,
}

impl From<Secret> for Fetched {
    fn from(value: Secret) -> Self {
        Self { value: value.into(), max_age: Duration::MAX }
    }
}
