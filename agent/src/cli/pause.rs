//! `legate pause` and `legate resume`.

use std::process::ExitCode;

use anyhow::ensure;
use legate_state::{Pause, StateDir};
use serde_json::json;

use super::{Directories, REFUSED, output, record};

pub(super) async fn set(paused: bool, directories: &Directories) -> anyhow::Result<ExitCode> {
    let folder = &directories.state_dir;
    // Making a mistyped one would look like success, and stop nothing.
    ensure!(folder.is_dir(), "{} is not there; give the agent's --state-dir", folder.display());
    Pause::of(&StateDir::create(folder)?).set(paused)?;
    record::put_in_force(directories).await;
    let stays_paused = !paused && directories.config().agent().is_ok_and(|config| config.paused);
    output::line(match (paused, stays_paused) {
        (true, _) => "writes are paused on this instance, until `legate resume`; reads go on",
        (false, true) => "writes stay paused, since agent.toml says `paused = true`",
        (false, false) => "writes may run again",
    });
    record::audit(directories, "pause", json!({ "paused": paused })).await?;
    Ok(if stays_paused { REFUSED.into() } else { ExitCode::SUCCESS })
}
