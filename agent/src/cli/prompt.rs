//! Asking the admin before a change.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::ensure;

/// Asks whether to go ahead, unless `yes` (the command's `--yes`) is set. Without a terminal, `yes` is
/// required.
pub(super) fn confirm(question: &str, yes: bool) -> anyhow::Result<bool> {
    if yes {
        return Ok(true);
    }
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask on; check the output above, then run this again with --yes"
    );
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().lock().take(256).read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
