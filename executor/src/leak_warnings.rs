//! Warns the admin when a secret appears in a request or a response (LEGATE-SEC-007).
//!
//! A warning never quotes the request or the response. The platform can cause a warning with every job, so the
//! warnings are rate-limited.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use legate_policy::Connection;
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(60);

/// Where a secret was seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Leak {
    InRequest,
    InResponse,
}

/// When each kind of warning was last logged, by the connection's name.
#[derive(Default)]
pub(crate) struct LeakWarnings(Mutex<HashMap<(String, Leak), Instant>>);

impl LeakWarnings {
    pub(crate) fn report(&self, connection: &Connection, leak: Leak) {
        if !self.is_due(&connection.name, leak, Instant::now()) {
            return;
        }
        let warning = match leak {
            Leak::InRequest => {
                "a job's request held a secret of this connection. The platform knows it, is guessing at it, \
                 or used a common word that is also the secret; replace it with a long random one"
            }
            Leak::InResponse => {
                "the target's response held a secret of this connection, which was redacted. Find the job by \
                 `redactions` in the audit log, and keep that route out of the connection"
            }
        };
        tracing::warn!(connection = %connection.name, "{warning} (logged at most once a minute)");
    }

    fn is_due(&self, connection: &str, leak: Leak, now: Instant) -> bool {
        let (mut logged, key) = (self.0.lock(), (connection.to_owned(), leak));
        let is_recent = |at: &Instant| now.duration_since(*at) < INTERVAL;
        if logged.get(&key).is_some_and(is_recent) {
            return false;
        }
        logged.retain(|_, at| is_recent(at));
        logged.insert(key, now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_connection_gets_each_warning_once_a_minute() {
        let (warnings, start) = (LeakWarnings::default(), Instant::now());
        let is_due = |name, leak, seconds| warnings.is_due(name, leak, start + Duration::from_secs(seconds));
        assert!(is_due("a", Leak::InResponse, 0) && !is_due("a", Leak::InResponse, 59));
        assert!(is_due("a", Leak::InRequest, 59) && is_due("b", Leak::InResponse, 59));
        assert!(is_due("a", Leak::InResponse, 60) && !is_due("b", Leak::InResponse, 60));
    }
}
