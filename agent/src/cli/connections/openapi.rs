//! `legate connections add NAME --openapi FILE`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use legate_authoring::openapi::{SIMPLE_KINDS, credential_terms, leave_out_unloadable};
use legate_authoring::{Answers, ConnectionEdit};
use legate_openapi::{Document, Options};

use super::{Catalog, approve, show};
use crate::cli::{Directories, REFUSED, output, prompt};

#[derive(clap::Args)]
#[command(next_help_heading = "From an OpenAPI document")]
pub(super) struct Arguments {
    /// Make an action for each operation in this document: OpenAPI 3.0, 3.1 or Swagger 2, in JSON or YAML
    #[arg(long, value_name = "FILE", requires = "provider")]
    pub(super) openapi: Option<PathBuf>,
    /// Choose the operations that have this tag [default: all operations]. May be repeated
    #[arg(long, requires = "openapi")]
    tag: Vec<String>,
    /// Choose the operation with this operationId. May be repeated
    #[arg(long, value_name = "ID", requires = "openapi")]
    operation: Vec<String>,
    /// What each path starts with [default: the path of the document's first server]
    #[arg(long, value_name = "PATH", requires = "openapi")]
    base_path: Option<String>,
    /// The kind of credential of a new connection [default: the kind whose fields --secret gives]
    #[arg(long, requires = "openapi", value_parser = PossibleValuesParser::new(SIMPLE_KINDS.map(|(kind, _)| kind)))]
    kind: Option<String>,
    /// Use the document's value for this field instead of your own edit, as in actions.get_user. May be repeated
    #[arg(long, value_name = "FIELD", requires = "openapi")]
    take: Vec<String>,
}

pub(super) async fn add(
    name: &str,
    file: &Path,
    arguments: &Arguments,
    answers: Answers,
    yes: bool,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let (catalog, edit) = (Catalog::open(directories)?, ConnectionEdit::open(&directories.config(), name)?);
    // A document could otherwise choose where the secret goes.
    ensure!(
        edit.exists() || !answers.origins.is_empty() || !answers.devices.is_empty(),
        "give the API's address with --origin https://HOST, or --device NAME"
    );
    ensure!(
        !edit.exists()
            || arguments.kind.is_none()
            || edit.terms()?.get("kind").and_then(|kind| kind.as_str()) == arguments.kind.as_deref(),
        "--kind applies only to a new connection; change `kind` in {}",
        edit.file().display()
    );
    let document = Document::read(file)?;
    let (tags, operations, base_path) =
        (&arguments.tag, &arguments.operation, arguments.base_path.as_deref());
    let mut converted = document.convert(&Options { connection: name, tags, operations, base_path })?;
    leave_out_unloadable(&mut converted);
    converted.left_out.iter().for_each(|remark| output::note("left out", remark));
    converted.ignored.iter().for_each(|remark| output::note("note", remark));
    let (count, left_out) = (converted.actions.len(), converted.left_out.len());
    converted.require_actions()?;
    output::message(format!("{count} of {} operations become actions", count + left_out));

    let is_given =
        |field: &&str| answers.secrets.iter().chain(&answers.values).any(|(given, _)| given == field);
    let implied = SIMPLE_KINDS.iter().find(|(_, fields)| fields.iter().any(is_given)).map(|(kind, _)| *kind);
    ensure!(
        edit.exists() || arguments.kind.is_some() || implied.is_some() || answers.secrets.is_empty(),
        "name the secret `token`, `api_key` or `password`, as in --secret token=STORE:PATH"
    );
    let kind = arguments.kind.as_deref().or(implied).unwrap_or("none");
    let credential = credential_terms(kind, &answers.values, document.api_key_header());
    let draft = edit.draft_openapi(
        &converted.terms(),
        credential,
        &Answers { take: arguments.take.clone(), ..answers },
    )?;
    approve::check(&edit, &draft, &catalog)?;
    if edit.exists() {
        show::change_lines("Changes", &draft).into_iter().for_each(output::message);
        if draft.changes.is_empty() && edit.diff(&draft.text).is_empty() {
            output::message(format!("{} is up to date", edit.file().display()));
            return Ok(ExitCode::SUCCESS);
        }
    }
    show::lines(&catalog.review_of(&draft)).into_iter().for_each(output::message);
    if !prompt::confirm(if edit.exists() { "Change this connection?" } else { "Add this connection?" }, yes)?
    {
        return Ok(REFUSED.into());
    }
    approve::write(&edit, &draft, None, directories).await
}
