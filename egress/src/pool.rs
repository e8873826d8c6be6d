//! Idle sockets, kept for the next call.
//!
//! A socket is reused only by the same connection, for the same origin and pin, and at an address that the
//! job's own route admitted (LEGATE-SEC-003).

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use legate_allowlist::Origin;
use legate_dial::Pin;
use legate_policy::Connection;
use parking_lot::Mutex;

use crate::admit::Route;
use crate::client_certificate::ClientCertificate;
use crate::http_socket::HttpSocket;

/// Firewalls and load balancers often drop an idle connection silently after a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MIN_CAPACITY: usize = 256;

/// Everything that two requests must have in common to share a socket.
#[derive(PartialEq, Eq, Hash)]
pub struct PoolKey {
    /// A late response to one credential must not reach a job that redacts another. A socket must also not
    /// outlive the TLS settings that it was made under.
    connection: ConnectionKey,
    origin: Origin,
    /// A hash of the client certificate and key that the socket presented.
    client: Option<u64>,
    pin: Option<Pin>,
}

/// A map key for one loaded version of a connection. After its file changes, the connection has a new key.
pub struct ConnectionKey(pub Arc<Connection>);

impl PartialEq for ConnectionKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ConnectionKey {}

impl Hash for ConnectionKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

/// The idle sockets of all connections.
pub struct Pool(Mutex<Idle>);

struct Idle {
    /// Each list has its oldest socket first.
    sockets: HashMap<PoolKey, Vec<(Instant, HttpSocket)>>,
    count: usize,
    capacity: usize,
}

impl Pool {
    /// Makes a pool that holds at least one socket for each concurrent job, so that a burst need not reconnect.
    pub fn new(concurrent_jobs: usize) -> Arc<Self> {
        let idle = Idle { sockets: HashMap::new(), count: 0, capacity: concurrent_jobs.max(MIN_CAPACITY) };
        let pool = Arc::new(Self(idle.into()));
        tokio::spawn(sweep(Arc::downgrade(&pool)));
        pool
    }

    /// The key under which a socket along `route` is kept.
    pub fn key(
        &self,
        connection: &Arc<Connection>,
        route: &Route,
        client: Option<&ClientCertificate>,
    ) -> PoolKey {
        let client = client
            .map(|pem| self.0.lock().sockets.hasher().hash_one([pem.certificate.expose(), pem.key.expose()]));
        let (origin, pin) = (route.origin.clone(), route.device().map(|device| device.pin));
        PoolKey { connection: ConnectionKey(connection.clone()), origin, client, pin }
    }

    /// Takes the newest idle socket whose address `route` has admitted.
    pub fn take(&self, key: &PoolKey, route: &Route) -> Option<HttpSocket> {
        let mut idle = self.0.lock();
        let Idle { sockets, count, .. } = &mut *idle;
        let sockets = sockets.get_mut(key)?;
        loop {
            let newest = sockets.iter().rposition(|(_, socket)| route.includes(socket.hop()))?;
            let (_, mut socket) = sockets.remove(newest);
            *count -= 1;
            if socket.is_reusable() {
                return Some(socket);
            }
        }
    }

    /// Keeps `socket` for a later request, if it is still open and the pool is not full.
    pub fn give_back(&self, key: PoolKey, mut socket: HttpSocket) {
        let mut idle = self.0.lock();
        if idle.count < idle.capacity && socket.is_reusable() {
            idle.sockets.entry(key).or_default().push((Instant::now(), socket));
            idle.count += 1;
        }
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.0.lock();
        idle.sockets.retain(|_, sockets| {
            sockets.retain_mut(|(since, socket)| since.elapsed() < IDLE_TIMEOUT && socket.is_reusable());
            !sockets.is_empty()
        });
        idle.count = idle.sockets.values().map(Vec::len).sum();
    }
}
