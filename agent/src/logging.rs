//! The local log, which goes to standard error or to the systemd journal (LEGATE-SEC-007).

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Plain text
    Text,
    /// One JSON object on each line
    Json,
    /// The systemd journal, with fields. Falls back to text if there is no journal
    Journal,
}

/// Starts the log at the level that `RUST_LOG` names, or at `default`.
pub(crate) fn start(default: LevelFilter, format: Format) {
    let level =
        std::env::var("RUST_LOG").ok().and_then(|setting| requested_level(&setting)).unwrap_or(default);
    // Libraries log headers, payloads and the responses of stores, so no setting turns their logs on.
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
    tracing_subscriber::registry().with(ours).with(level).with(lines).init();
}

/// Returns the most verbose level that a `RUST_LOG` setting gives to any of Legate's crates.
///
/// One level applies to the whole program, so that no setting depends on which crate logs a line. For
/// example, `legate_agent=debug` means the same as `debug`.
fn requested_level(setting: &str) -> Option<LevelFilter> {
    let targets: Targets = Some(setting).filter(|setting| !setting.is_empty())?.parse().ok()?;
    let ours = targets.iter().filter(|(target, _)| target.starts_with("legate")).map(|(_, level)| level);
    ours.chain(targets.default_level()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_does_not_depend_on_the_name_of_a_crate() {
        for setting in
            ["debug", "legate=debug", "legate_agent=debug", "warn,legate_agent=debug", "debug,hyper=trace"]
        {
            assert_eq!(requested_level(setting), Some(LevelFilter::DEBUG), "{setting}");
        }
        assert_eq!(["", "hyper=trace"].map(requested_level), [None, None]);
    }
}
