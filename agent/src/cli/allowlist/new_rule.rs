//! The steps that `add` and `import` share: naming a new rule, showing it, and asking for confirmation.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use legate_admin::new_rule::{parse_expiry, unused_name, warnings_about};
use legate_allowlist::RuleSpec;
use legate_authoring::{AllowlistEdit, EntryKind, SaveError, rule_text};
use legate_policy::{Inert, Rules};

use crate::cli::{Directories, REFUSED, edit, output, prompt};

/// How many lines of a long rule are shown at each end.
const SHOWN_LINES: usize = 12;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The rule's name [default: the URL's host for `add`, or the file's name for `import`]
    #[arg(long)]
    pub(super) name: Option<String>,
    /// When the rule expires: a date (2027-01-31), a timestamp (2027-01-31T18:00:00Z) or a time from now
    /// (12h)
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    pub(super) expires: Option<SystemTime>,
    /// Save the rule without asking. Required if there is no terminal
    #[arg(long, short)]
    yes: bool,
}

impl Options {
    /// Returns a rule that has only a name and an expiry. Without `--name`, the name is made from `stem`.
    pub(super) fn rule(&self, rules: &Rules, stem: &str) -> anyhow::Result<RuleSpec> {
        let name = unused_name(rules, self.name.as_deref(), stem)?;
        Ok(RuleSpec { name, expires: self.expires, ..RuleSpec::default() })
    }

    /// Shows the rule that was written into `edit`, and any warnings about it. Saves the file if the admin agrees.
    pub(super) async fn confirm_and_save(
        &self,
        edit: AllowlistEdit,
        kind: EntryKind,
        rule: &RuleSpec,
        question: &str,
        directories: &Directories,
    ) -> anyhow::Result<ExitCode> {
        let changed = edit.validate().map_err(SaveError::Invalid)?;
        show(&rule_text(kind, rule));
        warnings_about(&rule.name, &changed)
            .take(SHOWN_LINES)
            .for_each(|warning| output::note("warning", warning));
        if !prompt::confirm(question, self.yes)? {
            output::note("not saved", "the allowlist is unchanged");
            return Ok(REFUSED.into());
        }
        edit::apply(edit, directories).await
    }
}

/// Prints the rule on standard error, like the question, so that standard output holds only a diff.
fn show(text: &str) {
    let write = |line: &str| drop(writeln!(io::stderr(), "{}", Inert(line)));
    let lines: Vec<_> = text.lines().collect();
    let hidden = SHOWN_LINES..lines.len().saturating_sub(SHOWN_LINES);
    for (index, line) in lines.iter().enumerate() {
        if !hidden.contains(&index) {
            write(line);
        } else if index == hidden.start {
            write(&format!("    # and {} more", hidden.len()));
        }
    }
}
