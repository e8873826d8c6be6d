//! The handle that runs jobs, for the API and for programs that embed the server.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use legate_protocol::{Code, Failure, JobId, Sent, SteadyClock};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Notify, RwLock, Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use zeroize::Zeroizing;

use crate::agent_id::AgentId;
use crate::fleet::{Ended, Fleet};
use crate::metrics::Metrics;
use crate::store::{Ledger, Recorded, Store};
use crate::trust::Trust;
use crate::{AgentRecord, Error, InstanceStatus, Refusal, Reply, Request, WriteStatus, limits};

/// Lists a server's agents and runs jobs on them. Clones share the server.
#[derive(Clone)]
pub struct Plane(Arc<Shared>);

struct Shared {
    /// Two connections, so that looking a login up never waits for a commit.
    reader: Store,
    writer: Store,
    ledger: Ledger,
    /// Without it, a copy of the database would let a short input be guessed from its digest.
    digest_key: Zeroizing<String>,
    /// Every agent that has linked, or been given a job, since the start.
    agents: Mutex<HashMap<AgentId, Arc<Agent>>>,
    /// Those whose inventory has changed, each once.
    news: (Mutex<Vec<AgentId>>, Notify),
    metrics: Metrics,
    stopping: CancellationToken,
    /// Each running job holds this for reading, so taking it for writing waits for them all.
    running: RwLock<()>,
}

/// All that one agent can use up. Agents share none of it.
pub(crate) struct Agent {
    pub(crate) id: AgentId,
    pub(crate) account: String,
    pub(crate) fleet: Mutex<Fleet>,
    pub(crate) link_slots: Arc<Semaphore>,
    pub(crate) linked: Notify,
    /// It has sent something else than a result, such as word of a waiting write.
    pub(crate) has_spoken: Notify,
    /// Its inventory has changed since the connections last followed it, and the turn to do that.
    pub(crate) offers: (AtomicBool, tokio::sync::Mutex<()>),
    /// The ids of its jobs, from before they are looked up until they are answered.
    claimed: Mutex<HashSet<JobId>>,
    pub(crate) trust: Mutex<Trust>,
}

/// An agent and its linked instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentStatus {
    /// The id that its token was made for.
    pub id: String,
    /// At least one instance is linked.
    pub connected: bool,
    /// Whether every one of its links is authenticated. Absent while it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authenticated: Option<bool>,
    /// Every login of it has been revoked.
    pub revoked: bool,
    /// The linked instances, oldest link first.
    pub instances: Vec<InstanceStatus>,
}

impl Plane {
    /// Every agent, linked or not, in order of id. It reads the database, so it blocks for a moment.
    pub fn agents(&self) -> Result<Vec<AgentStatus>, Refusal> {
        let records =
            self.0.reader.blocking(|database| database.read(|tables| tables.agents())).map_err(unreadable)?;
        Ok(records.into_iter().map(|record| self.status_of(record)).collect())
    }

    pub(crate) fn status_of(&self, record: AgentRecord) -> AgentStatus {
        let instances = self.instances_of(&record.id);
        let connected = !instances.is_empty();
        let authenticated = connected.then(|| instances.iter().all(|instance| instance.authenticated));
        AgentStatus { id: record.id, connected, authenticated, revoked: record.revoked, instances }
    }

    pub(crate) fn instances_of(&self, id: &str) -> Vec<InstanceStatus> {
        let agent = AgentId::parse(id).and_then(|id| self.0.agents.lock().get(&id).cloned());
        agent.map(|agent| agent.fleet.lock().instances()).unwrap_or_default()
    }

    /// Runs `request` on one instance of the agent. Dropping the future cancels the job.
    pub async fn run(&self, agent_id: &str, request: Request) -> Result<Reply, Refusal> {
        let agent = self.agent(agent_id).await?;
        if request.body.len() > limits::JOB_BODY_BYTES {
            return Err(Refusal::TooLarge);
        }
        let _running = self.0.running.try_read().map_err(|_| Refusal::ShuttingDown)?;
        if self.0.stopping.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let allowed = request.capped_timeout();
        let deadline = Instant::now() + allowed;
        let id = request.id.clone().unwrap_or_else(JobId::random);
        let _claim = Claim::take(&agent, &id)?;
        let earlier = match request.id {
            Some(_) => self.0.ledger.find(&agent.id, &id).await.map_err(unreadable)?,
            None => None,
        };
        let mut answer = self.submit(&agent, &id, request, earlier, deadline).await?;

        let mut patience = deadline;
        let reply = loop {
            if let Ok(reply) = timeout_at(patience + limits::DEADLINE_GRACE, &mut answer).await {
                break reply.ok();
            }
            let mut fleet = agent.fleet.lock();
            match fleet.waits_until(&id).map(|until| Instant::from_std(until) + allowed) {
                Some(later) if later > patience => patience = later,
                _ => {
                    fleet.withdraw(&id, Code::Timeout, "no_result");
                    break answer.try_recv().ok();
                }
            }
        };
        let (reply, receipt) =
            reply.unwrap_or_else(|| (Reply::failed(&id, Failure::new(Code::Internal, Sent::Maybe)), None));
        if let Some(receipt) = receipt {
            self.0.ledger.commit(receipt).await;
        }
        tracing::debug!(agent = %agent.id, job = %id, outcome = reply.summary(), "job ended");
        Ok(reply)
    }

    /// What is on record of a write from the last day. One that is known never to have left is not.
    pub async fn find(&self, agent_id: &str, id: &JobId) -> Result<Option<WriteStatus>, Refusal> {
        let agent = self.agent(agent_id).await?;
        let is_running = agent.claimed.lock().contains(id);
        match self.0.ledger.find(&agent.id, id).await.map_err(unreadable)? {
            Some(Recorded { instance, stamp, is_answered }) => {
                let sent = if is_answered { Sent::Yes } else { Sent::Maybe };
                Ok(Some(WriteStatus { id: id.clone(), instance, sent_at: stamp.sent_at, sent }))
            }
            None if is_running => Err(Refusal::StillRunning),
            None => Ok(None),
        }
    }

    async fn submit(
        &self,
        agent: &Agent,
        id: &JobId,
        request: Request,
        earlier: Option<Recorded>,
        deadline: Instant,
    ) -> Result<oneshot::Receiver<Ended>, Refusal> {
        let stamp = request.stamp(&self.0.digest_key);
        if let Some(earlier) = earlier {
            if earlier.stamp.digest != stamp.digest {
                return Err(Refusal::IdTaken);
            }
            if earlier.is_answered {
                let (caller, answer) = oneshot::channel();
                let _ = caller.send((
                    Reply::failed(id, Failure::new(Code::Duplicate, Sent::Yes).because("result_gone")),
                    None,
                ));
                return Ok(answer);
            }
            return agent.fleet.lock().submit(id, &request, &earlier.stamp, Some(&earlier.instance));
        }
        loop {
            let linked = agent.linked.notified();
            match agent.fleet.lock().submit(id, &request, &stamp, None) {
                Err(Refusal::NotConnected) => {}
                submitted => return submitted,
            }
            if self.record(&agent.id).await?.revoked {
                return Err(Refusal::Revoked);
            }
            let expected = agent.fleet.lock().redial_deadline().map_or_else(Instant::now, Instant::from_std);
            timeout_at(expected.min(deadline), linked).await.map_err(|_| Refusal::NotConnected)?;
        }
    }

    pub(crate) async fn agent(&self, id: &str) -> Result<Arc<Agent>, Refusal> {
        let id = AgentId::parse(id).ok_or(Refusal::UnknownAgent)?;
        if let Some(agent) = self.0.agents.lock().get(&id) {
            return Ok(agent.clone());
        }
        let record = self.record(&id).await?;
        self.admit(id, record)
    }

    async fn record(&self, id: &AgentId) -> Result<AgentRecord, Refusal> {
        let id = id.clone();
        let record =
            self.0.reader.with(move |database| database.read(|tables| tables.agent(id.as_str()))).await;
        record.map_err(unreadable)?.ok_or(Refusal::UnknownAgent)
    }

    pub(crate) fn note_inventory(&self, agent: &Agent) {
        if !agent.offers.0.swap(true, Ordering::AcqRel) {
            self.0.news.0.lock().push(agent.id.clone());
            self.0.news.1.notify_one();
        }
    }

    /// Waits for agents whose inventory has changed.
    pub(crate) async fn changed_inventories(&self) -> Vec<Arc<Agent>> {
        self.0.news.1.notified().await;
        let (changed, agents) = (std::mem::take(&mut *self.0.news.0.lock()), self.0.agents.lock());
        changed.iter().filter_map(|id| agents.get(id).cloned()).collect()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn new(reader: Store, writer: Store, digest_key: Zeroizing<String>) -> Self {
        Self(Arc::new(Shared {
            digest_key,
            reader,
            ledger: Ledger::new(writer.clone()),
            writer,
            agents: Mutex::default(),
            news: Default::default(),
            metrics: Metrics::default(),
            stopping: CancellationToken::new(),
            running: RwLock::default(),
        }))
    }

    pub(crate) fn reader(&self) -> &Store {
        &self.0.reader
    }

    pub(crate) fn writer(&self) -> &Store {
        &self.0.writer
    }

    /// The clock by which rows are stamped and forgotten.
    pub(crate) fn clock(&self) -> SteadyClock {
        self.0.writer.clock
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Cancelled when shutdown begins.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// The state of an agent that the database has.
    fn admit(&self, id: AgentId, record: AgentRecord) -> Result<Arc<Agent>, Refusal> {
        let mut agents = self.0.agents.lock();
        // Checked under the lock, so that `shut_down` misses no agent.
        if self.0.stopping.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let agent = agents.entry(id.clone()).or_insert_with(|| {
            Arc::new(Agent {
                fleet: Fleet::new(id.clone(), self.0.ledger.clone()).into(),
                id,
                link_slots: Semaphore::new(limits::AGENT_LINKS).into(),
                account: record.account,
                linked: Notify::new(),
                has_spoken: Notify::new(),
                offers: Default::default(),
                claimed: Mutex::default(),
                trust: Trust::restore(record.logins).into(),
            })
        });
        Ok(agent.clone())
    }

    /// Tells the commands which keys the agents trust.
    pub(crate) async fn save_trusted_keys(&self) -> Result<(), Error> {
        for agent in self.known_agents() {
            let unsaved = agent.trust.lock().unsaved();
            for (login, lists) in unsaved {
                let saving = lists.clone();
                self.0
                    .writer
                    .with(move |database| database.write(|tables| tables.set_trusted_keys(login, &saving)))
                    .await?;
                agent.trust.lock().mark_saved(login, lists);
            }
        }
        Ok(())
    }

    /// Refuses new jobs, gives running ones a moment, then sends the agents away.
    pub(crate) async fn shut_down(&self) {
        self.0.stopping.cancel();
        // An agent drops its link on `reconnect`, and with it any result still to come.
        let _ = timeout(limits::SHUTDOWN_GRACE, self.0.running.write()).await;
        for agent in self.known_agents() {
            agent.fleet.lock().close();
        }
        let _ = self.0.ledger.catch_up().await;
    }

    pub(crate) fn known_agents(&self) -> Vec<Arc<Agent>> {
        self.0.agents.lock().values().cloned().collect()
    }
}

fn unreadable(error: Error) -> Refusal {
    tracing::error!(error = ?error.to_string(), "cannot read the database");
    Refusal::Storage
}

impl fmt::Debug for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plane").finish_non_exhaustive()
    }
}

/// Keeps a second request with the same id out. Dropped early, it cancels the job.
struct Claim<'a> {
    agent: &'a Agent,
    id: &'a JobId,
}

impl<'a> Claim<'a> {
    fn take(agent: &'a Agent, id: &'a JobId) -> Result<Self, Refusal> {
        let is_free = agent.claimed.lock().insert(id.clone());
        is_free.then(|| Self { agent, id }).ok_or(Refusal::StillRunning)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.agent.fleet.lock().withdraw(self.id, Code::Cancelled, "caller");
        self.agent.claimed.lock().remove(self.id);
    }
}
