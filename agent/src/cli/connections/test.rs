//! `legate connections test`.

use std::process::ExitCode;

use crate::cli::{Directories, REFUSED, output};
use crate::manage::trial;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The connection
    name: String,
    /// The device, of a connection that has several
    #[arg(long)]
    device: Option<String>,
}

pub(super) async fn run(
    Arguments { name, device }: Arguments,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let (test, verdict) = trial::test(name, device, directories).await?;
    output::line(verdict.as_ref().map_or_else(
        |why| format!("failed: {test}: {why}"),
        |status| format!("ok: {test} answered {status}"),
    ));
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { REFUSED.into() })
}
