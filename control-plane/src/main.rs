//! The `legate-control` command.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use legate_control::Server;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

/// The platform's end of the Legate link: it authenticates agents and runs jobs on them.
#[derive(Parser)]
#[command(name = "legate-control", version)]
enum Command {
    /// Make a directory with settings, a signing key and an API token, and print the public key
    Init(Directory),
    /// Print the public key that agents must trust
    Key(Directory),
    /// Manage the agents that may link
    #[command(subcommand)]
    Agents(AgentsCommand),
    /// Serve the link and the API until SIGTERM or SIGINT
    Serve(Directory),
}

#[derive(Subcommand)]
enum AgentsCommand {
    /// Make a link token for a new agent; a running server accepts it at once
    Add {
        /// The `id` of the agent's agent.toml
        id: String,
        /// A new file to write the token to
        #[arg(long, value_name = "OUT")]
        token_file: PathBuf,
        #[command(flatten)]
        directory: Directory,
    },
}

#[derive(Args)]
struct Directory {
    /// The control plane's directory
    #[arg(long, env = "LEGATE_CONTROL_DIR")]
    dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Control(#[from] legate_control::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

fn main() -> ExitCode {
    let Err(failure) = run(Command::parse()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {failure}");
    match failure {
        Failure::Control(error) if error.is_bad_input() => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Init(Directory { dir }) => writeln!(io::stdout(), "{}", legate_control::init(&dir)?)?,
        Command::Key(Directory { dir }) => writeln!(io::stdout(), "{}", legate_control::public_key(&dir)?)?,
        Command::Agents(AgentsCommand::Add { id, token_file, directory }) => {
            legate_control::add_agent(&directory.dir, &id, &token_file)?;
        }
        Command::Serve(Directory { dir }) => {
            start_logging();
            tokio::runtime::Runtime::new()?.block_on(serve(&dir))?;
        }
    }
    Ok(())
}

async fn serve(dir: &Path) -> Result<(), Failure> {
    // Before the line on stdout, because whoever reads it may signal at once.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = Server::bind(dir).await?;
    writeln!(io::stdout(), "listening on {}", server.url())?;
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.serve(signalled).await;
    Ok(())
}

fn start_logging() {
    let setting = std::env::var("RUST_LOG").ok().filter(|setting| !setting.is_empty());
    let parsed = setting.map(|setting| setting.parse::<Targets>());
    let is_unreadable = matches!(parsed, Some(Err(_)));
    let wanted = parsed.and_then(Result::ok).unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    // Below warn, dependencies log headers and payloads, tokens included.
    let cap = filter_fn(|event| event.target().starts_with("legate_") || *event.level() <= Level::WARN);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false);
    tracing_subscriber::registry().with(wanted).with(cap).with(lines).init();
    if is_unreadable {
        tracing::warn!("RUST_LOG was ignored; write it like `debug` or `legate_control=debug`");
    }
}
