//! `legate connections reject` and `revoke`.

use std::process::ExitCode;

use legate_admin::decisions;

use crate::cli::edit::report;
use crate::cli::{Directories, REFUSED, output};

pub(super) async fn reject(
    name: &str,
    digest: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    decisions::reject(name, digest, directories).await?;
    output::line(format!(
        "rejected; the platform can still propose something else for `{name}`, unless you revoke the name"
    ));
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn revoke(name: &str, directories: &Directories) -> anyhow::Result<ExitCode> {
    if let Some((edit, tombstone)) = decisions::draft_revocation(name, directories)?
        && report(&decisions::revoke(&edit, &tombstone, directories).await?, &edit, &tombstone)
            != ExitCode::SUCCESS
    {
        output::note(
            "warning",
            "the connection stays in use until you commit this; `legate pause` stops writes in the meantime",
        );
        return Ok(REFUSED.into());
    }
    output::line(format!("`{name}` is revoked; its secrets are still in their store"));
    Ok(ExitCode::SUCCESS)
}
