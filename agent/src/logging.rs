//! The local log, on standard error or in the journal (LEGATE-SEC-007).

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One object a line
    Json,
    /// To the systemd journal, with fields; as text where there is none
    Journal,
}

/// Starts the log at the level that `RUST_LOG` names, or at `default`.
pub(crate) fn start(default: LevelFilter, format: Format) {
    let asked = std::env::var("RUST_LOG")
        .ok()
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse::<Targets>().ok());
    // Libraries log headers, payloads and stores' answers, so no setting lets them speak.
    let ours = filter_fn(|event| event.target().starts_with("legate"));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let journal = (format == Format::Journal).then(tracing_journald::layer).and_then(Result::ok);
    let lines = match (format, journal) {
        (_, Some(journal)) => {
            let priorities = PriorityMappings {
                info: Priority::Informational,
                debug: Priority::Debug,
                ..PriorityMappings::new()
            };
            journal.with_field_prefix(Some("LEGATE".into())).with_priority_mappings(priorities).boxed()
        }
        (Format::Json, None) => lines.json().flatten_event(true).boxed(),
        (Format::Text | Format::Journal, None) => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry()
        .with(ours)
        .with(asked.unwrap_or_else(|| Targets::new().with_default(default)))
        .with(lines)
        .init();
}
