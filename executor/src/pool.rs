//! Idle sockets, kept for the next call.
//!
//! A socket is reused only by the same connection, for the same origin, and at an address that the
//! job's own verdict admitted (LEGATE-SEC-003).

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use legate_allowlist::Origin;
use parking_lot::Mutex;

use crate::socket::Socket;

/// Below the minute after which firewalls and balancers tend to drop an idle flow without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const MAX_IDLE: usize = 256;

/// The connection is part of it so that a late answer to one credential cannot reach a job that
/// scrubs for another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    pub(crate) connection: String,
    pub(crate) origin: Origin,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first.
    sockets: HashMap<PoolKey, Vec<(Instant, Socket)>>,
    count: usize,
}

impl Pool {
    pub(crate) fn new() -> Arc<Self> {
        let pool = Arc::default();
        tokio::spawn(sweep(Arc::downgrade(&pool)));
        pool
    }

    pub(crate) fn take(&self, key: &PoolKey, admitted: &[SocketAddr]) -> Option<Socket> {
        let mut idle = self.0.lock();
        let Idle { sockets, count } = &mut *idle;
        let sockets = sockets.get_mut(key)?;
        loop {
            let newest = sockets.iter().rposition(|(_, socket)| admitted.contains(&socket.address))?;
            let (_, mut socket) = sockets.remove(newest);
            *count -= 1;
            if socket.is_reusable() {
                return Some(socket);
            }
        }
    }

    pub(crate) fn give_back(&self, key: PoolKey, mut socket: Socket) {
        let mut idle = self.0.lock();
        if idle.count < MAX_IDLE && socket.is_reusable() {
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
