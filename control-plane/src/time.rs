//! The system clock in milliseconds, as the wire protocol carries it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) fn unix_millis() -> u64 {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
