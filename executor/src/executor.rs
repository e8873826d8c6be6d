//! Runs a job through the pipeline under its deadline.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use legate_dial::Dialer;
use legate_policy::{AgentConfig, Policy};
use legate_protocol::{Code, Job, Lease, Outcome};
use legate_resolvers::Stores;
use legate_state::{Audit, JobFacts, Journal, Pause, Pins, Share, StateError};
use tokio::sync::watch;

use crate::credentials::Keeper;
use crate::deadline::Deadline;
use crate::gates::read::{Answer, Sightings};
use crate::kill_switch::{KillSwitch, PausedByFiles};
use crate::limits::Limits;
use crate::pipeline::Trail;
use crate::pool::Pool;
use crate::protocols::Notes;
use crate::refusal::Refusal;
use crate::slots::Slots;
use crate::waiting::{Notice, WaitingRoom};

/// How often a job is judged, if the policy keeps changing under it. Then it gets `busy`.
const MOST_ATTEMPTS: usize = 16;

/// What the executor works with, besides the policy.
pub struct Services {
    /// Where secrets come from.
    pub stores: Arc<Stores>,
    /// The proxy and trust policy.
    pub dialer: Dialer,
    /// Gets a line for every job.
    pub audit: Audit,
    /// Learns of every write before it is sent.
    pub journal: Arc<Journal>,
    /// The devices' first-use pins.
    pub pins: Arc<Pins>,
    /// The agent's own port, which no rule opens.
    pub own_listener: Option<SocketAddr>,
    /// Learns how each job ended.
    pub observer: Observer,
}

/// Is given the job's connection if a file has that name and otherwise "", the job if it was readable,
/// and its facts.
pub type Observer = Box<dyn Fn(&str, Option<&Job>, &JobFacts) + Send + Sync>;

/// Is told each time that the job begins to wait for a person.
pub type OnWait<'a> = &'a (dyn Fn(Notice) + Sync);

/// A job as it arrived.
pub struct Call {
    /// Its header.
    pub job: Job,
    /// The request's body.
    pub body: Bytes,
    /// SHA-256 of its record.
    pub digest: [u8; 32],
    /// When it first arrived.
    pub arrived: Instant,
    /// The admin who makes this call, and has said yes to it. Never set for a job from the link.
    pub approved_by: Option<String>,
}

/// How a job ended.
pub struct Finished {
    /// What the platform is told.
    pub outcome: Outcome,
    /// The scrubbed body of the response.
    pub body: Vec<u8>,
    /// It was a write that may have been sent, so its result must not be lost.
    pub wrote: bool,
    /// The cause and remedy of a failure. It is for this machine, never for the platform.
    pub detail: Option<String>,
}

/// Runs jobs through the gates.
pub struct Executor {
    pub(crate) agent: String,
    pub(crate) policy: watch::Sender<Arc<Policy>>,
    pub(crate) kill_switch: KillSwitch,
    pub(crate) waiting: WaitingRoom,
    longest_job: Duration,
    pub(crate) services: Arc<Services>,
    pub(crate) keeper: Keeper,
    pub(crate) limits: Limits,
    pub(crate) slots: Slots,
    pub(crate) pool: Arc<Pool>,
    pub(crate) notes: Notes,
    pub(crate) sightings: Sightings,
}

impl Executor {
    /// An executor under `policy`. It must be made inside a Tokio runtime.
    pub fn new(
        policy: Policy,
        config: &AgentConfig,
        services: Services,
        pause: Pause,
        share: Share,
    ) -> Result<Self, StateError> {
        let (policy, services) = (watch::Sender::new(policy.into()), Arc::new(services));
        Ok(Self {
            agent: config.id.clone(),
            keeper: Keeper::new(services.clone(), policy.subscribe()),
            policy,
            kill_switch: KillSwitch::new(pause, config.paused),
            waiting: WaitingRoom::default(),
            longest_job: config.limits.job_timeout.0,
            limits: Limits::new(services.journal.clone(), share)?,
            services,
            slots: Slots::new(&config.limits),
            pool: Pool::new(config.limits.concurrent_jobs as usize),
            notes: Notes::default(),
            sightings: Sightings::default(),
        })
    }

    /// The writes that wait for a person.
    pub fn waiting(&self) -> &WaitingRoom {
        &self.waiting
    }

    /// What is paused.
    pub fn kill_switch(&self) -> &KillSwitch {
        &self.kill_switch
    }

    /// Takes up a reload of the files and of `legate pause`. A pause denies the writes that wait for a person.
    pub fn update_kill_switch(&self, files: PausedByFiles) {
        self.kill_switch.update(files);
        if let Err(paused) = self.kill_switch.check_write() {
            self.waiting.deny_all(&paused);
        }
    }

    /// Refuses what each standing approval with a `limit` covers, for one of its windows from now. Limits
    /// whose window is over `longest` are not affected.
    pub fn assume_standing_limits_spent(&self, longest: Duration) {
        self.limits.assume_spent(longest);
    }

    /// What it works with.
    pub fn services(&self) -> &Services {
        &self.services
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Puts `policy` in force, also for jobs that have passed the gates and are not yet sent.
    /// What is cached for a connection that has changed or gone is dropped.
    pub fn replace_policy(&self, policy: Policy) {
        let old = self.policy.send_replace(policy.into());
        let new = self.policy();
        let is_withdrawn = |name: &str| old.grant(name) != new.grant(name);
        for connection in old.connections().filter(|connection| is_withdrawn(&connection.name)) {
            self.services.stores.rejected(&connection.credential.secrets);
        }
        self.keeper.drop_withdrawn();
        self.notes.drop_withdrawn(&new);
    }

    /// The connections whose refresh token the provider has refused.
    pub fn needing_a_link(&self) -> Vec<String> {
        self.keeper.needing_a_link()
    }

    /// Each connection's pinned MCP tools that its server last described otherwise.
    pub fn changed_tools(&self) -> BTreeMap<String, Vec<String>> {
        self.notes.changed_tools()
    }

    /// Closes the sessions with targets, and then those with the stores.
    pub async fn shut_down(&self) {
        self.keeper.shut_down().await;
        self.services.stores.shut_down().await;
    }

    /// Runs one job until it ends, its time is up, or `cancelled` resolves. By the time that this
    /// returns, an unfinished request's socket is closed. `memory` grows to cover the response.
    /// Without `on_wait`, no write waits for a person.
    pub async fn run(
        &self,
        call: &Call,
        memory: &mut Lease,
        cancelled: impl Future<Output = ()>,
        on_wait: Option<OnWait<'_>>,
    ) -> Finished {
        let allowed = Duration::from_millis(call.job.timeout_ms).min(self.longest_job);
        let deadline = Deadline::new(call.arrived + allowed);
        let mut trail = Trail::new(&call.job, &deadline, on_wait);
        trail.facts.request_bytes = Some(call.body.len() as u64);
        let ended = tokio::select! {
            biased;
            () = cancelled => Err(Refusal::plain(Code::Cancelled, "the platform cancelled it, or the agent is stopping")),
            () = deadline.passed() => {
                Err(Refusal::plain(Code::Timeout, format!("it was not done within {allowed:?}")))
            }
            ended = self.under_current_policy(call, &mut trail, memory) => ended,
        };
        self.finish(call, trail, ended).await
    }

    async fn under_current_policy(
        &self,
        call: &Call,
        trail: &mut Trail<'_>,
        memory: &mut Lease,
    ) -> Result<Answer, Refusal> {
        let admitted_with = memory.bytes();
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.pipeline(call, trail, memory).await {
                Err(refusal) if refusal.is_stale() && attempts < MOST_ATTEMPTS => {
                    memory.shrink_to(admitted_with)
                }
                ended => return ended,
            }
        }
    }
}
