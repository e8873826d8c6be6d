//! The running agent.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use legate_executor::{Executor, Observer};
use legate_policy::{AgentConfig, ConfigDir};
use legate_resolvers::Caller;
use legate_state::{Identity, Journal, StateDir};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::catalogue::{self, Desk};
use crate::dispatch::Dispatcher;
use crate::login::{Login, link_client};
use crate::observe::{self, AuditCopier, Metrics, Traces};
use crate::reload::{Reloader, Watch};
use crate::replica::Replica;
use crate::sandbox::Sandbox;
use crate::setup::Setup;
use crate::{admin, pinning, systemd, upkeep};

/// How long a collector, or the reader of the audit copy, may hold up the exit.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What signals do to a running agent.
#[derive(Debug, Default)]
pub struct Controls {
    /// Take no new jobs, and stop once the running ones have answered or at the drain limit.
    pub drain: CancellationToken,
    /// Cut the drain short.
    pub hurry: CancellationToken,
    /// Read the allowlist and the connections again.
    pub reload: Notify,
}

pub(crate) struct Agent {
    pub(crate) config: Arc<AgentConfig>,
    pub(crate) started_at: Timestamp,
    pub(crate) executor: Arc<Executor>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) reloader: Reloader,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) state: StateDir,
    desk: Arc<Desk>,
    traces: Option<Arc<Traces>>,
    pub(crate) sandbox: Sandbox,
    pub(crate) replica: Replica,
}

/// Runs the agent until it has drained.
///
/// It fails only on a broken config or state directory: the platform being away is no failure.
/// Unlike `legate run`, it leaves the process unconfined, since that is the caller's.
pub async fn run(config_dir: &Path, state_dir: &Path, controls: &Controls) -> anyhow::Result<()> {
    run_in(Sandbox::none(), config_dir, state_dir, controls).await
}

pub(crate) async fn run_in(
    sandbox: Sandbox,
    config_dir: &Path,
    state_dir: &Path,
    controls: &Controls,
) -> anyhow::Result<()> {
    let directory = ConfigDir::new(config_dir);
    let watch = Watch::start(&directory, state_dir);
    let caller =
        Caller { read_only: Some(config_dir.into()), identity_files: Identity::files_in(state_dir).into() };
    let setup = Setup::load(&directory, &caller)?;
    let state = StateDir::create(state_dir)?;
    let _alone = state.lock()?;
    let socket = admin::Listener::bind(state_dir)?;
    let port = listen(&setup.config).await?;
    let stopped_for = Journal::unused_for(&state);
    let agent = Agent::new(setup, watch, &state, port.as_ref(), sandbox)?;
    agent.replica.take_share(agent.config.replicas, stopped_for, &agent.executor, &state).await;
    let services = agent.executor.services();
    let client =
        link_client(&agent.config, &services.dialer, services.journal.instance(), agent.reloader.keys());
    let copier = agent.config.audit.copy_to.map(|place| AuditCopier::start(place, state_dir)).transpose()?;
    tracing::info!(agent = agent.config.id, "legate {} is starting", env!("CARGO_PKG_VERSION"));
    tracing::info!("sandbox: {}", agent.sandbox);

    // The first line tells commands which instance this is, and comes before any job's.
    agent.reloader.record_start().await;

    let stop = CancellationToken::new();
    let chores = async {
        tokio::join!(
            socket.serve(&agent),
            agent.desk.serve(&agent),
            catalogue::keep_informed(&agent),
            systemd::keep_informed(&agent),
            OptionFuture::from(port.as_ref().map(|port| observe::serve(port, &agent))),
            agent.reloader.follow(&controls.reload),
            upkeep::keep_up(&agent.executor),
            OptionFuture::from(agent.traces.as_deref().map(Traces::keep_exporting)),
            OptionFuture::from(
                agent.config.first_use_pins.then(|| pinning::take_first_use_pins(&agent.executor, &state))
            ),
        )
    };
    let wind_down = async {
        agent.drain_when_told(controls).await;
        stop.cancel();
    };
    tokio::join!(
        client.run(&agent.dispatcher, stop.cancelled()),
        woken_apart(stop.run_until_cancelled(chores)),
        woken_apart(wind_down)
    );
    tokio::join!(upkeep::finish(services), agent.executor.shut_down());
    let last_words = futures_util::future::join(
        OptionFuture::from(agent.traces.as_deref().map(Traces::flush)),
        OptionFuture::from(copier.map(AuditCopier::finish)),
    );
    tokio::time::timeout(LAST_WORDS, last_words).await.ok();
    tracing::info!("stopped");
    Ok(())
}

/// Polls `work` only when it has been woken itself, and not each time that the link has.
async fn woken_apart(work: impl Future) {
    FuturesUnordered::from_iter([work]).next().await;
}

async fn listen(config: &AgentConfig) -> anyhow::Result<Option<TcpListener>> {
    let Some(address) = config.observe.listen() else { return Ok(None) };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; change `listen` under [observe]"))?;
    tracing::info!("health and metrics are at http://{}", listener.local_addr()?);
    Ok(Some(listener))
}

impl Agent {
    fn new(
        setup: Setup,
        watch: Watch,
        state: &StateDir,
        port: Option<&TcpListener>,
        sandbox: Sandbox,
    ) -> anyhow::Result<Self> {
        let (config, journal, metrics) =
            (Arc::new(setup.config.clone()), Journal::open(state)?, Metrics::new());
        let traces = Traces::new(&config, &setup.dialer, journal.instance(), metrics.clone());
        let (counting, tracing) = (metrics.clone(), traces.clone());
        let observer: Observer = Box::new(move |connection, job, facts| {
            counting.count(connection, facts);
            tracing.iter().zip(job).for_each(|(traces, job)| traces.record(connection, job, facts));
        });
        let own_listener = port.map(TcpListener::local_addr).transpose()?;
        let replica = Replica::from_environment(config.replicas)?;
        let executor =
            Arc::new(setup.into_executor(state, journal, replica.share, own_listener, observer)?);
        let reloader =
            Reloader::new(watch, state.clone(), sandbox.writable(), config.clone(), executor.clone());
        let (login, desk) = (Login::new(&config, state.path()), Desk::new());
        Ok(Self {
            started_at: Timestamp::now(),
            dispatcher: Dispatcher::new(
                executor.clone(),
                login,
                desk.clone(),
                reloader.news.clone(),
                &config.limits,
            ),
            reloader,
            desk,
            state: state.clone(),
            config,
            executor,
            metrics,
            traces,
            sandbox,
            replica,
        })
    }

    async fn drain_when_told(&self, controls: &Controls) {
        controls.drain.cancelled().await;
        tracing::info!("draining: no new jobs are taken");
        let drain = controls.hurry.run_until_cancelled(self.dispatcher.drain());
        if !matches!(tokio::time::timeout(self.config.limits.drain_timeout.0, drain).await, Ok(Some(()))) {
            tracing::warn!("the drain was cut short; jobs that still run are cancelled");
            self.dispatcher.cancel_all().await;
        }
    }
}
