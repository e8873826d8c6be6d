//! `legate connections`. Only these commands turn a proposal into a grant (LEGATE-SEC-018).

mod approve;
mod callback;
mod link;
mod show;
mod test;
mod transfer;
mod withdraw;

use std::process::ExitCode;

use anyhow::Context;
use legate_policy::{AgentConfig, ConnectionEdit, Policy, Problem, SaveError};
use legate_state::{Proposals, Staged};

use super::{Directories, output};
use crate::catalogue::{Standing, standings};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show every connection and proposal
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Say in plain words what a connection, or the proposal for it, allows
    Show(show::Arguments),
    /// Show what a proposal would change, field by field
    Diff(show::Arguments),
    /// Review a proposal, and write it as a grant
    Approve(approve::Approve),
    /// Write a connection to one of the providers that Legate knows
    Add(approve::Add),
    /// Turn a proposal down; a grant of that name goes on serving
    Reject {
        /// The connection
        name: String,
        /// Only if this is still the proposal that waits
        #[arg(long)]
        digest: Option<String>,
    },
    /// Stop a connection, and refuse any further proposal under its name
    Revoke {
        /// The connection
        name: String,
    },
    /// Sign in to the provider, or claim a setup token, and store what that gives
    Link(link::Arguments),
    /// Make a connection's test call
    Test(test::Arguments),
    /// Print connections as JSON, without their local keys
    Export {
        /// Only these
        names: Vec<String>,
    },
    /// Take in an export or connection requirements, as proposals
    Import {
        /// The JSON file
        file: std::path::PathBuf,
    },
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { json } => Ok(show::list(&Books::open(directories)?, json)),
            Self::Show(arguments) => show::show(&arguments, directories),
            Self::Diff(arguments) => show::diff(&arguments, directories),
            Self::Approve(arguments) => approve::approve(arguments, directories).await,
            Self::Add(arguments) => approve::add(arguments, directories).await,
            Self::Reject { name, digest } => withdraw::reject(&name, digest.as_deref(), directories).await,
            Self::Revoke { name } => withdraw::revoke(&name, directories).await,
            Self::Link(arguments) => link::run(arguments, directories).await,
            Self::Test(arguments) => test::run(arguments, directories).await,
            Self::Export { names } => transfer::export(&names, directories),
            Self::Import { file } => transfer::import(&file, directories).await,
        }
    }
}

/// The files and the proposals. One broken connection file keeps nobody from the others.
struct Books {
    config: AgentConfig,
    policy: Policy,
    broken: Vec<Problem>,
    proposals: Proposals,
}

impl Books {
    fn open(directories: &Directories) -> anyhow::Result<Self> {
        let config = directories.config().agent()?;
        let (policy, broken) = directories.config().load_what_loads(&config)?;
        Ok(Self { config, policy, broken, proposals: Proposals::read(&directories.state_dir)? })
    }

    fn standing(&self, name: &str) -> anyhow::Result<Standing<'_>> {
        let is_its_file = |problem: &&Problem| problem.file.file_stem().is_some_and(|stem| stem == name);
        match (standings(&self.policy, &self.proposals).remove(name), self.broken.iter().find(is_its_file)) {
            (Some(standing), _) => Ok(standing),
            (None, Some(problem)) => Err(problem.clone().into()),
            (None, None) => {
                anyhow::bail!("there is no connection or proposal `{name}`; see `legate connections list`")
            }
        }
    }

    fn waiting(&self, name: &str) -> anyhow::Result<&Staged> {
        self.standing(name)?
            .waiting
            .with_context(|| format!("no proposal for `{name}` waits; see `legate connections list`"))
    }
}

/// Says whether it was saved. Where the folder is read-only, it prints the file to commit instead.
fn save(edit: &ConnectionEdit, text: &str) -> anyhow::Result<bool> {
    let file = edit.file().display();
    match edit.save(text) {
        Ok(()) => output::aside(format!("saved {file}")),
        Err(SaveError::ReadOnly) => {
            output::note("not saved", format!("{file} is read-only here; commit this text where it is kept"));
            output::body(text.as_bytes());
            return Ok(false);
        }
        Err(error) => anyhow::bail!("{file}: {error}"),
    }
    Ok(true)
}
