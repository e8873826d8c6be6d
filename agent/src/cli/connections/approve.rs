//! `legate connections approve`. It shows a review, asks for approval, and then writes the file (LEGATE-SEC-018).

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use legate_admin::decisions;
use legate_authoring::{Answers, ConnectionEdit, Draft, Review};
use legate_policy::Connection;

use super::answers::{AnswerArguments, check};
use super::{Catalog, show};
use crate::cli::edit::report;
use crate::cli::{Directories, REFUSED, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Approve {
    /// The connection's name
    name: String,
    /// The digest (the hash of the proposal) that `show` printed. If the proposal has changed since then, the
    /// command refuses to approve it. Required if there is no terminal
    #[arg(long)]
    digest: Option<String>,
    /// Agree to one item of the review, by the name that `show` printed. May be repeated
    #[arg(long, value_name = "ITEM")]
    confirm: Vec<String>,
    /// Use the proposal's value for a field that you have edited in the connection's file. Without this flag,
    /// your edit stays. `show` prints the field names. May be repeated
    #[arg(long, value_name = "FIELD")]
    take: Vec<String>,
    #[command(flatten)]
    answers: AnswerArguments,
}

pub(super) async fn approve(arguments: Approve, directories: &Directories) -> anyhow::Result<ExitCode> {
    let (catalog, name) = (Catalog::open(directories)?, &arguments.name);
    // The proposal is read only once. This copy is shown and written, even if the platform sends another
    // proposal in the meantime.
    let pending = catalog.waiting(name)?;
    let digest = pending.proposal.digest();
    match arguments.digest.as_deref().map(|given| given.trim().trim_start_matches("sha256:")) {
        Some(given) if digest.strip_prefix("sha256:") != Some(given) => {
            output::note(
                "error",
                format!(
                    "--digest is not the whole digest of the pending proposal, so the proposal may have changed; review it with `legate connections show {name}`"
                ),
            );
            return Ok(REFUSED.into());
        }
        None if !std::io::stdin().is_terminal() => {
            bail!("give the --digest that `legate connections show {name}` prints")
        }
        _ => {}
    }
    let edit = ConnectionEdit::open(&directories.config(), name)?;
    let answers = Answers { take: arguments.take, ..arguments.answers.parse()? };
    let draft = edit.draft_proposal(&pending.proposal, pending.imported, &answers)?;
    check(&edit, &draft, &catalog)?;
    let review = catalog.review_of(&draft);
    show::proposal_lines(pending, &review, &draft, edit.exists()).into_iter().for_each(output::message);
    if !confirm_each(&review, &arguments.confirm)?
        || !prompt::confirm("Approve this connection?", !std::io::stdin().is_terminal())?
    {
        return Ok(REFUSED.into());
    }
    write(&edit, &draft, Some(&digest), directories).await
}

/// Asks about each item that `--confirm` has not named. By design, no flag confirms all items at once.
fn confirm_each(review: &Review, given: &[String]) -> anyhow::Result<bool> {
    let open: Vec<_> =
        review.confirmations.iter().filter(|confirmation| !given.contains(&confirmation.id)).collect();
    ensure!(
        open.is_empty() || std::io::stdin().is_terminal(),
        "each secret, extra header, unusual read, unattended write and widening needs its own confirmation; if you agree, add{}",
        show::confirm_flags(open.iter().copied())
    );
    for confirmation in open {
        output::message("");
        output::message(&confirmation.statement);
        if !prompt::confirm("Agree?", false)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) async fn write(
    edit: &ConnectionEdit,
    draft: &Draft,
    digest: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let status = report(&decisions::grant(edit, draft, digest, directories).await?, edit, &draft.text);
    if status == ExitCode::SUCCESS {
        let Connection { name, test, .. } = &*draft.connection;
        let hint =
            test.as_ref().map(|_| format!("; test the connection with `legate connections test {name}`"));
        output::message(format!(
            "the allowlist must also admit the connection's requests{}",
            hint.unwrap_or_default()
        ));
    }
    Ok(status)
}
