//! `legate confirms`: the writes that wait for a person (LEGATE-SEC-019).

mod sign;

use std::process::ExitCode;

use anyhow::Context;
use legate_daemon::{AdminRequest, send_request};
use legate_executor::WaitingWrite;
use legate_protocol::Challenge;
use serde_json::{Value, json};

use super::{Directories, REFUSED, output, prompt};

const MAX_LISTED_BODY_BYTES: usize = 1024;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the writes that wait for a person.
    ///
    /// The list shows the first 1024 bytes of each body.
    List {
        /// Print the writes as JSON, with their whole bodies
        #[arg(long)]
        json: bool,
    },
    /// Show one write in full, and let it run
    Allow {
        /// The write's code, from `legate confirms list`
        code: String,
        /// Allow the write without asking. Required if there is no terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// Refuse one write
    Deny {
        /// The write's code, from `legate confirms list`
        code: String,
    },
    /// Sign a write's challenge with an approver's SSH key.
    ///
    /// A challenge is a JSON file from the platform that describes a waiting write. The command works on any
    /// machine that has ssh-keygen, and needs no agent. It shows the write, asks you to confirm, and prints
    /// the signature as JSON. Give that JSON to the platform, which delivers it to the agent.
    Sign(sign::Arguments),
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let waiting = async || {
            send_request::<Vec<WaitingWrite>>(&directories.state_dir, &AdminRequest::WaitingWrites).await
        };
        let (code, is_allowed) = match self {
            Self::Sign(arguments) => return sign::run(&arguments),
            Self::List { json } => return Ok(list(&waiting().await?, json)),
            Self::Deny { code } => (code, false),
            Self::Allow { code, yes } => {
                let write = waiting().await?.into_iter().find(|write| write.code == code);
                let write =
                    write.context("no write with that code is waiting; see `legate confirms list`")?;
                show(&write, usize::MAX);
                if !prompt::confirm("Let this write run?", yes)? {
                    return Ok(REFUSED.into());
                }
                (code, true)
            }
        };
        send_request::<Value>(
            &directories.state_dir,
            &AdminRequest::Decide { code, is_allowed, admin: legate_admin::audit::admin_name() },
        )
        .await?;
        output::line(if is_allowed { "allowed" } else { "denied" });
        Ok(ExitCode::SUCCESS)
    }
}

fn list(writes: &[WaitingWrite], as_json: bool) -> ExitCode {
    if as_json {
        output::json(&json!({ "waiting": writes }));
    } else if writes.is_empty() {
        output::line("no write is waiting");
    } else {
        writes.iter().for_each(|write| show(write, MAX_LISTED_BODY_BYTES));
    }
    ExitCode::SUCCESS
}

fn show(write: &WaitingWrite, body_bytes: usize) {
    output::line(format!("{}  waits until {:.0}", write.code, write.until));
    describe(&write.request, &write.origin, body_bytes).into_iter().for_each(output::line);
    write.additions.iter().for_each(|addition| output::line(format!("  adds        {addition}")));
    output::line("");
}

/// Describes a write. The body comes first, so that a long body cannot push the other fields off the screen.
/// Each line of the body is marked, so that it cannot be mistaken for another field.
fn describe(request: &Challenge, origin: &str, body_bytes: usize) -> Vec<String> {
    let Challenge { id, consumer, connection, device, action, class, method, url, headers, .. } = request;
    let body = request.body().unwrap_or_default();
    let shown = &body[..body.len().min(body_bytes)];
    let text = str::from_utf8(shown).map_or_else(|_| shown.escape_ascii().to_string(), str::to_owned);
    let mut lines: Vec<_> =
        text.split_terminator('\n').map(|line| format!("  body        | {line}")).collect();
    lines.extend(
        (shown.len() < body.len())
            .then(|| format!("  body        and {} more bytes", body.len() - shown.len())),
    );
    lines.extend(headers.iter().map(|(name, value)| format!("  header      {name}: {value:?}")));
    lines.push(format!("  job         {id:?}, for the consumer {consumer:?}", id = id.as_str()));
    lines.push(format!(
        "  connection  {connection}{}",
        device.as_ref().map(|name| format!(", device {name}")).unwrap_or_default()
    ));
    lines.extend(action.as_ref().map(|name| format!("  action      {name}")));
    lines.push(format!("  class       {class}, with a body of {} bytes", body.len()));
    lines.push(format!("  request     {method} {}{url}", if url.starts_with('/') { origin } else { "" }));
    lines
}
