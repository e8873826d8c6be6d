//! `legate run`.

use std::process::ExitCode;

use legate_daemon::{Controls, Sandbox};
use tokio::signal::unix::{SignalKind, signal};

use super::{Directories, block_on};

pub(super) fn run(directories: &Directories) -> anyhow::Result<ExitCode> {
    // The sandbox comes before the runtime, because Landlock does not confine threads that already exist.
    let sandbox = Sandbox::enter(&directories.config(), &directories.state_dir)?;
    block_on(serve(sandbox, directories))
}

async fn serve(sandbox: Sandbox, directories: &Directories) -> anyhow::Result<ExitCode> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hang_up, controls) = (signal(SignalKind::hangup())?, Controls::default());
    // The first signal to stop starts the drain, and a second cuts it short.
    let stop = || {
        if controls.drain.is_cancelled() { controls.abort_drain.cancel() } else { controls.drain.cancel() }
    };
    let mut agent = std::pin::pin!(legate_daemon::run(
        sandbox,
        &directories.config_dir,
        &directories.state_dir,
        &controls
    ));
    loop {
        tokio::select! {
            ended = &mut agent => return ended.map(|()| ExitCode::SUCCESS),
            _ = terminate.recv() => stop(),
            _ = interrupt.recv() => stop(),
            _ = hang_up.recv() => controls.reload.notify_one(),
        }
    }
}
