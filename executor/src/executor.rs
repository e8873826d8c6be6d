//! Runs a job through the pipeline under its deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use legate_egress::Pool;
use legate_policy::{AgentConfig, Connection, Period, Policy};
use legate_protocol::{Code, Failure, Job, JobId, Reservation};
use legate_resolvers::StoreError;
use legate_state::{KillSwitchFile, ReplicaShare, StateError};
use tokio::sync::watch;

use crate::approvals::ApprovalQueue;
use crate::auth::{PreparedCredentials, TokenCache};
use crate::byte_limits::ByteLimits;
use crate::call::{Call, Finished, OnWait};
use crate::concurrency::ConcurrencyLimits;
use crate::context::JobContext;
use crate::deadline::Deadline;
use crate::gates::JobResponse;
use crate::header_hints::HeaderHints;
use crate::kill_switch::{KillSwitch, PausedByFiles};
use crate::leak_warnings::LeakWarnings;
use crate::open_streams::OpenStream;
use crate::protocols::ProtocolState;
use crate::rate_limits::RateLimits;
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::response_memory::MemoryQueues;
use crate::services::Services;
use crate::stream_limits::StreamLimits;
use crate::{accounting, pipeline};

/// How many times a job goes through the gates if the policy keeps changing. After that, the job fails with `busy`.
const MAX_ATTEMPTS: usize = 16;

/// Runs jobs through the gates.
pub struct Executor {
    resources: Resources,
    protocol_state: ProtocolState,
    max_timeout: Duration,
}

impl Executor {
    /// Makes an executor that enforces `policy`. Call this inside a Tokio runtime.
    pub fn new(
        policy: Policy,
        config: &AgentConfig,
        services: Services,
        pause: KillSwitchFile,
        share: ReplicaShare,
    ) -> Result<Self, StateError> {
        let (policy, services) = (watch::Sender::new(policy.into()), Arc::new(services));
        let resources = Resources {
            agent: config.id.clone(),
            tokens: TokenCache::new(services.clone(), policy.subscribe()),
            prepared_credentials: PreparedCredentials::default(),
            policy,
            kill_switch: KillSwitch::new(pause, config.paused),
            approvals: ApprovalQueue::default(),
            rate_limits: RateLimits::new(services.journal.clone(), share)?,
            byte_limits: ByteLimits::new(services.journal.clone(), share)?,
            leak_warnings: LeakWarnings::new(services.alert.clone()),
            services,
            concurrency: ConcurrencyLimits::new(&config.limits),
            memory_queues: MemoryQueues::default(),
            streams: StreamLimits::new(&config.limits),
            pool: Pool::new(config.limits.concurrent_jobs as usize),
            header_hints: HeaderHints::default(),
        };
        Ok(Self {
            resources,
            protocol_state: ProtocolState::default(),
            max_timeout: config.limits.job_timeout.0,
        })
    }

    /// The queue of writes that wait for a person's approval.
    pub fn approvals(&self) -> &ApprovalQueue {
        &self.resources.approvals
    }

    /// The kill switch, which says what is paused.
    pub fn kill_switch(&self) -> &KillSwitch {
        &self.resources.kill_switch
    }

    /// Updates the kill switch after a reload of the config or a `legate pause`. A pause also denies every write that
    /// waits for approval.
    pub fn update_kill_switch(&self, files: PausedByFiles) {
        self.resources.kill_switch.update(files);
        if let Err(paused) = self.resources.kill_switch.check_write() {
            self.resources.approvals.deny_all(&paused);
        }
    }

    /// Treats the `limit` of each standing approval, and each `bytes_limit`, as used up, for one of its windows from now. A limit whose window
    /// is longer than `max_window` is not affected.
    pub fn assume_standing_limits_spent(&self, max_window: Duration) {
        self.resources.rate_limits.assume_spent(max_window);
    }

    /// The services that the executor was given.
    pub fn services(&self) -> &Services {
        &self.resources.services
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.resources.policy()
    }

    /// Puts `policy` in force. It also applies to jobs that have passed the gates but are not yet sent.
    ///
    /// Everything that is cached for a changed or removed connection is dropped.
    pub fn replace_policy(&self, policy: Policy) {
        let old = self.resources.policy.send_replace(policy.into());
        let new = self.policy();
        let has_changed = |name: &str| old.connection_state(name) != new.connection_state(name);
        for connection in old.connections().filter(|connection| has_changed(&connection.name)) {
            self.resources.services.stores.rejected(&connection.credential.secrets);
        }
        self.resources.tokens.drop_outdated();
        self.resources.prepared_credentials.clear();
        self.protocol_state.drop_outdated(&new);
    }

    /// Forgets what is cached from one store or from all: secrets, leases, and the tokens and sessions that were obtained with
    /// them. Returns how many things were forgotten.
    pub fn clear_cache(&self, store: Option<&str>) -> Result<usize, StoreError> {
        let uses_store = |connection: &Connection| {
            store.is_none_or(|store| {
                connection.credential.secrets.values().any(|secret| secret.location().store() == store)
            })
        };
        if store.is_none() {
            self.resources.services.egress.forget_logins();
        }
        self.protocol_state.close_sessions(uses_store);
        Ok(self.resources.services.stores.clear(store)? + self.resources.tokens.clear(uses_store))
    }

    /// The connections whose refresh token the provider has refused.
    pub fn connections_to_relink(&self) -> Vec<String> {
        self.resources.tokens.connections_to_relink()
    }

    /// For each connection, the pinned MCP tools that differed from their pins when the server last listed them.
    pub fn changed_tools(&self) -> BTreeMap<String, Vec<String>> {
        self.protocol_state.changed_tools()
    }

    /// How many streams are open.
    pub fn open_streams(&self) -> usize {
        self.resources.streams.open.count()
    }

    /// The open streams, oldest first.
    pub fn list_streams(&self) -> Vec<OpenStream> {
        self.resources.streams.open.list()
    }

    /// Starts a drain. Writes that wait for approval are denied, and streams end once they fall silent.
    pub fn drain(&self) {
        self.resources.approvals.close();
        self.resources.streams.drain();
    }

    /// Closes the sessions with targets, and then the sessions with stores.
    pub async fn shut_down(&self) {
        self.protocol_state.close_sessions(|_| true);
        self.resources.tokens.shut_down().await;
        self.resources.services.stores.shut_down().await;
    }

    /// Runs one job until it ends, its deadline passes, or `cancelled` resolves.
    ///
    /// When this returns, the socket of an unfinished request is already closed. `memory` grows to cover the
    /// response. If `on_wait` is `None`, a write that needs a person's approval is refused and does not wait.
    pub async fn run(
        &self,
        call: &Call,
        memory: &mut Reservation,
        cancelled: impl Future<Output = ()>,
        on_wait: Option<OnWait<'_>>,
    ) -> Finished {
        let timeout = Duration::from_millis(call.job.timeout_ms).min(self.max_timeout);
        let deadline = Deadline::new((call.arrived + timeout).into());
        let mut context = JobContext::new(&call.job, &deadline, on_wait);
        context.facts.request_bytes = match call.uploading() {
            Some(streaming) => streaming.options.upload_bytes,
            None => Some(call.body.len() as u64),
        };
        let interrupted = OptionFuture::from(call.stream.as_ref().map(|stream| stream.interrupted()));
        let outcome = tokio::select! {
            biased;
            () = cancelled => Err(Refusal::plain(Code::Cancelled, "the job's caller cancelled it, or the agent is stopping")),
            Some(interruption) = interrupted => Err(interruption.into()),
            () = deadline.expired() => Err(timed_out(timeout, deadline.stream_time())),
            outcome = self.under_current_policy(call, &mut context, memory) => outcome,
        };
        accounting::finish(&self.resources, call, context, outcome).await
    }

    /// Audits and counts a job that was never run. `job` is `None` if the job could not be parsed.
    pub fn record_refusal(&self, id: &JobId, job: Option<&Job>, failure: &Failure, detail: &str) {
        accounting::record_refusal(&self.resources, id, job, failure, detail);
    }

    /// Audits and counts a job whose [`Self::run`] panicked.
    pub fn record_panic(&self, job: &Job, failure: &Failure) {
        accounting::record_panic(&self.resources, job, failure);
    }

    async fn under_current_policy(
        &self,
        call: &Call,
        context: &mut JobContext<'_>,
        memory: &mut Reservation,
    ) -> Result<JobResponse, Refusal> {
        let admitted_with = memory.bytes();
        let mut attempts = 0;
        loop {
            attempts += 1;
            match pipeline::run(call, &self.resources, &self.protocol_state, context, memory).await {
                Err(refusal) if refusal.is_stale() && attempts < MAX_ATTEMPTS => {
                    memory.shrink_to(admitted_with)
                }
                outcome => return outcome,
            }
        }
    }
}

fn timed_out(timeout: Duration, stream_time: Option<Duration>) -> Refusal {
    let Some(stream_time) = stream_time.map(Period) else {
        return Refusal::plain(Code::Timeout, format!("the job did not finish within {timeout:?}"));
    };
    let detail = format!(
        "the stream was open for {stream_time}; to allow longer, raise the connection's `max_stream_time`"
    );
    Refusal::new(Code::Timeout, "stream", detail)
}
