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
mod policy;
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
///
/// Start with `legate init` and `legate enroll`, then start the agent with `legate run`. The other commands
/// inspect the agent and edit what it allows. Use `legate help COMMAND` for details.
#[derive(Parser)]
#[command(
    name = "legate",
    version,
    after_help = "Exit status: 0 for success, 1 if the request was refused or failed, and 2 for bad files or arguments. A command that needs the running agent also exits 2 if no agent is running."
)]
struct Cli {
    #[command(flatten)]
    directories: DirectoryArguments,
    /// The format of the log.
    ///
    /// The log goes to standard error, unless the format is `journal`. Set RUST_LOG=debug to add a line for
    /// each job. Third-party libraries never log, whatever level you set.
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
    /// Write a commented starter config.
    ///
    /// This creates agent.toml, allowlist.toml, connections/ and secrets/ in the config directory. A file
    /// that already exists is not changed.
    ///
    /// Exit status: 0.
    Init,
    /// Register this agent with a control plane, and write agent.toml.
    ///
    /// The enrolment token comes from the platform and can enrol only one agent. The command creates a key
    /// pair in the state directory, and registers the public key with the control plane. It then writes `id`,
    /// `url` and `keys` to agent.toml, and creates an empty allowlist if there is no allowlist. It is safe to
    /// run the command again with the same token and the same state directory, for example after a failure.
    ///
    /// Exit status: 0, or 1 if the control plane refuses the token or is unreachable. If agent.toml is
    /// read-only, the command prints a diff for you to commit, and exits 1.
    Enroll(enroll::Arguments),
    /// Run the agent: connect to the control plane and serve its jobs.
    ///
    /// If the control plane is unreachable, the agent retries forever. It refuses to start if its config
    /// files are invalid.
    ///
    /// On SIGTERM or SIGINT the agent drains. It takes no new jobs, and waits for the running jobs to end. It
    /// exits once the control plane has also acknowledged the result of each write. If `drain_timeout` passes
    /// first, or a second signal arrives, the agent cancels the remaining jobs. SIGHUP reloads the files.
    ///
    /// Exit status: 0 after a stop.
    Run,
    /// Show the status of the running agent.
    ///
    /// The status covers the link, the jobs, the policy, the audit log, the sandbox, and anything that needs
    /// attention.
    ///
    /// Exit status: 0, or 1 if the agent is not ready or something needs attention.
    Status(status::Arguments),
    /// Serve the admin page on loopback, until Ctrl-C.
    ///
    /// The command prints a sign-in URL to open in a browser. The URL works only once, and expires after ten
    /// minutes. Press Enter to get a new URL.
    ///
    /// Exit status: 0.
    Admin(admin::Arguments),
    /// Make the running agent read its files now.
    ///
    /// The agent also notices saved changes by itself. This command waits for the reload and reports the
    /// result.
    ///
    /// Exit status: 0, or 2 if a file is broken.
    Reload(status::Arguments),
    /// Validate every file, offline.
    ///
    /// You can run this command on a machine that has no credentials. If a file that the agent logs in with
    /// is missing, such as its `token_file`, the command only warns. To check a policy that you keep in a Git
    /// repository, give its folder or its Helm values file as PATH.
    ///
    /// Exit status: 0, or 2 if a file is broken.
    Check(check::Arguments),
    /// Try every step from the files to the targets, and name the first step that fails.
    ///
    /// The steps are config, dns, proxy, tls, link, clock, store, secret, route and login. The only requests
    /// that the command sends to a target are to log in or to get a token. No secret is shown. Run the
    /// command as the agent's user and with the agent's environment. It is safe to run beside a running
    /// agent.
    ///
    /// Exit status: 0, or 1 if a step fails. If a config file is broken, the status is 2 instead.
    Doctor(doctor::Arguments),
    /// Run one job locally, with the same checks as the platform's jobs.
    ///
    /// The job is written to the audit log. The response body goes to standard output, redacted and filtered
    /// as the platform would get it. A refusal goes to standard error, with details that the platform is
    /// never told. The command runs the job itself instead of passing it to a running agent, so the job does
    /// not count against that agent's limits.
    ///
    /// Example: `legate call grafana /api/health`
    ///
    /// Exit status: 0 if the target responds, even with an HTTP error such as 500. It is 1 if the job is
    /// refused or fails.
    Call(call::Arguments),
    /// Review, approve, test and revoke connections, and pin MCP tools.
    ///
    /// Exit status: 0, or 1 if you decline, or if the operation is refused or fails. If a connection's file
    /// is read-only, the command prints the text for you to commit, and exits 1.
    #[command(subcommand)]
    Connections(connections::Command),
    /// List, allow, deny and sign the writes that wait for a person.
    ///
    /// Exit status: 0, or 1 if you decline at the prompt.
    #[command(subcommand)]
    Confirms(confirms::Command),
    /// Stop every write on this instance of the agent, until `legate resume`.
    ///
    /// This is the kill switch. To stop every replica, set `paused` in agent.toml instead.
    ///
    /// Exit status: 0, or 1 if no running agent confirms the pause. The pause is saved in the state
    /// directory, and in some pods that directory is not persistent. In such a pod, the agent pauses, but the
    /// command exits 1 because the pause will be lost when the pod is replaced.
    Pause {
        /// Stop every job, including reads
        #[arg(long)]
        all: bool,
    },
    /// End the pause on this instance, so that jobs can run again.
    ///
    /// Exit status: 0, or 1 if writes are still paused. Writes stay paused if agent.toml sets `paused`, or if
    /// agent.toml or the allowlist is broken.
    Resume,
    /// Explain, list, edit and replay the rules of the allowlist.
    ///
    /// Exit status: 0 for success. It is 1 if you decline at a prompt, if `explain` finds that the URL is
    /// refused, or if `replay` finds a difference. If allowlist.toml is read-only, a command that edits it
    /// prints a diff for you to commit, and exits 1.
    #[command(subcommand)]
    Allowlist(allowlist::Command),
    /// Compare two policies, or report on one, offline.
    ///
    /// Exit status: 0, or 1 if `diff` finds that the new policy allows more.
    #[command(subcommand)]
    Policy(policy::Command),
    /// Read, summarise and verify the audit log.
    ///
    /// Exit status: 0, or 1 if `verify` finds that the log was altered.
    #[command(subcommand)]
    Audit(audit::Command),
    /// Pair, list and re-pin devices on the LAN.
    ///
    /// A device is a target with a self-signed certificate. Instead of relying on a certificate authority,
    /// the agent checks the device against a pin: the saved fingerprint of the device's certificate or public
    /// key.
    ///
    /// Exit status: 0, or 1 if you decline, or if a device is unreachable or does not match its fingerprint.
    #[command(subcommand)]
    Devices(devices::Command),
    /// Store secrets in the secret stores
    #[command(subcommand)]
    Secrets(secrets::Command),
    /// Clear the running agent's cache of secrets
    #[command(subcommand)]
    Cache(cache::Command),
    /// Print a JSON Schema or shell completions, or write man pages.
    ///
    /// Exit status: 0.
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
            Self::Policy(command) => command.run(directories),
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
