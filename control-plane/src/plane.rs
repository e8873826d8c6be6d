//! The handle that runs jobs, for the API and for programs that embed the server.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use legate_protocol::{Code, Failure, JobId, Sent};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{RwLock, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::fleet::Fleet;
use crate::roster::{AgentId, Roster};
use crate::{InstanceStatus, Refusal, Reply, Request, limits};

/// Lists a server's agents and runs jobs on them. Clones share the server.
#[derive(Clone)]
pub struct Plane(Arc<Shared>);

struct Shared {
    roster: Roster,
    /// Every agent that has shown its token since the start.
    agents: Mutex<HashMap<AgentId, Arc<Agent>>>,
    stopping: CancellationToken,
    /// Each running job holds this for reading, so taking it for writing waits for them all.
    running: RwLock<()>,
}

/// All that one agent can use up. Agents share none of it.
pub(crate) struct Agent {
    pub(crate) id: AgentId,
    pub(crate) fleet: Mutex<Fleet>,
    pub(crate) link_slots: Arc<Semaphore>,
}

/// An agent and its linked instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AgentStatus {
    /// The id that its token was made for.
    pub id: String,
    /// At least one instance is linked.
    pub connected: bool,
    /// The linked instances, oldest link first.
    pub instances: Vec<InstanceStatus>,
}

impl Plane {
    /// Every agent, linked or not, in order of id. It lists a folder, so it blocks for a moment.
    pub fn agents(&self) -> Vec<AgentStatus> {
        let added = self.0.roster.ids().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the agents folder, so only linked agents are shown");
            Vec::new()
        });
        let mut agents: BTreeMap<_, _> = added.into_iter().map(|id| (id, Vec::new())).collect();
        for agent in self.known_agents() {
            let instances = agent.fleet.lock().instances();
            if !instances.is_empty() {
                agents.insert(agent.id.clone(), instances);
            }
        }
        let status = |(id, instances): (AgentId, Vec<_>)| AgentStatus {
            id: id.to_string(),
            connected: !instances.is_empty(),
            instances,
        };
        agents.into_iter().map(status).collect()
    }

    /// Runs `request` on one instance of the agent. Dropping the future cancels the job.
    pub async fn run(&self, agent_id: &str, request: Request) -> Result<Reply, Refusal> {
        let agent_id = AgentId::parse(agent_id).ok_or(Refusal::UnknownAgent)?;
        if request.body.len() > limits::JOB_BODY_BYTES {
            return Err(Refusal::TooLarge);
        }
        let agent = self.0.agents.lock().get(&agent_id).cloned();
        let outcome = match agent {
            Some(agent) => self.run_on(&agent, request).await,
            None => Err(Refusal::NotConnected),
        };
        match outcome {
            Err(Refusal::NotConnected) if !self.0.roster.contains(&agent_id).await => {
                Err(Refusal::UnknownAgent)
            }
            outcome => outcome,
        }
    }

    async fn run_on(&self, agent: &Agent, request: Request) -> Result<Reply, Refusal> {
        let _running = self.0.running.try_read().map_err(|_| Refusal::ShuttingDown)?;
        if self.0.stopping.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let id = JobId::random();
        let patience = request.capped_timeout() + limits::DEADLINE_GRACE;
        let mut answer = agent.fleet.lock().submit(&id, request)?;
        let _cancel = WithdrawOnDrop { agent, id: &id };

        let reply = match timeout(patience, &mut answer).await {
            Ok(reply) => reply.ok(),
            Err(_) => {
                agent.fleet.lock().withdraw(&id, Code::Timeout, "no_result");
                answer.try_recv().ok()
            }
        };
        let reply = reply.unwrap_or_else(|| Reply {
            id: id.clone(),
            outcome: Failure::new(Code::Internal, Sent::Maybe).into(),
            body: Bytes::new(),
        });
        tracing::debug!(agent = %agent.id, job = %id, outcome = reply.summary(), "job ended");
        Ok(reply)
    }

    pub(crate) fn new(roster: Roster) -> Self {
        let stopping = CancellationToken::new();
        Self(Arc::new(Shared { roster, agents: Mutex::default(), stopping, running: RwLock::default() }))
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.0.roster
    }

    /// Cancelled when shutdown begins.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// The state of an agent that has shown its token.
    pub(crate) fn admit(&self, id: AgentId) -> Result<Arc<Agent>, Refusal> {
        let mut agents = self.0.agents.lock();
        // Checked under the lock, so that `shut_down` misses no agent.
        if self.0.stopping.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let agent = agents.entry(id.clone()).or_insert_with(|| {
            let link_slots = Arc::new(Semaphore::new(limits::AGENT_LINKS));
            Arc::new(Agent { id, fleet: Mutex::new(Fleet::new()), link_slots })
        });
        Ok(agent.clone())
    }

    /// Refuses new jobs, gives running ones a moment, then sends the agents away.
    pub(crate) async fn shut_down(&self) {
        self.0.stopping.cancel();
        // An agent drops its link on `reconnect`, and with it any result still to come.
        let _ = timeout(limits::SHUTDOWN_GRACE, self.0.running.write()).await;
        for agent in self.known_agents() {
            agent.fleet.lock().close();
        }
    }

    fn known_agents(&self) -> Vec<Arc<Agent>> {
        self.0.agents.lock().values().cloned().collect()
    }
}

impl fmt::Debug for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plane").finish_non_exhaustive()
    }
}

/// Cancels a job whose caller has gone. It does nothing to a job that has ended.
struct WithdrawOnDrop<'a> {
    agent: &'a Agent,
    id: &'a JobId,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.agent.fleet.lock().withdraw(self.id, Code::Cancelled, "caller");
    }
}
