//! The arguments and the error type that several commands share.

use std::io::{self};
use std::time::Duration;

use clap::Args;

#[derive(Args)]
pub(super) struct Listing {
    /// Print the list as JSON
    #[arg(long)]
    pub(super) json: bool,
}

pub(super) fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let in_days_of_24_hours = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let lifetime = text.parse().and_then(in_days_of_24_hours).and_then(Duration::try_from);
    lifetime.map_err(|_| "write a number and a unit, such as 15m, 12h or 7d")
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Control(#[from] legate_control::Error),
    #[error("{}", .0.to_string().replace(char::is_control, " "))]
    Document(#[from] legate_openapi::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}
