//! `legate run`.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::Directories;
use crate::sandbox::Sandbox;
use crate::{Controls, daemon};

pub(super) async fn run(directories: &Directories) -> anyhow::Result<ExitCode> {
    // First, since it binds only the threads that start afterwards.
    let sandbox = Sandbox::enter(&directories.config(), &directories.state_dir)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hang_up, controls) = (signal(SignalKind::hangup())?, Controls::default());
    // The first signal to stop starts the drain, and a second cuts it short.
    let stop =
        || if controls.drain.is_cancelled() { controls.hurry.cancel() } else { controls.drain.cancel() };
    let mut agent =
        std::pin::pin!(daemon::run_in(sandbox, &directories.config_dir, &directories.state_dir, &controls));
    loop {
        tokio::select! {
            ended = &mut agent => return ended.map(|()| ExitCode::SUCCESS),
            _ = terminate.recv() => stop(),
            _ = interrupt.recv() => stop(),
            _ = hang_up.recv() => controls.reload.notify_one(),
        }
    }
}
