//! Sessions that are kept for the next query of the same consumer (LEGATE-SEC-022).

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use legate_allowlist::Origin;
use legate_egress::{ConnectionKey, PoolKey};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::session::Session;
use crate::protocols::TargetSession;

/// An idle session takes one of the server's connection slots.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The server checks a password only at the login. So a user that was locked out loses its sessions within this time.
const MAX_AGE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SESSIONS: usize = 64;

/// Everything that two jobs must have in common to share a session.
#[derive(PartialEq)]
pub(super) struct SessionKey {
    socket: PoolKey,
    consumer: String,
    secrets: [u8; 32],
}

impl SessionKey {
    pub(super) fn of(target @ TargetSession { job, resources, .. }: &TargetSession<'_>) -> Self {
        Self {
            socket: resources.pool.key(job.connection, &job.route, job.certificate.as_ref()),
            consumer: job.consumer().into(),
            secrets: target.secrets_digest(),
        }
    }
}

struct Kept {
    key: SessionKey,
    session: Session,
    until: Instant,
}

#[derive(Default)]
struct Sessions {
    /// Each list has its oldest session first.
    by_target: HashMap<(ConnectionKey, Origin), Vec<Kept>>,
    /// Whether a task is running that closes expired sessions.
    is_swept: bool,
}

#[derive(Default)]
pub(crate) struct IdleSessions(Arc<Mutex<Sessions>>);

fn target_of(target: &TargetSession<'_>) -> (ConnectionKey, Origin) {
    (ConnectionKey(target.job.connection.clone()), target.job.origin.clone())
}

impl IdleSessions {
    /// Takes a session that the job may use. If there is none, it closes the target's oldest idle session, so that the
    /// job's new session does not take the target past its `concurrency`.
    pub(super) fn take(&self, key: &SessionKey, target: &TargetSession<'_>) -> Option<Session> {
        let (mut idle, now) = (self.0.lock(), Instant::now());
        let sessions = idle.by_target.get_mut(&target_of(target)).filter(|sessions| !sessions.is_empty())?;
        let fits =
            |kept: &Kept| kept.key == *key && now < kept.until && target.job.route.includes(kept.session.hop);
        let newest = sessions.iter().rposition(fits);
        let removed = sessions.remove(newest.unwrap_or(0));
        newest.map(|_| removed.session)
    }

    pub(super) fn give_back(&self, key: SessionKey, session: Session, target: &TargetSession<'_>) {
        let mut idle = self.0.lock();
        if idle.by_target.values().map(Vec::len).sum::<usize>() >= MAX_SESSIONS {
            return;
        }
        let until = (Instant::now() + IDLE_TIMEOUT).min(session.opened + MAX_AGE);
        idle.by_target.entry(target_of(target)).or_default().push(Kept { key, session, until });
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }

    /// Closes the sessions of each connection that `is_outdated`.
    pub(crate) fn close(&self, is_outdated: impl Fn(&ConnectionKey) -> bool) {
        self.0.lock().by_target.retain(|(connection, _), _| !is_outdated(connection));
    }
}

async fn sweep(idle: Weak<Mutex<Sessions>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(idle) = idle.upgrade() else { return };
        let (mut idle, now) = (idle.lock(), Instant::now());
        idle.by_target.retain(|_, sessions| {
            sessions.retain(|kept| now < kept.until);
            !sessions.is_empty()
        });
        if idle.by_target.is_empty() {
            idle.is_swept = false;
            return;
        }
    }
}
