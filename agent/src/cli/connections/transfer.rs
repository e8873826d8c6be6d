//! `legate connections export` and `import`.

use std::path::Path;
use std::process::ExitCode;

use legate_admin::transfer::{self, Imported};

use crate::cli::{Directories, REFUSED, output};

pub(super) fn export(names: &[String], directories: &Directories) -> anyhow::Result<ExitCode> {
    let exported = transfer::export(names, directories, output::note)?;
    output::body(format!("{exported:#}\n").as_bytes());
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn import(file: &Path, directories: &Directories) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let report = |name: &str, outcome| match outcome {
        Imported::AlreadyApproved => output::line(format!("{name}: the same as the approved connection")),
        Imported::Pending => {
            output::line(format!("{name}: waits for review: legate connections show {name}"))
        }
        Imported::Refused(reason) => {
            output::note("left out", format!("{name:.64}: {reason:.500}"));
            status = REFUSED.into();
        }
    };
    transfer::import(file, directories, report).await?;
    Ok(status)
}
