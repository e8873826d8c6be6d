//! Starting the agent, running its link and its background tasks, and stopping it.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use legate_policy::{AgentConfig, ConfigDir};
use legate_resolvers::StoreRestrictions;
use legate_state::{Journal, StateDir};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::login::link_client;
use crate::observe::{AuditCopier, Traces};
use crate::reload::Watch;
use crate::sandbox::{Sandbox, SandboxStatus};
use crate::setup::Setup;
use crate::{health, hooks, inventory, maintenance, pinning, socket, systemd};

/// How long the trace collector, or the reader of the audit copy, may delay the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The handles that control a running agent. `legate run` connects them to signals.
#[derive(Debug, Default)]
pub struct Controls {
    /// Cancel this token to start a drain. The agent takes no new jobs, and stops when the running jobs have
    /// ended or `drain_timeout` has passed.
    pub drain: CancellationToken,
    /// Cancel this token to end a drain early. The agent then cancels the jobs that still run.
    pub abort_drain: CancellationToken,
    /// Notify this to make the agent reload the allowlist and the connections.
    pub reload: Notify,
}

/// Runs the agent inside `sandbox`, and returns when the agent has drained.
///
/// # Errors
///
/// Fails if the config or the state directory is broken. An unreachable control plane is not an error: the
/// agent keeps retrying.
pub async fn run(
    sandbox: Sandbox,
    config_dir: &Path,
    state_dir: &Path,
    controls: &Controls,
) -> anyhow::Result<()> {
    run_agent(sandbox.into_status(), config_dir, state_dir, controls).await
}

/// Runs the agent as [`run`] does, but with no sandbox.
///
/// This is for a process that hosts other code beside the agent, such as the quickstart example.
pub async fn run_unconfined(config_dir: &Path, state_dir: &Path, controls: &Controls) -> anyhow::Result<()> {
    run_agent(SandboxStatus::unconfined(), config_dir, state_dir, controls).await
}

async fn run_agent(
    sandbox: SandboxStatus,
    config_dir: &Path,
    state_dir: &Path,
    controls: &Controls,
) -> anyhow::Result<()> {
    raise_open_file_limit();
    let directory = ConfigDir::new(config_dir);
    let watch = Watch::start(&directory, state_dir);
    let caller = StoreRestrictions {
        read_only: Some(config_dir.into()),
        identity_files: legate_state::key_files(state_dir),
    };
    let setup = Setup::load(&directory, &caller)?;
    let state = StateDir::create(state_dir)?;
    let _lock = state.lock()?;
    let socket = socket::Listener::bind(state_dir)?;
    let port = listen(&setup.config).await?;
    let hooks =
        OptionFuture::from(setup.config.hooks.as_ref().map(hooks::Listener::bind)).await.transpose()?;
    let stopped_for = Journal::unused_for(&state);
    let dialer = setup.dialer.clone();
    let agent = Agent::new(setup, watch, &state, port.as_ref(), sandbox)?;
    agent.replica.claim_share(agent.config.replicas, stopped_for, &agent.executor, &state).await;
    let services = agent.executor.services();
    let client = link_client(&agent.config, &dialer, services.journal.instance(), agent.reloader.keys());
    let copier = agent
        .config
        .audit
        .copy_to
        .map(|destination| AuditCopier::start(destination, state_dir))
        .transpose()?;
    tracing::info!(agent = agent.config.id, "legate {} is starting", env!("CARGO_PKG_VERSION"));
    tracing::info!("sandbox: {}", agent.sandbox);

    // The first audit line tells commands which instance this is, so it must come before any job's line.
    agent.reloader.record_start().await;

    let stop = CancellationToken::new();
    let background_tasks = async {
        tokio::join!(
            socket.serve(&agent),
            agent.inbox.serve(&agent.executor, &state, &agent.reloader.inventory_changed),
            inventory::publish(&agent),
            systemd::report_status(&agent),
            OptionFuture::from(port.as_ref().map(|port| health::serve(port, &agent))),
            OptionFuture::from(hooks.as_ref().map(|listener| listener.serve(&agent))),
            agent.reloader.follow(&controls.reload),
            maintenance::run(&agent.executor),
            OptionFuture::from(
                agent.notifier.as_deref().map(|notifier| notifier.send_loop(&services.stores))
            ),
            OptionFuture::from(agent.traces.as_deref().map(Traces::export_loop)),
            OptionFuture::from(
                agent.config.first_use_pins.then(|| pinning::take_first_use_pins(&agent.executor, &state))
            ),
        )
    };
    let shutdown = async {
        drain_on_signal(&agent, controls).await;
        stop.cancel();
    };
    tokio::join!(
        client.run(&agent.dispatcher, stop.cancelled()),
        with_own_waker(stop.run_until_cancelled(background_tasks)),
        with_own_waker(shutdown)
    );
    tokio::join!(maintenance::finish(services), agent.executor.shut_down());
    let flush = futures_util::future::join(
        OptionFuture::from(agent.traces.as_deref().map(Traces::flush)),
        OptionFuture::from(copier.map(AuditCopier::finish)),
    );
    tokio::time::timeout(FLUSH_TIMEOUT, flush).await.ok();
    tracing::info!("stopped");
    Ok(())
}

/// Each open stream holds a socket, and the usual soft limit of 1,024 files is no more than `open_streams`.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Gives `work` a waker of its own, so that `work` is not polled each time that the link wakes this task.
async fn with_own_waker(work: impl Future) {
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

async fn drain_on_signal(agent: &Agent, controls: &Controls) {
    controls.drain.cancelled().await;
    tracing::info!("draining: no new jobs are taken");
    let drain = controls.abort_drain.run_until_cancelled(agent.dispatcher.drain());
    if !matches!(tokio::time::timeout(agent.config.limits.drain_timeout.0, drain).await, Ok(Some(()))) {
        tracing::warn!("the drain was cut short; jobs that still run are cancelled");
        agent.dispatcher.cancel_all().await;
    }
}
