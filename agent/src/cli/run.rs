//! `legate run`.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Directories;

/// The first signal starts the drain, and a second cuts it short.
pub(super) async fn run(directories: &Directories) -> anyhow::Result<ExitCode> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (drain, hurry) = (CancellationToken::new(), CancellationToken::new());
    let stages = [drain.clone(), hurry.clone()];
    tokio::spawn(async move {
        for stage in stages {
            tokio::select! {
                _ = terminate.recv() => stage.cancel(),
                _ = interrupt.recv() => stage.cancel(),
            }
        }
    });
    crate::run(&directories.config_dir, &directories.state_dir, drain, hurry).await?;
    Ok(ExitCode::SUCCESS)
}
