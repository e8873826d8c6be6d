//! `legate pause` and `legate resume`.

use std::process::ExitCode;

use super::{Directories, REFUSED, output};
use crate::manage::decide;

pub(super) async fn set(paused: bool, directories: &Directories) -> anyhow::Result<ExitCode> {
    let stays_paused = decide::pause(paused, directories).await? && !paused;
    output::line(match (paused, stays_paused) {
        (true, _) => "writes are paused on this instance, until `legate resume`; reads go on",
        (false, true) => "writes stay paused, since agent.toml says `paused = true`",
        (false, false) => "writes may run again",
    });
    Ok(if stays_paused { REFUSED.into() } else { ExitCode::SUCCESS })
}
