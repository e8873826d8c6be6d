//! The running agent.

use std::path::Path;
use std::sync::Arc;

use legate_control_client::{Client, Settings};
use legate_policy::ConfigDir;
use legate_state::Journal;
use tokio_util::sync::CancellationToken;

use crate::dispatch::Dispatcher;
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
    let setup = Setup::load(&ConfigDir::new(config_dir))?;
    let (config, dialer) = (setup.config.clone(), setup.dialer.clone());
    let journal = Arc::new(Journal::default());
    let settings = Settings {
        url: config.control_plane.url.as_uri().clone(),
        agent: config.id.clone(),
        instance: journal.instance().to_owned(),
        capacity: config.limits.concurrent_jobs,
        keys: config.control_plane.keys.to_vec(),
    };
    tracing::info!(
        agent = config.id,
        connections = setup.policy.connections().count(),
        "legate {} is starting",
        env!("CARGO_PKG_VERSION")
    );
    let dispatcher = Dispatcher::new(setup.into_executor(state_dir, journal.clone())?, journal, &config);

    let drained = async {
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
    };
    let stop = CancellationToken::new();
    let client = Client::new(settings, dialer);
    tokio::join!(client.run(&dispatcher, stop.cancelled()), async {
        drained.await;
        stop.cancel();
    });
    tracing::info!("stopped");
    Ok(())
}
