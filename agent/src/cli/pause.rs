//! `legate pause` and `legate resume`.

use std::process::ExitCode;

use legate_admin::pause;
use legate_policy::Paused;

use super::{Directories, REFUSED, output};

pub(super) async fn set(wanted: Paused, directories: &Directories) -> anyhow::Result<ExitCode> {
    let outcome = pause::set(wanted, directories).await?;
    output::line(outcome.message);
    outcome.warnings.iter().for_each(|warning| output::note("warning", warning));
    Ok(if outcome.is_effective { ExitCode::SUCCESS } else { REFUSED.into() })
}
