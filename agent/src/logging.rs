//! The local log, on standard error (LEGATE-SEC-007).

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One object a line
    Json,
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
    let lines = match format {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(ours)
        .with(asked.unwrap_or_else(|| Targets::new().with_default(default)))
        .with(lines)
        .init();
}
