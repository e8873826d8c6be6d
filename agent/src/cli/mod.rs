//! The command line.

mod admin;
mod allowlist;
mod audit;
mod cache;
mod call;
mod check;
mod confirms;
mod connections;
mod devices;
mod doctor;
mod edit;
mod enroll;
mod explain;
mod generate;
mod init;
mod output;
mod pause;
mod prompt;
mod rows;
mod run;
mod secrets;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use legate_policy::Paused;
use tracing::level_filters::LevelFilter;

use crate::logging::Format;
use crate::manage::Directories;

/// The answer is no: a denial, or a job that failed.
const REFUSED: u8 = 1;
/// The files or the arguments are wrong. clap uses the same status.
const BAD_INPUT: u8 = 2;

/// Lets a platform act inside this network, within what the local files allow.
#[derive(Parser)]
#[command(
    name = "legate",
    version,
    after_help = "Exit status: 0 yes, 1 refused or failed, 2 bad files or arguments."
)]
struct Cli {
    #[command(flatten)]
    directories: Directories,
    /// How the log is written
    #[arg(long, global = true, env = "LEGATE_LOG_FORMAT", default_value = "text", help_heading = "Logging")]
    log_format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented starter config; files that exist are kept
    Init,
    /// Register this agent with a control plane, and write agent.toml
    Enroll(enroll::Arguments),
    /// Run the agent: dial the control plane and serve its jobs
    Run,
    /// Show how the running agent stands; exits 1 if it is not ready or something needs attention
    Status(status::Arguments),
    /// Serve the admin page on loopback, and print a link that signs in once
    Admin(admin::Arguments),
    /// Make the running agent read the allowlist and the connections now
    Reload(status::Arguments),
    /// Validate every file, offline
    Check(check::Arguments),
    /// Try every step from config to target, and name the first that fails
    Doctor(doctor::Arguments),
    /// Run one job here, through the same gates as the platform's
    Call(call::Arguments),
    /// Review, approve and revoke connections
    #[command(subcommand)]
    Connections(connections::Command),
    /// Answer the writes that wait for a person
    #[command(subcommand)]
    Confirms(confirms::Command),
    /// Stop every write on this instance, until `resume`
    Pause {
        /// Stop reads too
        #[arg(long)]
        all: bool,
    },
    /// End the pause on this instance
    Resume,
    /// Work with allowlist.toml
    #[command(subcommand)]
    Allowlist(allowlist::Command),
    /// Read and verify the audit record
    #[command(subcommand)]
    Audit(audit::Command),
    /// Pin devices on the LAN
    #[command(subcommand)]
    Devices(devices::Command),
    /// Work with the secret stores
    #[command(subcommand)]
    Secrets(secrets::Command),
    /// Work with the running agent's cache of secrets
    #[command(subcommand)]
    Cache(cache::Command),
    /// Print JSON Schemas and shell completions, or write man pages
    #[command(subcommand)]
    Generate(generate::Command),
}

/// The whole of the `legate` program.
pub fn main() -> ExitCode {
    crate::sandbox::hide_memory();
    let Cli { directories, log_format, command } = Cli::parse();
    crate::logging::start(
        if matches!(command, Command::Run) { LevelFilter::INFO } else { LevelFilter::WARN },
        log_format,
    );
    // One thread: jobs spend their time waiting, and handing work between threads costs more than it saves.
    let ended =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(
            |runtime| {
                let ended = runtime.block_on(command.run(&directories));
                // A look-up or a read that hangs must not hold the exit up.
                runtime.shutdown_background();
                ended
            },
        );
    ended.unwrap_or_else(|error| {
        output::errors(&error);
        ExitCode::from(BAD_INPUT)
    })
}

impl Command {
    async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::Enroll(arguments) => enroll::run(arguments, directories).await,
            Self::Admin(arguments) => admin::run(&arguments, directories).await,
            Self::Init => init::run(directories),
            Self::Generate(command) => command.run(),
            Self::Connections(command) => command.run(directories).await,
            Self::Confirms(command) => command.run(directories).await,
            Self::Pause { all } => {
                pause::set(if all { Paused::All } else { Paused::Writes }, directories).await
            }
            Self::Resume => pause::set(Paused::Nothing, directories).await,
            Self::Run => run::run(directories).await,
            Self::Check(arguments) => check::run(&arguments, directories).await,
            Self::Status(arguments) => status::status(&arguments, directories).await,
            Self::Reload(arguments) => status::reload(&arguments, directories).await,
            Self::Devices(command) => command.run(directories).await,
            Self::Audit(command) => command.run(directories),
            Self::Doctor(arguments) => doctor::run(&arguments, directories).await,
            Self::Secrets(command) => command.run(directories).await,
            Self::Cache(command) => command.run(directories).await,
            Self::Call(arguments) => call::run(arguments, directories).await,
            Self::Allowlist(command) => command.run(directories).await,
        }
    }
}
