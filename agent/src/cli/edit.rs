//! The last step of every command that changes a policy file.

use std::process::ExitCode;

use legate_admin::allowlist_edit;
use legate_admin::decisions::SaveOutcome;
use legate_admin::reload::Reloaded;
use legate_authoring::{AllowlistEdit, ConnectionEdit};

use super::{Directories, REFUSED, output};

/// Validates and saves the allowlist. If the file is read-only, this prints the change as a diff to commit.
pub(super) async fn apply(edit: AllowlistEdit, directories: &Directories) -> anyhow::Result<ExitCode> {
    let file = edit.file().display();
    let SaveOutcome::Saved(reloaded) = allowlist_edit::save(&edit, directories).await? else {
        output::note(
            "not saved",
            format!("{file} is read-only here; commit this change to the file's source"),
        );
        output::body(edit.diff().as_bytes());
        return Ok(REFUSED.into());
    };
    output::line(format!("saved {file}"));
    warn_unless_in_force(&reloaded);
    Ok(ExitCode::SUCCESS)
}

/// Reports the save of a connection's file. If the file is read-only, this prints the text to commit.
pub(super) fn report(outcome: &SaveOutcome, edit: &ConnectionEdit, text: &str) -> ExitCode {
    let file = edit.file().display();
    let SaveOutcome::Saved(reloaded) = outcome else {
        output::note("not saved", format!("{file} is read-only here; commit this text to the file's source"));
        output::body(text.as_bytes());
        return REFUSED.into();
    };
    output::message(format!("saved {file}"));
    warn_unless_in_force(reloaded);
    ExitCode::SUCCESS
}

pub(super) fn warn_unless_in_force(reloaded: &Reloaded) {
    reloaded.warning().iter().for_each(|warning| output::note("warning", warning));
}
