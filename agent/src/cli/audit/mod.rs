//! `legate audit`.

mod summary;
mod verify;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use legate_admin::audit::{self, CLASSES, Filter, outcomes, parse_head, parse_time};
use serde_json::Value;

use super::{Directories, output};

const MAX_LINES: u32 = 100_000;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the last lines of the audit log.
    ///
    /// If you give several filters, a line must match all of them. Filters ignore upper and lower case.
    Tail(Tail),
    /// Add up calls and bytes, by connection and consumer.
    ///
    /// When the agent deletes the audit lines of old read requests, it keeps hourly totals of those requests.
    /// The sums include these totals.
    ///
    /// Example: `legate audit summary --since 30d`
    Summary {
        #[command(flatten)]
        lines: Lines,
        /// Print {"rows", "total", "calls_left_out", "gaps"} as JSON
        #[arg(long)]
        json: bool,
    },
    /// Check that no audit line was edited, removed or reordered.
    ///
    /// The command prints the head, which is the hash of the last line. Save the head on another system, and
    /// give it as --head when you next verify the log.
    ///
    /// If the next check may be weeks away, save the evidence head instead, which the command also prints. It
    /// is the hash of the last evidence line, such as a line about a write or an approval. The agent keeps
    /// those lines for longer than lines about reads.
    ///
    /// Exit status: 0, or 1 if the log was altered.
    Verify {
        /// A head that you saved earlier on another system. Without a saved head, someone who can write to
        /// the log could alter it and recompute its hashes, and the check would still pass
        #[arg(long, value_name = "HASH", value_parser = parse_head)]
        head: Option<String>,
        #[command(flatten)]
        source: Files,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Files {
    /// Read audit lines from this file, such as an export from a SIEM, instead of from the state directory.
    /// The file may hold the lines of several replicas, in any order. Use - for standard input. May be
    /// repeated
    #[arg(long = "file", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Lines {
    /// Use only lines from this time on. Give a date in UTC, a time such as 2027-01-31T18:00:00Z, or an age such as 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Use only lines from before this time. A date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    source: Files,
}

#[derive(clap::Args)]
pub(super) struct Tail {
    /// The number of lines to show, from 1 to 100000 [default: 20, or 100000 with --since]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LINES)))]
    lines: Option<u32>,
    #[command(flatten)]
    selected: Lines,
    /// Show only lines about jobs of this class. `write` stands for both classes of write
    #[arg(long, value_parser = CLASSES)]
    class: Option<String>,
    /// Show only lines in which some value contains this text
    #[arg(long)]
    text: Option<String>,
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
    #[arg(long, hide_possible_values = true, value_parser = audit::EVENTS)]
    event: Option<String>,
    /// Print each line as JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(super) fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let (status, files) = match &self {
            Self::Tail(tail) => (tail.run(&tail.filter()?, directories), &tail.selected.source.files),
            Self::Summary { lines, json } => {
                let summary =
                    audit::summary(&lines.source.files, audit::span(lines.since, lines.until)?, directories);
                (summary.map(|summary| summary::print(&summary, *json)), &lines.source.files)
            }
            Self::Verify { head, source: Files { files }, json } if files.is_empty() => {
                (verify::state_directory(head.as_deref(), *json, directories), files)
            }
            Self::Verify { head, source: Files { files }, json } => {
                (verify::files(files, head.as_deref(), *json), files)
            }
        };
        let folder = directories.state_dir.display();
        match files.is_empty() {
            true => status.with_context(|| format!("the audit log in {folder} cannot be read; check --state-dir, and run this as the agent's user")),
            false => Ok(status?),
        }
    }
}

impl Tail {
    fn filter(&self) -> anyhow::Result<Filter> {
        let Self { text, id, connection, consumer, outcome, event, class, selected, .. } = self;
        let wanted = [
            ("text", text),
            ("id", id),
            ("connection", connection),
            ("consumer", consumer),
            ("outcome", outcome),
            ("event", event),
            ("class", class),
        ];
        Filter::new(
            audit::span(selected.since, selected.until)?,
            wanted.map(|(key, value)| (key, value.as_deref())),
        )
    }

    fn run(&self, filter: &Filter, directories: &Directories) -> io::Result<ExitCode> {
        let files = &self.selected.source.files;
        let count = self.lines.unwrap_or(if self.selected.since.is_some() { MAX_LINES } else { 20 }) as usize;
        let (mut last, damaged) = audit::tail(files, filter, count + 1, directories)?;
        if damaged > 0 {
            output::note(
                "warning",
                format!("damaged lines that are not shown: {damaged}; see `legate audit verify`"),
            );
        }
        if last.len() > count {
            last.remove(0);
            if self.lines.is_none() && self.selected.since.is_some() {
                output::note(
                    "warning",
                    "only the last 100000 lines are shown; use --until to see earlier ones",
                );
            }
        }
        let hidden: &[&str] = if files.is_empty() { &["agent", "instance"] } else { &[] };
        last.iter().for_each(|line| {
            if self.json { output::json(line) } else { output::line(describe(line, hidden)) }
        });
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(line: &Value, hidden: &[&str]) -> String {
    let is_fact = |(key, value): &(&String, &Value)| {
        !value.is_null()
            && !["v", "prev", "prev_evidence", "time", "event"]
                .iter()
                .chain(hidden)
                .any(|hidden| hidden == key)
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
