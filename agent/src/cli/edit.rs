//! The last step of every command that changes `allowlist.toml`.

use std::process::ExitCode;

use legate_policy::{AllowlistEdit, SaveError};

use super::{REFUSED, output};

/// Validates and saves the change or, where the file is read-only, prints it as a diff to commit.
pub(super) fn apply(edit: AllowlistEdit) -> anyhow::Result<ExitCode> {
    let file = edit.file().display();
    match edit.save() {
        Ok(()) => {
            output::line(format!("saved {file}"));
            Ok(ExitCode::SUCCESS)
        }
        Err(SaveError::ReadOnly) => {
            output::note(
                "not saved",
                format!("{file} is read-only here; commit this change where it is kept"),
            );
            output::body(edit.diff().as_bytes());
            Ok(REFUSED.into())
        }
        Err(error @ SaveError::Invalid(_)) => Err(error.into()),
        Err(error) => Err(anyhow::anyhow!("{file}: {error}")),
    }
}
