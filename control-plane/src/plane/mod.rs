//! The handle that runs jobs, for the API and for programs that embed the server.

mod agents;
mod directory;
mod events;
mod jobs;
mod relay;
mod status;
mod streams;
mod trusted_keys;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use legate_protocol::SteadyClock;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use zeroize::Zeroizing;

pub(crate) use self::agents::Agent;
pub(crate) use self::events::ArrivedEvent;
pub(crate) use self::jobs::{JobOptions, cancel};
pub use self::relay::Proposal;
pub use self::status::AgentStatus;
pub(crate) use self::streams::{ResponseSink, Upload};
use crate::agent_id::AgentId;
use crate::limits;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::peers::{PeerTls, Peers};
use crate::store::{DispatchLog, Epoch, ReplicaId, Store};

/// Lists a server's agents and runs jobs on them. Clones share the server.
#[derive(Clone)]
pub struct Plane(Arc<Shared>);

struct Shared {
    store: Store,
    dispatch_log: DispatchLog,
    peers: Peers,
    memory: Memory,
    /// Keys the digests of writes. Without a key, anyone with a copy of the database could guess a short
    /// input from its digest.
    digest_key: Zeroizing<String>,
    agents: Mutex<HashMap<AgentId, Arc<Agent>>>,
    /// The agents whose inventory has changed. Each agent is listed at most once.
    changed_inventories: Mutex<Vec<AgentId>>,
    inventory_changed: Notify,
    /// The two ends of the queue of events that wait to be stored.
    events: (mpsc::Sender<ArrivedEvent>, tokio::sync::Mutex<mpsc::Receiver<ArrivedEvent>>),
    /// The agents whose links on other replicas must be followed from now on. Each agent is listed at most once.
    followed: Mutex<Vec<Arc<Agent>>>,
    directory_wanted: Notify,
    /// The links that have ended and are still in the directory.
    ended_links: Mutex<Vec<(AgentId, Epoch)>>,
    link_ended: Notify,
    metrics: Metrics,
    draining: CancellationToken,
    leaving: CancellationToken,
    stopping: CancellationToken,
    /// Each running job holds this for reading, so taking it for writing waits for them all.
    running: RwLock<()>,
}

impl Plane {
    pub(crate) fn new(
        store: Store,
        tls: PeerTls,
        id: ReplicaId,
        memory: Memory,
        digest_key: Zeroizing<String>,
    ) -> Self {
        // Each stage of a shutdown implies the stages before it.
        let (stopping, metrics) = (CancellationToken::new(), Metrics::default());
        let leaving = stopping.child_token();
        let (sender, receiver) = mpsc::channel(limits::MAX_QUEUED_EVENTS);
        Self(Arc::new(Shared {
            digest_key,
            dispatch_log: DispatchLog::new(store.clone()),
            peers: Peers::new(store.clone(), tls, id, metrics.peer_failures.clone()),
            store,
            memory,
            agents: Mutex::default(),
            changed_inventories: Mutex::default(),
            inventory_changed: Notify::new(),
            events: (sender, receiver.into()),
            followed: Mutex::default(),
            directory_wanted: Notify::new(),
            ended_links: Mutex::default(),
            link_ended: Notify::new(),
            metrics,
            draining: leaving.child_token(),
            leaving,
            stopping,
            running: RwLock::default(),
        }))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// The steady clock, which timestamps rows and decides when they are pruned.
    pub(crate) fn clock(&self) -> SteadyClock {
        self.0.store.clock()
    }

    /// The first stage of a shutdown. The replica reports itself unhealthy, and takes no new link and no monitor run.
    pub(crate) fn draining(&self) -> &CancellationToken {
        &self.0.draining
    }

    /// The second stage. The listener is closed, and links and waiting writes move to other replicas.
    pub(crate) fn leaving(&self) -> &CancellationToken {
        &self.0.leaving
    }

    /// The last stage. New jobs are refused.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Refuses new jobs, gives running jobs a grace period, and then tells the agents to reconnect.
    pub(crate) async fn shut_down(&self) {
        self.0.stopping.cancel();
        // Wait first, because an agent drops its link on `reconnect`, and any outstanding result is then
        // lost.
        let _ = timeout(limits::SHUTDOWN_GRACE, self.0.running.write()).await;
        for agent in self.known_agents() {
            agent.fleet.lock().close();
        }
        let saving = async { tokio::join!(self.0.dispatch_log.flush(), self.save_trusted_keys()) };
        let _ = timeout(limits::CLOSE_TIMEOUT, saving).await;
    }
}

impl fmt::Debug for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plane").finish_non_exhaustive()
    }
}
