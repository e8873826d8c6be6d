//! `legate connections test`.

use std::process::ExitCode;

use legate_admin::connection_test::{self, TestResult};

use crate::cli::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The connection's name
    name: String,
    /// The device to test, if the connection has several devices
    #[arg(long)]
    device: Option<String>,
}

pub(super) async fn run(
    Arguments { name, device }: Arguments,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    run_and_print(&name, device, directories).await
}

pub(super) async fn run_and_print(
    name: &str,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let TestResult { called: test, verdict, caveat } =
        connection_test::run(name, device, directories).await?;
    caveat.iter().for_each(|caveat| output::note("warning", caveat));
    output::line(verdict.as_ref().map_or_else(
        |error| format!("failed: {test}: {error}"),
        |status| format!("ok: {test} answered {status}"),
    ));
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { REFUSED.into() })
}
