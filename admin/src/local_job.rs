//! Jobs that an admin runs in this process. They pass the same gates as the platform's jobs.

use std::sync::Arc;

use legate_daemon::{AdminRead, ReadResult, Setup, build_dialer_and_stores};
use legate_executor::{Call, Executor, Finished};
use legate_protocol::{Budget, Reservation};
use legate_state::{Journal, ReplicaShare, StateDir};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Catalog, Directories};

/// Loads the config, runs one job in this process, and writes the job to the audit log.
pub async fn run(call: &Call, directories: &Directories) -> anyhow::Result<Finished> {
    let (executor, mut memory) =
        start(Setup::load(&directories.config(), &directories.caller())?, directories)?;
    let finished = executor.run(call, &mut memory, interruption()?, None).await;
    executor.shut_down().await;
    Ok(finished)
}

/// Runs `read` in this process. Unlike [`run`], it works while the files of other connections are broken.
pub(crate) async fn read(
    read: AdminRead,
    catalog: Catalog,
    directories: &Directories,
) -> anyhow::Result<ReadResult> {
    let (dialer, stores) =
        build_dialer_and_stores(&directories.config(), &catalog.config, &directories.caller())?;
    let setup = Setup { config: catalog.config, policy: catalog.policy, dialer, stores: stores.into() };
    let (executor, memory) = start(setup, directories)?;
    let result = read.run(&executor, memory, interruption()?).await;
    executor.shut_down().await;
    result.map_err(anyhow::Error::msg)
}

fn start(setup: Setup, directories: &Directories) -> anyhow::Result<(Executor, Reservation)> {
    let memory = Budget::new(setup.config.limits.memory.0).empty_reservation();
    let (state, own_listener) = (StateDir::create(&directories.state_dir)?, setup.config.observe.listen());
    let executor = setup.into_executor(
        &state,
        Journal::unsaved(),
        ReplicaShare::WHOLE,
        own_listener,
        Box::new(|_, _, _| ()),
        Arc::new(drop),
    )?;
    Ok((executor, memory))
}

/// A signal cancels the job, so that it is still audited, and its caller can remove a partial download.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
