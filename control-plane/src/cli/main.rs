//! The `legate-control` command.

mod accounts;
mod actions;
mod agents;
mod common;
mod keys;
mod serve;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use legate_control::Admin;

use self::common::Failure;

/// The platform's server for Legate: it authenticates agents and sends them jobs
///
/// Start with `init`, create tokens with `tokens add` and `agents invite`, and then run `serve`. The commands
/// that manage accounts, tokens, agents and keys also work while a server is running.
#[derive(Parser)]
#[command(
    name = "legate-control",
    version,
    after_help = "The exit status is 0 on success, 2 for bad arguments or files, and 1 for any other failure."
)]
struct Cli {
    /// The control plane's directory. Every command except `openapi` and `actions` needs it
    #[arg(long, global = true, env = "LEGATE_CONTROL_DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create the control plane's directory, and print the public key
    ///
    /// The directory gets the settings (control.toml), a key that signs jobs, a sealing key that encrypts
    /// stored data, and a database. The command overwrites nothing: if any of those files exists, it fails.
    Init,
    /// Print the newest public key, which new agents must trust
    Key,
    /// Manage the accounts, which own agents and connections
    #[command(subcommand)]
    Accounts(accounts::AccountsCommand),
    /// Manage the API tokens
    #[command(subcommand)]
    Tokens(accounts::TokensCommand),
    /// Manage the agents and their logins
    #[command(subcommand)]
    Agents(agents::AgentsCommand),
    /// Rotate the signing key
    ///
    /// To rotate the key, run `keys add`, and have each agent's admin add the new key to `keys` in
    /// agent.toml. When `keys list` shows that no agent needs the old key, run `keys retire`. The admins
    /// should then remove the old key from agent.toml.
    #[command(subcommand)]
    Keys(keys::KeysCommand),
    /// Set up the PostgreSQL database, and move control.db into it
    ///
    /// Stop the server first, and name the PostgreSQL database under `[database]` in control.toml. The
    /// command creates the tables in that database. If the control plane's directory has a SQLite database,
    /// control.db, the command copies every row to PostgreSQL in one transaction, and renames the file to
    /// control.db.migrated. After a migration, the directory has no control.db, so running the command again
    /// is safe.
    Migrate,
    /// Serve the agents' links and the API until SIGTERM or SIGINT
    ///
    /// When the server is ready, it prints one line on stdout: `listening on URL`. Logs go to stderr. Set
    /// `RUST_LOG=debug` to add a line for each job. Third-party libraries log only at `warn` and above.
    /// With SQLite, only one server can run on a directory at a time.
    ///
    /// The server reads control.toml and its TLS certificate again every two seconds, and also on SIGHUP.
    ///
    /// On SIGTERM or SIGINT, the server takes no new work and gives running jobs 5 seconds to finish. It ends
    /// the remaining jobs with `cancelled`, tells every agent to reconnect, and exits with status 0.
    ///
    /// If other replicas of the control plane are running, two steps come before that shutdown. First, the
    /// server goes on accepting API requests for `cluster.drain_seconds` (5 by default). Second, the other
    /// replicas take over its links, and any writes that are waiting for approval.
    Serve,
    /// Print the API's OpenAPI document
    ///
    /// This command needs no directory. A running server also serves the document at `GET /v1/openapi.json`.
    Openapi,
    /// Turn an OpenAPI document into actions, and print them as JSON for the `terms` of a proposal.
    ///
    /// The `terms` are the settings of the connection that you propose to an agent. To complete them, add
    /// `kind`, `origins` and `secrets` to the JSON yourself. If the command leaves out any of the document's
    /// operations, it lists them on standard error.
    Actions(actions::ActionsCommand),
}

fn main() -> ExitCode {
    let Cli { dir, command } = Cli::parse();
    let Some(dir) =
        dir.or_else(|| matches!(command, Command::Openapi | Command::Actions(_)).then(PathBuf::new))
    else {
        Cli::command()
            .error(
                ErrorKind::MissingRequiredArgument,
                "no directory was given: pass --dir, or set LEGATE_CONTROL_DIR",
            )
            .exit()
    };
    let Err(failure) = run(command, &dir) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {failure}");
    match failure {
        Failure::Control(error) if error.is_bad_input() => ExitCode::from(2),
        Failure::Document(_) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

fn run(command: Command, dir: &Path) -> Result<(), Failure> {
    match command {
        Command::Init => writeln!(io::stdout(), "{}", legate_control::init(dir)?)?,
        Command::Key => writeln!(io::stdout(), "{}", Admin::open(dir)?.newest_key()?)?,
        Command::Agents(command) => command.run(Admin::open(dir)?)?,
        Command::Keys(command) => command.run(Admin::open(dir)?)?,
        Command::Accounts(command) => command.run(Admin::open(dir)?)?,
        Command::Tokens(command) => command.run(Admin::open(dir)?)?,
        Command::Migrate => match legate_control::migrate(dir)? {
            Some(rows) => {
                writeln!(io::stdout(), "copied {rows} rows, and renamed control.db to control.db.migrated")?
            }
            None => writeln!(io::stdout(), "the database is ready; there was no control.db to copy")?,
        },
        Command::Actions(command) => command.run()?,
        Command::Serve => serve::run(dir)?,
        Command::Openapi => writeln!(io::stdout(), "{:#}", legate_control::openapi())?,
    }
    Ok(())
}
