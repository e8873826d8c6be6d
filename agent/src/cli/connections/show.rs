//! `legate connections list`, `show` and `diff`.

use std::process::ExitCode;

use legate_authoring::{Answers, Change, Confirmation, ConnectionEdit, Draft, Review};
use legate_daemon::{PendingProposal, connection_statuses};
use serde_json::json;

use super::Catalog;
use crate::cli::{Directories, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The connection's name
    name: String,
    /// Preview the effect of `approve --take FIELD`. If you have edited this field in the connection's file,
    /// that flag replaces your value with the proposed value. May be repeated
    #[arg(long, value_name = "FIELD")]
    take: Vec<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn list(catalog: &Catalog, as_json: bool) -> ExitCode {
    let statuses = connection_statuses(&catalog.policy, &catalog.proposals);
    catalog.broken.iter().for_each(|problem| output::note("not in force", problem));
    let rows = statuses.iter().map(|(name, status)| {
        let approvals = status.connection().map_or(0, |connection| connection.standing().len());
        (name, status.label(), status.waiting, approvals)
    });
    if as_json {
        let row = |(name, status, waiting, approvals): (_, _, Option<&PendingProposal>, _)| json!({ "name": name, "status": status, "pending": waiting.map(|pending| pending.proposal.digest()), "standing_approvals": approvals });
        output::json(&json!({ "connections": rows.map(row).collect::<Vec<_>>() }));
    } else if statuses.is_empty() {
        output::line("there is no connection yet; see `legate connections add`");
    } else {
        let width = statuses.keys().map(|name| name.len()).max().unwrap_or(0);
        for (name, status, waiting, approvals) in rows {
            let review = waiting.map(|pending| format!("  {} waits for review", source_of(pending)));
            let approvals_note = (approvals > 0).then(|| format!("  standing approvals: {approvals}"));
            let remarks: String = approvals_note.into_iter().chain(review).collect();
            output::line(format!("{name:<width$}  {status:<8}{remarks}").trim_end());
        }
    }
    ExitCode::SUCCESS
}

fn source_of(pending: &PendingProposal) -> &'static str {
    if pending.imported { "an import" } else { "a proposal from the platform" }
}

fn draft(
    pending: &PendingProposal,
    arguments: &Arguments,
    directories: &Directories,
) -> anyhow::Result<Draft> {
    let edit = ConnectionEdit::open(&directories.config(), pending.proposal.name())?;
    let answers = Answers { take: arguments.take.clone(), ..Answers::default() };
    Ok(edit.draft_proposal(&pending.proposal, pending.imported, &answers)?)
}

#[derive(clap::Args)]
pub(in crate::cli) struct Show {
    #[command(flatten)]
    arguments: Arguments,
    /// Also list each action in full. By default, a long list of actions is shown in groups
    #[arg(long, conflicts_with = "json")]
    actions: bool,
}

pub(super) fn show(
    Show { arguments, actions }: &Show,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let (catalog, name) = (Catalog::open(directories)?, &arguments.name);
    let status = catalog.status_of(name)?;
    let granted = status.connection().map(|connection| Review::of(connection, &catalog.policy));
    let proposed = status
        .waiting
        .map(|pending| draft(pending, arguments, directories).map(|draft| (pending, draft)))
        .transpose()?;
    let proposed = proposed.map(|(pending, draft)| (pending, catalog.review_of(&draft), draft));
    if arguments.json {
        let proposal = proposed.map(|(pending, review, draft)| {
            let (digest, [secrets, values]) = (pending.proposal.digest(), draft.blanks);
            json!({
                "digest": digest, "imported": pending.imported, "since": pending.since, "terms": pending.proposal.terms(),
                "registry": pending.proposal.notes(), "review": review, "changes": draft.changes, "kept": draft.kept,
                "blank_secrets": secrets, "blank_values": values,
            })
        });
        output::json(
            &json!({ "name": name, "status": status.label(), "review": granted, "proposal": proposal }),
        );
        return Ok(ExitCode::SUCCESS);
    }
    let newest = proposed.as_ref().map(|(_, review, _)| review).or(granted.as_ref());
    newest.iter().filter(|_| *actions).flat_map(|review| &review.grouped_actions).for_each(output::line);
    let Some((pending, review, draft)) = proposed else {
        output::line(format!("{name}: {}", status.label()));
        granted.iter().flat_map(lines).for_each(output::line);
        return Ok(ExitCode::SUCCESS);
    };
    proposal_lines(pending, &review, &draft, granted.is_some()).into_iter().for_each(output::line);
    let [secrets, values] = &draft.blanks;
    let takes = arguments.take.iter().map(|field| format!(" --take {field}"));
    let flags = blank_flags(secrets, values) + &takes.collect::<String>();
    output::line("");
    output::line(format!(
        "To approve: legate connections approve {name} --digest {}{flags}",
        pending.proposal.digest()
    ));
    if !review.confirmations.is_empty() {
        review.confirmations.iter().for_each(|item| {
            output::line(format!("You will be asked to confirm {}: {}", item.id, item.statement))
        });
        output::line(format!("If there is no terminal, add:{}", confirm_flags(&review.confirmations)));
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn blank_flags(secrets: &[String], values: &[String]) -> String {
    let flags = secrets.iter().map(|field| format!(" --secret {field}=STORE:PATH"));
    flags.chain(values.iter().map(|field| format!(" --value {field}=TEXT"))).collect()
}

pub(super) fn confirm_flags<'a>(confirmations: impl IntoIterator<Item = &'a Confirmation>) -> String {
    confirmations.into_iter().map(|confirmation| format!(" --confirm {}", confirmation.id)).collect()
}

pub(super) fn proposal_lines(
    pending: &PendingProposal,
    review: &Review,
    draft: &Draft,
    is_a_change: bool,
) -> Vec<String> {
    let mut all =
        vec![format!("{}: {}, since {:.0}", pending.proposal.name(), source_of(pending), pending.since)];
    all.extend(draft.connection.provider.as_ref().map(|name| {
        format!(
            "The proposal names its provider as {name:?}. That name is not verified, so check the addresses."
        )
    }));
    all.extend(section("Registry", pending.proposal.notes()));
    if is_a_change {
        all.extend(change_lines(
            "Changes to the approved connection, which stays in use until you approve them",
            draft,
        ));
    }
    all.extend(lines(review));
    all
}

pub(super) fn change_lines(title: &str, draft: &Draft) -> Vec<String> {
    let kept = Vec::from_iter(draft.kept.iter().map(Change::as_kept));
    [
        section(title, &Change::summarise(&draft.changes)),
        section("Your edits stay, unless you give --take FIELD", &kept),
    ]
    .concat()
}

/// Warnings come last, so that long text from the platform cannot push them off the screen.
pub(super) fn lines(review: &Review) -> Vec<String> {
    let Review { sends, reads, writes, warnings, grouped_actions, .. } = review;
    let hint = format!(
        "To list each of the {} grouped actions, add --actions to `legate connections show`.",
        grouped_actions.len()
    );
    let hint = Vec::from_iter((!grouped_actions.is_empty()).then_some(hint));
    [("Can read", reads), ("Can write", writes), ("Actions", &hint), ("Sends", sends), ("WARNINGS", warnings)]
        .into_iter()
        .flat_map(|(title, items)| section(title, items))
        .collect()
}

pub(super) fn section(title: &str, items: &[String]) -> Vec<String> {
    let heading = (!items.is_empty()).then(|| [String::new(), title.into()]);
    heading.into_iter().flatten().chain(items.iter().map(|item| format!("  - {item}"))).collect()
}

pub(super) fn diff(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let catalog = Catalog::open(directories)?;
    let pending = catalog.waiting(&arguments.name)?;
    let (digest, Draft { changes, kept, .. }) =
        (pending.proposal.digest(), draft(pending, arguments, directories)?);
    if arguments.json {
        output::json(&json!({ "digest": digest, "changes": changes, "kept": kept }));
    } else {
        changes.iter().for_each(output::line);
        kept.iter().for_each(|kept| output::line(format!("kept    {}", kept.as_kept())));
        output::line(format!("digest: {digest}"));
    }
    Ok(ExitCode::SUCCESS)
}
