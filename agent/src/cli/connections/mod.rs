//! `legate connections`.

mod approve;
mod link;
mod show;
mod test;
mod tools;
mod transfer;
mod withdraw;

use std::process::ExitCode;

use legate_admin::Catalog;
use legate_admin::decisions::SaveOutcome;

use super::{Directories, REFUSED, output};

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
    /// Show an MCP server's tools beside their pins; exits 1 if a pinned one has changed
    Tools(tools::Tools),
    /// Approve tools of an MCP server, as it describes them now
    Pin(tools::Pin),
    /// Withdraw tools of an MCP server
    Unpin(tools::Unpin),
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
            Self::List { json } => Ok(show::list(&Catalog::open(directories)?, json)),
            Self::Show(arguments) => show::show(&arguments, directories),
            Self::Diff(arguments) => show::diff(&arguments, directories),
            Self::Approve(arguments) => approve::approve(arguments, directories).await,
            Self::Add(arguments) => approve::add(arguments, directories).await,
            Self::Reject { name, digest } => withdraw::reject(&name, digest.as_deref(), directories).await,
            Self::Revoke { name } => withdraw::revoke(&name, directories).await,
            Self::Link(arguments) => link::run(arguments, directories).await,
            Self::Test(arguments) => test::run(arguments, directories).await,
            Self::Tools(arguments) => tools::list(arguments, directories).await,
            Self::Pin(arguments) => tools::pin(arguments, directories).await,
            Self::Unpin(arguments) => tools::unpin(arguments, directories).await,
            Self::Export { names } => transfer::export(&names, directories),
            Self::Import { file } => transfer::import(&file, directories).await,
        }
    }
}

/// Reports a save. If the file is read-only, this prints the text to commit.
fn report(written: &SaveOutcome) -> ExitCode {
    let file = written.file.display();
    let Some(text) = &written.to_commit else {
        output::message(format!("saved {file}"));
        return ExitCode::SUCCESS;
    };
    output::note("not saved", format!("{file} is read-only here; commit this text where it is kept"));
    output::body(text.as_bytes());
    REFUSED.into()
}
