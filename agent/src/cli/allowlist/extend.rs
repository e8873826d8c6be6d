//! `legate allowlist extend`.

use std::process::ExitCode;
use std::time::SystemTime;

use legate_admin::allowlist_edit::extend;
use legate_admin::new_rule::parse_expiry;
use legate_admin::rule_parts::expires;
use legate_authoring::AllowlistEdit;

use crate::cli::{Directories, REFUSED, edit, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The rule's name
    name: String,
    /// The new expiry: a date (2027-01-31), a timestamp (2027-01-31T18:00:00Z) or a time from now (30d)
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    expires: SystemTime,
    /// Save the rule without asking. Required if there is no terminal
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let mut edit = AllowlistEdit::open(&directories.config())?;
    let old = extend(&mut edit, &arguments.name, arguments.expires)?;
    let (before, after) = (expires(&old).unwrap_or_default(), jiff::Timestamp::try_from(arguments.expires)?);
    output::message(format!("`{}` would last until {after}, instead of {before}", old.name));
    if !prompt::confirm("Extend this rule?", arguments.yes)? {
        output::note("not saved", "the allowlist is unchanged");
        return Ok(REFUSED.into());
    }
    edit::apply(edit, directories).await
}
