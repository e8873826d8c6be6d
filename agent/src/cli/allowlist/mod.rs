//! `legate allowlist`.

mod add;
mod explain;
mod import;
mod list;
mod new_rule;
mod remove;
mod replay;

use std::process::ExitCode;

use super::Directories;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the rules and devices
    List(list::Arguments),
    /// Offer the narrowest rule that admits a URL, and add it
    Add(add::Arguments),
    /// Remove a rule or a device
    Remove(remove::Arguments),
    /// Add a list of addresses, or a CSV export, as one rule
    Import(import::Arguments),
    /// Say whether the allowlist admits a URL, and why; no target is dialled
    Explain(explain::Arguments),
    /// List the recorded calls that another allowlist would judge differently
    Replay(replay::Arguments),
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::List(arguments) => list::run(&arguments, directories),
            Self::Add(arguments) => add::run(&arguments, directories).await,
            Self::Remove(arguments) => remove::run(&arguments, directories).await,
            Self::Import(arguments) => import::run(arguments, directories).await,
            Self::Explain(arguments) => explain::run(&arguments, directories).await,
            Self::Replay(arguments) => replay::run(&arguments, directories),
        }
    }
}
