//! The in-memory state of each agent that this replica has recently dealt with.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use legate_protocol::{Budget, JobId};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::Plane;
use super::directory::DirectoryState;
use super::trusted_keys::TrustedKeys;
use crate::agent_id::AgentId;
use crate::fleet::Fleet;
use crate::job::Refusal;
use crate::limits;
use crate::peers::AgentName;
use crate::store::{AgentInfo, LoginId};

const SAVE_BATCH_LOGINS: usize = 100;

/// The in-memory state of one agent. Each agent has its own limits, so one agent cannot starve another.
pub(crate) struct Agent {
    pub(crate) id: AgentId,
    pub(crate) account: String,
    /// Tells this agent from a later one with the same id.
    first_login: Option<LoginId>,
    /// The memory budget of the agent's account.
    pub(crate) memory: Budget,
    pub(crate) fleet: Mutex<Fleet>,
    pub(crate) link_permits: Arc<Semaphore>,
    pub(super) event_permits: Arc<Semaphore>,
    /// Notified when a link or a tunnel has been added, or could not be.
    pub(crate) linked: Notify,
    /// Notified when one of the agent's writes begins to wait for approval.
    pub(crate) write_waits: Notify,
    /// Set when the inventory has changed and has not yet been copied to the stored connections.
    pub(crate) is_inventory_stale: AtomicBool,
    /// Held while the inventory is copied, so that two copies do not interleave.
    pub(crate) inventory_sync: tokio::sync::Mutex<()>,
    /// The ids of the agent's running jobs. An id is claimed before it is looked up in the dispatch log.
    pub(super) claimed: Mutex<HashSet<JobId>>,
    pub(crate) trust: Mutex<TrustedKeys>,
    pub(crate) directory: Mutex<DirectoryState>,
    /// How many links and tunnels are being opened.
    expected_links: AtomicUsize,
}

/// While this exists, a job that finds no link waits for one.
pub(crate) struct ExpectedLink(Arc<Agent>);

impl Drop for ExpectedLink {
    fn drop(&mut self) {
        self.0.expected_links.fetch_sub(1, Ordering::AcqRel);
        self.0.linked.notify_waiters();
    }
}

impl Agent {
    pub(crate) fn name(&self) -> AgentName {
        AgentName { account: self.account.clone(), id: self.id.to_string() }
    }

    pub(crate) fn is_running(&self, id: &JobId) -> bool {
        self.claimed.lock().contains(id)
    }

    pub(crate) fn expect_link(self: &Arc<Self>) -> ExpectedLink {
        self.expected_links.fetch_add(1, Ordering::AcqRel);
        ExpectedLink(self.clone())
    }

    pub(super) fn expects_link(&self) -> bool {
        self.expected_links.load(Ordering::Acquire) > 0
    }
}

impl Plane {
    pub(crate) async fn agent(&self, id: &str) -> Result<Arc<Agent>, Refusal> {
        let id = AgentId::parse(id).ok_or(Refusal::UnknownAgent)?;
        let known = self.0.agents.lock().get(&id).cloned();
        match known {
            Some(agent) => Ok(agent),
            None => self.agent_state(id.clone(), self.load_agent(&id).await?),
        }
    }

    /// Returns one of the account's agents. Another account's agent gives the same error as an unknown agent.
    pub(crate) async fn agent_of(&self, account: &str, id: &str) -> Result<Arc<Agent>, Refusal> {
        if let Some(agent) = self.known_agent(account, id) {
            return Ok(agent);
        }
        let id = AgentId::parse(id).ok_or(Refusal::UnknownAgent)?;
        let record = Some(self.load_agent(&id).await?).filter(|record| record.account == account);
        self.agent_state(id, record.ok_or(Refusal::UnknownAgent)?)
    }

    /// Returns the agent's state if this replica has any.
    pub(crate) fn known_agent(&self, account: &str, id: &str) -> Option<Arc<Agent>> {
        self.0.agents.lock().get(&AgentId::parse(id)?).filter(|agent| agent.account == account).cloned()
    }

    pub(crate) fn known_agents(&self) -> Vec<Arc<Agent>> {
        self.0.agents.lock().values().cloned().collect()
    }

    pub(super) async fn load_agent(&self, id: &AgentId) -> Result<AgentInfo, Refusal> {
        let id = id.clone();
        self.store().read(move |tables| tables.agent(id.as_str())).await?.ok_or(Refusal::UnknownAgent)
    }

    /// Returns the in-memory state of an agent that exists in the database, and creates that state on first
    /// use.
    fn agent_state(&self, id: AgentId, record: AgentInfo) -> Result<Arc<Agent>, Refusal> {
        let mut agents = self.0.agents.lock();
        // Checked under the lock, so that `shut_down` misses no agent.
        if self.0.stopping.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        // The state of a deleted account's agent is replaced if another account has taken the id.
        if let Some(agent) = agents.get(&id).filter(|agent| agent.account == record.account) {
            return Ok(agent.clone());
        }
        let memory = self.0.memory.of_account(&record.account);
        let agent = Arc::new(Agent {
            fleet: Fleet::new(id.clone(), self.0.dispatch_log.clone(), &memory).into(),
            id: id.clone(),
            first_login: record.logins.first().map(|login| login.number),
            memory,
            link_permits: Semaphore::new(limits::MAX_AGENT_LINKS).into(),
            event_permits: Semaphore::new(limits::MAX_AGENT_EVENTS).into(),
            account: record.account,
            linked: Notify::new(),
            write_waits: Notify::new(),
            is_inventory_stale: AtomicBool::new(false),
            inventory_sync: Default::default(),
            claimed: Mutex::default(),
            trust: TrustedKeys::restore(record.logins).into(),
            directory: Mutex::default(),
            expected_links: AtomicUsize::new(0),
        });
        agents.insert(id, agent.clone());
        Ok(agent)
    }

    /// Drops the state of the agents whose account was deleted. Their unfinished jobs could otherwise reach a later agent
    /// with the same id.
    pub(crate) fn forget_deleted_agents(&self, deleted_logins: &HashSet<LoginId>) {
        let is_deleted =
            |agent: &Agent| agent.first_login.is_some_and(|login| deleted_logins.contains(&login));
        for (_, agent) in self.0.agents.lock().extract_if(|_, agent| is_deleted(agent)) {
            agent.fleet.lock().revoke_jobs();
        }
    }

    /// Saves which signing keys each agent trusts, for `keys list` and `keys retire`, and forgets the agents that have
    /// nothing left here.
    pub(crate) async fn keep_saving_trusted_keys(&self) {
        loop {
            tokio::time::sleep(limits::REFRESH_INTERVAL).await;
            self.save_trusted_keys().await;
            self.0.agents.lock().retain(|_, agent| {
                let is_idle = || agent.trust.lock().is_empty() && agent.fleet.lock().is_empty();
                Arc::strong_count(agent) > 1 || !is_idle()
            });
        }
    }

    pub(super) async fn save_trusted_keys(&self) {
        let mut changes = Vec::new();
        for agent in self.known_agents() {
            let taken = agent.trust.lock().take_changes();
            changes.extend(taken.into_iter().map(|(login, changes)| (agent.clone(), login, changes)));
        }
        // Every replica locks the logins in the same order, so that two batches cannot deadlock.
        changes.sort_by_key(|(_, login, _)| *login);
        for batch in changes.chunks(SAVE_BATCH_LOGINS) {
            let saving = Vec::from_iter(batch.iter().map(|(_, login, changes)| (*login, changes.clone())));
            let saved = self.store().write(move |tables| {
                saving.iter().try_for_each(|(login, changes)| {
                    tables.update_trusted_keys(*login, &changes.seen, &changes.gone)
                })
            });
            if saved.await.is_err() {
                batch.iter().for_each(|(agent, login, changes)| {
                    agent.trust.lock().restore_changes(*login, changes.clone())
                });
            }
        }
    }

    pub(crate) fn mark_inventory_stale(&self, agent: &Agent) {
        if !agent.is_inventory_stale.swap(true, Ordering::AcqRel) {
            self.0.changed_inventories.lock().push(agent.id.clone());
            self.0.inventory_changed.notify_one();
        }
    }

    /// Waits for agents whose inventory has changed.
    pub(crate) async fn changed_inventories(&self) -> Vec<Arc<Agent>> {
        self.0.inventory_changed.notified().await;
        let (changed, agents) =
            (std::mem::take(&mut *self.0.changed_inventories.lock()), self.0.agents.lock());
        changed.iter().filter_map(|id| agents.get(id).cloned()).collect()
    }
}
