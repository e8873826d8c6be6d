//! Idle sockets, kept for the next call.
//!
//! A socket is reused only by the same connection, for the same origin and pin, and at an address that the
//! job's own verdict admitted (LEGATE-SEC-003).

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use legate_allowlist::Origin;
use legate_dial::Pin;
use legate_policy::Connection;
use parking_lot::Mutex;

use crate::reach::{ClientPem, Hop};
use crate::socket::Socket;

/// Below the minute after which firewalls and balancers tend to drop an idle flow without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const LEAST_ROOM: usize = 256;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    /// So that a late answer to one credential cannot reach a job that scrubs for another, and no
    /// socket outlives the TLS settings that it was made under.
    connection: SameConnection,
    origin: Origin,
    /// A hash of the client certificate and key that the socket showed.
    client: Option<u64>,
    pin: Option<Pin>,
}

/// Equal only to the very same loaded file.
pub(crate) struct SameConnection(pub(crate) Arc<Connection>);

impl PartialEq for SameConnection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SameConnection {}

impl Hash for SameConnection {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

pub(crate) struct Pool(Mutex<Idle>);

struct Idle {
    /// Oldest first.
    sockets: HashMap<PoolKey, Vec<(Instant, Socket)>>,
    count: usize,
    room: usize,
}

impl Pool {
    /// With less room than there are jobs at once, each burst would dial again.
    pub(crate) fn new(concurrent_jobs: usize) -> Arc<Self> {
        let idle = Idle { sockets: HashMap::new(), count: 0, room: concurrent_jobs.max(LEAST_ROOM) };
        let pool = Arc::new(Self(idle.into()));
        tokio::spawn(sweep(Arc::downgrade(&pool)));
        pool
    }

    pub(crate) fn key(
        &self,
        connection: &Arc<Connection>,
        origin: &Origin,
        client: Option<&ClientPem>,
        pin: Option<Pin>,
    ) -> PoolKey {
        let client = client
            .map(|pem| self.0.lock().sockets.hasher().hash_one([pem.certificate.expose(), pem.key.expose()]));
        PoolKey { connection: SameConnection(connection.clone()), origin: origin.clone(), client, pin }
    }

    pub(crate) fn take(&self, key: &PoolKey, is_admitted: impl Fn(Hop) -> bool) -> Option<Socket> {
        let mut idle = self.0.lock();
        let Idle { sockets, count, .. } = &mut *idle;
        let sockets = sockets.get_mut(key)?;
        loop {
            let newest = sockets.iter().rposition(|(_, socket)| is_admitted(socket.hop))?;
            let (_, mut socket) = sockets.remove(newest);
            *count -= 1;
            if socket.is_reusable() {
                return Some(socket);
            }
        }
    }

    pub(crate) fn give_back(&self, key: PoolKey, mut socket: Socket) {
        let mut idle = self.0.lock();
        if idle.count < idle.room && socket.is_reusable() {
            idle.sockets.entry(key).or_default().push((Instant::now(), socket));
            idle.count += 1;
        }
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.0.lock();
        idle.sockets.retain(|_, sockets| {
            sockets.retain_mut(|(since, socket)| since.elapsed() < IDLE_LIMIT && socket.is_reusable());
            !sockets.is_empty()
        });
        idle.count = idle.sockets.values().map(Vec::len).sum();
    }
}
