//! `legate connections approve` and `add`. Each shows a review, asks for approval, and then writes the file
//! (LEGATE-SEC-018).

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use legate_admin::decisions;
use legate_authoring::{Answers, ConnectionEdit, Draft, KnownProvider, Review};
use legate_policy::Connection;

use super::{Catalog, openapi, show};
use crate::cli::{Directories, REFUSED, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Approve {
    /// The connection's name
    name: String,
    /// The digest that `show` printed. A proposal with any other digest is refused. Required if there is no
    /// terminal
    #[arg(long)]
    digest: Option<String>,
    /// Agree to one item of the review, by the name that `show` printed. May be repeated
    #[arg(long, value_name = "ITEM")]
    confirm: Vec<String>,
    /// Use the proposal's value for this field instead of your own edit. `show` prints the field names. May
    /// be repeated
    #[arg(long, value_name = "FIELD")]
    take: Vec<String>,
    #[command(flatten)]
    answers: AnswerArguments,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Add {
    /// The provider's name, or with --openapi the connection's name. Leave it out to list the known providers
    #[arg(value_name = "NAME")]
    provider: Option<String>,
    /// List the providers as JSON
    #[arg(long, conflicts_with = "provider")]
    json: bool,
    /// The name of the new connection [default: the provider's name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    answers: AnswerArguments,
    #[command(flatten)]
    openapi: openapi::Arguments,
    /// Add the connection without asking. Required if there is no terminal
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
struct AnswerArguments {
    /// The secret reference for a field, such as token=vault:kv/grafana#token. Never give the secret itself.
    /// May be repeated
    #[arg(long, value_name = "FIELD=REFERENCE")]
    secret: Vec<String>,
    /// The value of a field that is not secret, such as a user name. May be repeated
    #[arg(long, value_name = "FIELD=TEXT")]
    value: Vec<String>,
    /// An origin for the connection, which replaces the proposed or default origins. May be repeated
    #[arg(long, value_name = "URL", conflicts_with = "device")]
    origin: Vec<String>,
    /// A device name or a pattern such as 'idrac-*', which replaces the proposed or default targets. May be
    /// repeated
    #[arg(long, value_name = "NAME")]
    device: Vec<String>,
}

impl AnswerArguments {
    /// The pairs are split here and not by clap, because clap's error would print text that may be a secret.
    fn parse(self) -> anyhow::Result<Answers> {
        let pairs = |given: Vec<String>, shape: &str| {
            let split =
                |text: &String| text.split_once('=').map(|(field, rest)| (field.trim().into(), rest.into()));
            given.iter().map(split).collect::<Option<_>>().with_context(|| format!("write it as {shape}"))
        };
        let (secrets, values) =
            (pairs(self.secret, "--secret FIELD=STORE:PATH")?, pairs(self.value, "--value FIELD=TEXT")?);
        Ok(Answers { secrets, values, origins: self.origin, devices: self.device, take: Vec::new() })
    }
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

pub(super) async fn add(arguments: Add, directories: &Directories) -> anyhow::Result<ExitCode> {
    let known = KnownProvider::all();
    let Some(wanted) = arguments.provider else {
        if arguments.json {
            let each = |provider: &KnownProvider| serde_json::json!({ "name": provider.name, "credential": provider.credential, "docs": provider.docs });
            output::json(&serde_json::json!({ "providers": Vec::from_iter(known.iter().map(each)) }));
        } else {
            known
                .iter()
                .for_each(|provider| output::line(format!("{:<11}{}", provider.name, provider.credential)));
        }
        return Ok(ExitCode::SUCCESS);
    };
    if let Some(document) = &arguments.openapi.openapi {
        let (name, answers) = (arguments.name.unwrap_or(wanted), arguments.answers.parse()?);
        return openapi::add(&name, document, &arguments.openapi, answers, arguments.yes, directories).await;
    }
    let provider =
        known.iter().find(|provider| provider.name.eq_ignore_ascii_case(wanted.trim())).ok_or_else(|| {
            anyhow!(
                "unknown provider; give --openapi FILE, or choose one of {}",
                known.iter().map(|provider| provider.name).collect::<Vec<_>>().join(", ")
            )
        })?;
    let (catalog, terms, answers) =
        (Catalog::open(directories)?, provider.terms(), arguments.answers.parse()?);
    let edit =
        ConnectionEdit::open(&directories.config(), arguments.name.as_deref().unwrap_or(provider.name))?;
    ensure!(
        !edit.exists(),
        "{} is there already{}; give another --name",
        edit.file().display(),
        if edit.tombstone().is_none() { ", and revoked" } else { "" }
    );
    ensure!(
        terms.contains_key("origins") || !answers.origins.is_empty() || !answers.devices.is_empty(),
        "this provider has no default address; give {}",
        if provider.is_device() {
            "--device NAME; `legate devices pair` adds one"
        } else {
            "--origin https://HOST"
        }
    );
    output::message(format!("Credential: {}", provider.credential));
    output::message(format!("Reference: {}", provider.docs));
    let draft = edit.draft_provider(provider, &answers)?;
    check(&edit, &draft, &catalog)?;
    show::lines(&catalog.review_of(&draft)).into_iter().for_each(output::message);
    if !prompt::confirm("Add this connection?", arguments.yes)? {
        return Ok(REFUSED.into());
    }
    write(&edit, &draft, None, directories).await
}

pub(super) fn check(edit: &ConnectionEdit, draft: &Draft, catalog: &Catalog) -> anyhow::Result<()> {
    let [secrets, values] = &draft.blanks;
    let flags = show::blank_flags(secrets, values);
    ensure!(flags.is_empty(), "some fields are blank; add{flags}");
    Ok(edit.check(draft, &catalog.config, &catalog.policy)?)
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
    let status = super::report(&decisions::grant(edit, draft, digest, directories).await?);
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
