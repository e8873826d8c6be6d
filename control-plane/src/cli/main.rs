//! The `legate-control` command.

mod accounts;
mod serve;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use legate_control::{Admin, KeyStatus, LoginRecord, NewToken};
use legate_protocol::PublicKey;
use serde_json::json;

/// The platform's end of the Legate link: it authenticates agents and runs jobs on them.
#[derive(Parser)]
#[command(
    name = "legate-control",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad files or arguments."
)]
struct Cli {
    /// The control plane's directory
    #[arg(long, global = true, env = "LEGATE_CONTROL_DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a directory with settings, keys and a database, and print the public key
    Init,
    /// Print the newest public key, which new agents must trust
    Key,
    /// Manage the accounts, which own agents and connections
    #[command(subcommand)]
    Accounts(accounts::AccountsCommand),
    /// Manage the API's tokens
    #[command(subcommand)]
    Tokens(accounts::TokensCommand),
    /// Manage the agents that may link
    #[command(subcommand)]
    Agents(AgentsCommand),
    /// Rotate the signing key
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Serve the link and the API until SIGTERM or SIGINT
    Serve,
    /// Print the API's OpenAPI document
    Openapi,
}

#[derive(Subcommand)]
enum AgentsCommand {
    /// Make a token that is good for one `legate enroll`
    Invite {
        #[command(flatten)]
        token: TokenArguments,
        /// How long the token lasts, such as 15m or 7d
        #[arg(long, default_value = "1h", value_name = "TIME", value_parser = parse_lifetime)]
        expires_in: Duration,
    },
    /// Make a link token that replicas share, and sign their logins with
    Add(TokenArguments),
    /// Show each agent and its logins
    List(Listing),
    /// Close an agent's links, and refuse it until it has a new token
    Revoke {
        /// The agent's id
        id: String,
        /// Only the login with this number, from `agents list`
        #[arg(long, value_name = "NUMBER")]
        login: Option<i64>,
    },
}

#[derive(Subcommand)]
enum KeysCommand {
    /// Make a further signing key, and print its public half
    Add,
    /// Show each key, oldest first, and the agents that trust no other
    List(Listing),
    /// Destroy a key that no agent needs any more
    Retire {
        /// Its public half
        key: PublicKey,
        /// Even if agents need it; their links close
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
struct TokenArguments {
    /// The agent's id
    id: String,
    /// A new file to write the token to
    #[arg(long, value_name = "OUT")]
    token_file: PathBuf,
    /// The account that owns a new agent [default: default]
    #[arg(long)]
    account: Option<String>,
    /// The agent has a login already, and is to have one more
    #[arg(long)]
    another: bool,
}

#[derive(Args)]
struct Listing {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

impl TokenArguments {
    fn as_new(&self) -> NewToken<'_> {
        NewToken {
            agent: &self.id,
            account: self.account.as_deref(),
            file: &self.token_file,
            another: self.another,
        }
    }
}

fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let in_days_of_24_hours = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let lifetime = text.parse().and_then(in_days_of_24_hours).and_then(Duration::try_from);
    lifetime.map_err(|_| "write a number and a unit, such as 15m, 12h or 7d")
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Control(#[from] legate_control::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

fn main() -> ExitCode {
    let Cli { dir, command } = Cli::parse();
    let Some(dir) = dir.or_else(|| matches!(command, Command::Openapi).then(PathBuf::new)) else {
        Cli::command()
            .error(ErrorKind::MissingRequiredArgument, "give --dir, or set LEGATE_CONTROL_DIR")
            .exit()
    };
    let Err(failure) = run(command, &dir) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {failure}");
    match failure {
        Failure::Control(error) if error.is_bad_input() => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

fn run(command: Command, dir: &Path) -> Result<(), Failure> {
    match command {
        Command::Init => writeln!(io::stdout(), "{}", legate_control::init(dir)?)?,
        Command::Key => writeln!(io::stdout(), "{}", Admin::open(dir)?.newest_key()?)?,
        Command::Agents(command) => manage_agents(command, Admin::open(dir)?)?,
        Command::Keys(command) => manage_keys(command, Admin::open(dir)?)?,
        Command::Accounts(command) => command.run(Admin::open(dir)?)?,
        Command::Tokens(command) => command.run(Admin::open(dir)?)?,
        Command::Serve => serve::run(dir)?,
        Command::Openapi => writeln!(io::stdout(), "{:#}", legate_control::openapi())?,
    }
    Ok(())
}

fn manage_agents(command: AgentsCommand, mut admin: Admin) -> Result<(), Failure> {
    match command {
        AgentsCommand::Invite { token, expires_in } => {
            admin.add_enrolment_token(token.as_new(), expires_in)?;
        }
        AgentsCommand::Add(token) => admin.add_link_token(token.as_new())?,
        AgentsCommand::Revoke { id, login } => admin.revoke(&id, login)?,
        AgentsCommand::List(Listing { json: true }) => {
            writeln!(io::stdout(), "{}", json!({ "agents": admin.agents()? }))?;
        }
        AgentsCommand::List(_) => {
            for agent in admin.agents()? {
                writeln!(
                    io::stdout(),
                    "{}, of the account {}{}",
                    agent.id,
                    agent.account,
                    if agent.revoked { " (revoked)" } else { "" }
                )?;
                for LoginRecord { number, kind, status, created_at, fingerprint, exposed, .. } in agent.logins
                {
                    let note = if exposed && status == "active" {
                        " (exposed: its links are not authenticated)"
                    } else {
                        ""
                    };
                    writeln!(
                        io::stdout(),
                        "  login {number:<4} {kind:<9} {status:<7} {created_at} {fingerprint}{note}"
                    )?;
                }
            }
        }
    }
    Ok(())
}

fn manage_keys(command: KeysCommand, mut admin: Admin) -> Result<(), Failure> {
    match command {
        KeysCommand::Add => writeln!(io::stdout(), "{}", admin.add_key()?)?,
        KeysCommand::Retire { key, force } => admin.retire_key(key, force)?,
        KeysCommand::List(Listing { json: true }) => {
            writeln!(io::stdout(), "{}", json!({ "keys": admin.keys()? }))?;
        }
        KeysCommand::List(_) => {
            for KeyStatus { key, needed_by, .. } in admin.keys()? {
                let agents = if needed_by.is_empty() { "no agent".into() } else { needed_by.join(", ") };
                writeln!(io::stdout(), "{key} needed by {agents}")?;
            }
        }
    }
    Ok(())
}
