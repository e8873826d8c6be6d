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
mod generate;
mod init;
mod output;
mod pause;
mod prompt;
mod rows;
mod run;
mod secrets;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use legate_admin::Directories;
use legate_policy::Paused;
use tracing::level_filters::LevelFilter;

use crate::logging::Format;

/// The exit status for a refusal, or for a job that failed.
const REFUSED: u8 = 1;
/// The exit status for bad files or arguments. clap uses the same status.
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
    directories: DirectoryArguments,
    /// How the log is written
    #[arg(long, global = true, env = "LEGATE_LOG_FORMAT", default_value = "text", help_heading = "Logging")]
    log_format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Directories")]
struct DirectoryArguments {
    /// The directory with agent.toml, allowlist.toml and connections/
    #[arg(long, global = true, env = "LEGATE_CONFIG_DIR", default_value = "/etc/legate", value_name = "DIR")]
    config_dir: PathBuf,
    /// The directory with the files that the agent writes, such as its identity and the audit log
    #[arg(
        long,
        global = true,
        env = "LEGATE_STATE_DIR",
        default_value = "/var/lib/legate",
        value_name = "DIR"
    )]
    state_dir: PathBuf,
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

/// Parses the command line and runs the command.
pub(crate) fn main() -> ExitCode {
    legate_daemon::hide_memory();
    let Cli { directories: DirectoryArguments { config_dir, state_dir }, log_format, command } = Cli::parse();
    crate::logging::start(
        if matches!(command, Command::Run) { LevelFilter::INFO } else { LevelFilter::WARN },
        log_format,
    );
    command.run(&Directories { config_dir, state_dir }).unwrap_or_else(|error| {
        output::errors(&error);
        ExitCode::from(BAD_INPUT)
    })
}

impl Command {
    fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init => init::run(directories),
            Self::Enroll(arguments) => block_on(enroll::run(arguments, directories)),
            Self::Run => run::run(directories),
            Self::Status(arguments) => block_on(status::status(&arguments, directories)),
            Self::Admin(arguments) => block_on(admin::run(&arguments, directories)),
            Self::Reload(arguments) => block_on(status::reload(&arguments, directories)),
            Self::Check(arguments) => block_on(async { Ok(check::run(&arguments, directories)) }),
            Self::Doctor(arguments) => block_on(doctor::run(&arguments, directories)),
            Self::Call(arguments) => block_on(call::run(arguments, directories)),
            Self::Connections(command) => block_on(command.run(directories)),
            Self::Confirms(command) => block_on(command.run(directories)),
            Self::Pause { all: true } => block_on(pause::set(Paused::All, directories)),
            Self::Pause { all: false } => block_on(pause::set(Paused::Writes, directories)),
            Self::Resume => block_on(pause::set(Paused::Nothing, directories)),
            Self::Allowlist(command) => block_on(command.run(directories)),
            Self::Audit(command) => command.run(directories),
            Self::Devices(command) => block_on(command.run(directories)),
            Self::Secrets(command) => block_on(command.run(directories)),
            Self::Cache(command) => block_on(command.run(directories)),
            Self::Generate(command) => command.run(),
        }
    }
}

/// Builds the Tokio runtime, and runs `command` on it.
fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    // One thread is enough. Jobs mostly wait, and passing work between threads costs more than it saves.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A DNS lookup or a file read that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}
