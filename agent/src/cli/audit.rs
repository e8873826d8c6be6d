//! `legate audit`.

use std::process::ExitCode;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use legate_admin::audit::{self, outcomes, parse_head};
use serde_json::{Value, json};

use super::{Directories, REFUSED, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the last lines of the audit log.
    ///
    /// If you give several filters, a line must match all of them.
    Tail(Tail),
    /// Check that no audit line was edited, removed or reordered.
    ///
    /// The command prints the head, which is the hash of the last line. Save the head on another system, and
    /// give it as --head when you next verify the log.
    ///
    /// Exit status: 0, or 1 if the log was altered.
    Verify {
        /// A head that you saved earlier on another system. Only a saved head proves that the log was not
        /// rewritten
        #[arg(long, value_name = "HASH", value_parser = parse_head)]
        head: Option<String>,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Tail {
    /// The number of lines to show, from 1 to 100000
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    lines: u32,
    /// Show only lines about the job with this id
    #[arg(long)]
    id: Option<String>,
    /// Show only lines about this connection
    #[arg(long)]
    connection: Option<String>,
    /// Show only lines about this consumer
    #[arg(long)]
    consumer: Option<String>,
    /// Show only lines with this outcome: `ok`, or an error code such as `network_blocked`
    #[arg(long, hide_possible_values = true, value_parser = PossibleValuesParser::new(outcomes()))]
    outcome: Option<String>,
    /// Show only lines of this event, such as `job`, `intent`, `policy` or `pin`
    #[arg(long)]
    event: Option<String>,
    /// Print each line as JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(super) fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let status = match self {
            Self::Tail(tail) => tail.run(directories),
            Self::Verify { head, json } => verify(head.as_deref(), json, directories),
        };
        let folder = directories.state_dir.display();
        status.with_context(|| format!("the audit log in {folder} cannot be read; check --state-dir, and run this as the agent's user"))
    }
}

impl Tail {
    fn run(&self, directories: &Directories) -> std::io::Result<ExitCode> {
        let filters = [
            ("id", self.id.as_deref()),
            ("connection", self.connection.as_deref()),
            ("consumer", self.consumer.as_deref()),
            ("outcome", self.outcome.as_deref()),
            ("event", self.event.as_deref()),
        ];
        let last = audit::tail(&filters, self.lines as usize, directories)?;
        last.iter()
            .for_each(|line| if self.json { output::json(line) } else { output::line(describe(line)) });
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(line: &Value) -> String {
    let is_fact = |(key, value): &(&String, &Value)| {
        !value.is_null()
            && !["v", "prev", "prev_evidence", "agent", "instance", "time", "event"].contains(&key.as_str())
    };
    let facts: String = line
        .as_object()
        .into_iter()
        .flatten()
        .filter(is_fact)
        .map(|(key, value)| format!(" {key}={value}"))
        .collect();
    format!(
        "{:.19}Z {}{facts}",
        line["time"].as_str().unwrap_or_default(),
        line["event"].as_str().unwrap_or_default()
    )
}

fn verify(held: Option<&str>, as_json: bool, directories: &Directories) -> std::io::Result<ExitCode> {
    let found = legate_state::verify_audit(&directories.state_dir, held)?;
    let lacks_head = held.is_some() && found.head_found_at.is_none();
    let is_whole = found.is_intact(held);
    if as_json {
        let mut report = json!(found);
        report["ok"] = is_whole.into();
        output::json(&report);
    } else {
        found.torn.iter().for_each(|place| {
            output::note(
                "warning",
                format!("{place}: not a whole line, which can happen after a crash; the chain skips it"),
            )
        });
        found.breaks.iter().for_each(|place| {
            output::note(
                "error",
                format!("{place}: this line, or one just before it, was edited, added, removed or moved"),
            )
        });
        if lacks_head {
            output::note(
                "error",
                "no line has that head: the audit log was cut short or rewritten, or that line was for a read and was deleted by rotation",
            );
        }
        found
            .head_found_at
            .iter()
            .filter(|_| is_whole)
            .for_each(|place| output::line(format!("proved up to {place}")));
        output::line(format!("lines: {}, head: {}", found.lines, found.head.unwrap_or_default()));
        found.evidence_head.iter().for_each(|head| output::line(format!("evidence head: {head}")));
    }
    Ok(if is_whole { ExitCode::SUCCESS } else { REFUSED.into() })
}
