//! The last step of every command that changes `allowlist.toml`.

use std::process::ExitCode;

use legate_admin::reload;
use legate_authoring::{AllowlistEdit, SaveError};

use super::{Directories, REFUSED, output};

/// Validates and saves the change. If the file is read-only, this prints the change as a diff to commit.
pub(super) async fn apply(edit: AllowlistEdit, directories: &Directories) -> anyhow::Result<ExitCode> {
    let file = edit.file().display();
    match edit.save() {
        Ok(()) => {
            output::line(format!("saved {file}"));
            reload::allowlist_saved(directories).await?;
            Ok(ExitCode::SUCCESS)
        }
        Err(SaveError::ReadOnly) => {
            output::note(
                "not saved",
                format!("{file} is read-only here; commit this change to the file's source"),
            );
            output::body(edit.diff().as_bytes());
            Ok(REFUSED.into())
        }
        Err(error @ SaveError::Invalid(_)) => Err(error.into()),
        Err(error) => Err(anyhow::anyhow!("{file}: {error}")),
    }
}
