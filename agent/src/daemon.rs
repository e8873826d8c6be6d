//! The running agent.

use std::path::Path;
use std::sync::Arc;

use legate_policy::ConfigDir;
use legate_resolvers::Caller;
use legate_state::{Journal, StateDir};
use tokio_util::sync::CancellationToken;

use crate::admin::{self, Agent};
use crate::dispatch::Dispatcher;
use crate::login::{Login, link_client};
use crate::setup::Setup;

/// Runs the agent. Once `drain` is cancelled it takes no new jobs, and returns when the running
/// ones have answered, at the drain limit, or when `hurry` is cancelled too.
///
/// It fails only on a broken config or state directory: the platform being away is no failure.
pub async fn run(
    config_dir: &Path,
    state_dir: &Path,
    drain: CancellationToken,
    hurry: CancellationToken,
) -> anyhow::Result<()> {
    let setup = Setup::load(&ConfigDir::new(config_dir), Caller::Agent(config_dir))?;
    let state = StateDir::create(state_dir)?;
    let _alone = state.lock()?;
    let (config, stores, journal) =
        (setup.config.clone(), setup.stores.clone(), Arc::new(Journal::default()));
    let client = link_client(&config, &setup.dialer, journal.instance());
    let connections = setup.policy.connections().count();
    let executor = Arc::new(setup.into_executor(&state, journal.clone())?);
    let dispatcher = Dispatcher::new(executor, journal, Login::new(&config), &config.limits);
    let socket = admin::Listener::bind(state.path())?;
    tracing::info!(agent = config.id, connections, "legate {} is starting", env!("CARGO_PKG_VERSION"));

    let stop = CancellationToken::new();
    let wind_down = async {
        drain.cancelled().await;
        tracing::info!("draining: no new jobs are taken");
        let finished = tokio::time::timeout(
            config.limits.drain_timeout.0,
            hurry.run_until_cancelled(dispatcher.drain()),
        )
        .await;
        if !matches!(finished, Ok(Some(()))) {
            tracing::warn!("the drain was cut short; jobs that still run are cancelled");
            dispatcher.cancel_all().await;
        }
        stop.cancel();
    };
    let agent = Agent { stores: stores.clone() };
    tokio::join!(
        client.run(&dispatcher, stop.cancelled()),
        stop.run_until_cancelled(socket.serve(&agent)),
        wind_down
    );
    stores.shut_down().await;
    tracing::info!("stopped");
    Ok(())
}
