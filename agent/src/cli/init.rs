//! `legate init`.

use std::process::ExitCode;

use super::{Directories, output};

pub(super) fn run(directories: &Directories) -> anyhow::Result<ExitCode> {
    legate_admin::init::run(directories, |file, is_new| {
        output::line(format!("{} {}", if is_new { "wrote" } else { "kept " }, file.display()));
    })?;
    output::line("next: legate enroll --url URL --token-file FILE");
    Ok(ExitCode::SUCCESS)
}
