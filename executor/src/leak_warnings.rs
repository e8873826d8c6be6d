//! Warns the admin when a secret appears in a request or a response (LEGATE-SEC-007).
//!
//! A warning never quotes the request or the response. The platform can cause a warning with every job, so the
//! warnings are rate-limited.

use std::time::{Duration, Instant};

use legate_policy::{Connection, NotifyEvent};

use crate::log_throttle::LogThrottle;
use crate::services::{Alert, AlertSink};

const INTERVAL: Duration = Duration::from_secs(60);

/// Where a secret was seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Leak {
    InRequest,
    InResponse,
}

pub(crate) struct LeakWarnings {
    throttle: LogThrottle<Leak>,
    alert: AlertSink,
}

impl LeakWarnings {
    pub(crate) fn new(alert: AlertSink) -> Self {
        Self { throttle: LogThrottle::default(), alert }
    }

    pub(crate) fn report(&self, connection: &Connection, leak: Leak) {
        let place = if leak == Leak::InRequest { "request" } else { "response" };
        let details = vec![("found_in", place.into())];
        (self.alert)(Alert { event: NotifyEvent::SecretEchoed, subject: connection.name.clone(), details });
        if !self.throttle.is_due(&connection.name, leak, INTERVAL, Instant::now()) {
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
}
