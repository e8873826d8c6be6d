//! `legate connections add`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::builder::PossibleValuesParser;
use legate_admin::decisions;
use legate_admin::new_connection::{Addressing, KINDS, NewConnection, add_missing_rules, refuse_existing};
use legate_admin::rule_parts::parse_paths;
use legate_allowlist::Method;
use legate_authoring::{AllowlistEdit, Answers, ConnectionEdit, Draft, EntryKind, KnownProvider, rule_text};
use legate_openapi::{Document, Options};
use legate_policy::Connection;
use serde_json::json;

use super::answers::{AnswerArguments, check};
use super::{Catalog, approve, show, test};
use crate::cli::{Directories, REFUSED, edit, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The name of the new connection, or of a known provider. Leave it out to list the known providers
    #[arg(value_name = "NAME")]
    provider: Option<String>,
    /// List the providers as JSON
    #[arg(long, conflicts_with = "provider")]
    json: bool,
    /// The name of the new connection to a provider [default: the provider's name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    answers: AnswerArguments,
    /// Do not ask. Required if there is no terminal. For a provider, the command then adds an allow rule only
    /// if you also give --address or --via-proxy
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    api: ApiArguments,
    #[command(flatten)]
    openapi: OpenApiArguments,
    #[command(flatten)]
    after: AfterArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For any HTTP API")]
#[group(requires = "provider")]
struct ApiArguments {
    /// The kind of credential [default: chosen from the field names in --secret]
    #[arg(long, value_parser = PossibleValuesParser::new(KINDS.map(|kind| kind.name)))]
    kind: Option<String>,
    /// A path pattern that the platform may use, such as '/api/**'. May be repeated
    #[arg(long, value_name = "PATTERN")]
    path: Vec<String>,
    /// An HTTP method that the platform may use. May be repeated. Without this flag, the connection itself
    /// allows every method, but the allowlist rule that the command offers is for GET only
    #[arg(long, short = 'X', value_delimiter = ',')]
    method: Vec<Method>,
    /// The connection's test call: either a path to GET or an action to call [default: chosen from --path or
    /// the OpenAPI document]
    #[arg(long, value_name = "PATH")]
    test: Option<String>,
    /// For the kind api_key, the header that carries the key [default: X-Api-Key]
    #[arg(long, value_name = "NAME")]
    header: Option<String>,
    /// For the kind oauth2_client_creds, the URL of the token endpoint
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "From an OpenAPI document")]
struct OpenApiArguments {
    /// Make an action for each operation in this document: OpenAPI 3.0, 3.1 or Swagger 2, in JSON or YAML
    #[arg(long, value_name = "FILE", requires = "provider")]
    openapi: Option<PathBuf>,
    /// Choose the operations that have this tag [default: all operations]. May be repeated
    #[arg(long, requires = "openapi")]
    tag: Vec<String>,
    /// Choose the operation with this operationId. May be repeated
    #[arg(long, value_name = "ID", requires = "openapi")]
    operation: Vec<String>,
    /// The prefix for the path of every action, such as /api/v1 [default: the path of the document's first
    /// server]
    #[arg(long, value_name = "PATH", requires = "openapi")]
    base_path: Option<String>,
    /// When you update a connection, use the document's value for a field that you have edited, such as
    /// actions.get_user. Without this flag, your edit stays. May be repeated
    #[arg(long, value_name = "FIELD", requires = "openapi")]
    take: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The allow rule and the test")]
struct AfterArguments {
    /// Put this address in the allow rule, instead of looking up the origin's host in DNS. May be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    address: Vec<IpAddr>,
    /// Reach the host through the proxy, which resolves the host's name
    #[arg(long, conflicts_with = "address")]
    via_proxy: bool,
    /// Do not offer an allow rule
    #[arg(long, conflicts_with_all = ["address", "via_proxy"])]
    no_rule: bool,
    /// Do not test the connection
    #[arg(long)]
    no_test: bool,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let Arguments { provider, json, name, answers, yes, api, openapi, after } = arguments;
    let Some(wanted) = provider else {
        list_providers(json);
        return Ok(ExitCode::SUCCESS);
    };
    let is_provider = openapi.openapi.is_none() && !api.is_given();
    let provider = is_provider.then(|| find_provider(&wanted)).transpose()?;
    let name = name.as_deref().or(provider.map(|provider| provider.name)).unwrap_or(&wanted);
    let (catalog, edit) = (Catalog::open(directories)?, ConnectionEdit::open(&directories.config(), name)?);
    let answers = Answers { take: openapi.take.clone(), ..answers.parse()? };
    let draft = match provider {
        Some(provider) => draft_provider(provider, &edit, &answers)?,
        None => api.draft(&edit, answers, &openapi)?,
    };
    check(&edit, &draft, &catalog)?;

    let is_update = edit.exists();
    if is_update {
        show::change_lines("Changes", &draft).into_iter().for_each(output::message);
        if draft.changes.is_empty() && edit.diff(&draft.text).is_empty() {
            output::message(format!("{} is up to date", edit.file().display()));
            return Ok(ExitCode::SUCCESS);
        }
    }
    show::lines(&catalog.review_of(&draft)).into_iter().for_each(output::message);
    edit.new_warnings(&draft.text).into_iter().for_each(|warning| output::note("warning", warning));
    if !prompt::confirm(if is_update { "Change this connection?" } else { "Add this connection?" }, yes)? {
        return Ok(REFUSED.into());
    }
    // A provider may have its own origin, so --yes alone does not show that the admin wants a rule for it.
    if is_update || is_provider && yes && after.address.is_empty() && !after.via_proxy {
        return approve::write(&edit, &draft, None, directories).await;
    }
    let saved = edit::report(&decisions::grant(&edit, &draft, None, directories).await?, &edit, &draft.text);
    let allowed = after.offer_rules(&draft.connection, yes, directories).await?;
    if saved != ExitCode::SUCCESS {
        return Ok(saved);
    }
    if !after.no_test
        && draft.connection.test.is_some()
        && let Err(error) = test::run_and_print(name, None, directories).await
    {
        output::note("not tested", format!("{error:#}"));
    }
    Ok(allowed)
}

fn list_providers(as_json: bool) {
    let known = KnownProvider::all();
    if as_json {
        let each = |provider: &KnownProvider| json!({ "name": provider.name, "credential": provider.credential, "docs": provider.docs });
        output::json(&json!({ "providers": Vec::from_iter(known.iter().map(each)) }));
    } else {
        known
            .iter()
            .for_each(|provider| output::line(format!("{:<11}{}", provider.name, provider.credential)));
    }
}

fn find_provider(wanted: &str) -> anyhow::Result<&'static KnownProvider> {
    let known = KnownProvider::all();
    known.iter().find(|provider| provider.name.eq_ignore_ascii_case(wanted.trim())).ok_or_else(|| {
        let names = Vec::from_iter(known.iter().map(|provider| provider.name)).join(", ");
        anyhow!("unknown provider; for any HTTP API give --path PATTERN or --openapi FILE, or choose one of {names}")
    })
}

fn draft_provider(
    provider: &KnownProvider,
    edit: &ConnectionEdit,
    answers: &Answers,
) -> anyhow::Result<Draft> {
    refuse_existing(edit)?;
    ensure!(
        provider.terms().contains_key("origins")
            || !answers.origins.is_empty()
            || !answers.devices.is_empty(),
        "this provider has no default address; give {}",
        if provider.is_device() {
            "--device NAME; `legate devices pair` adds one"
        } else {
            "--origin https://HOST"
        }
    );
    output::message(format!("Credential: {}", provider.credential));
    output::message(format!("Reference: {}", provider.docs));
    Ok(edit.draft_provider(provider, answers)?)
}

impl ApiArguments {
    fn is_given(&self) -> bool {
        let Self { kind, path, method, test, header, token_url } = self;
        !path.is_empty()
            || !method.is_empty()
            || [kind, test, header, token_url].iter().any(|flag| flag.is_some())
    }

    fn draft(
        &self,
        edit: &ConnectionEdit,
        answers: Answers,
        openapi: &OpenApiArguments,
    ) -> anyhow::Result<Draft> {
        let document = openapi.openapi.as_deref().map(Document::read).transpose()?;
        let options = Options {
            connection: edit.name(),
            tags: &openapi.tag,
            operations: &openapi.operation,
            base_path: openapi.base_path.as_deref(),
        };
        let wanted = NewConnection {
            kind: self.kind.as_deref(),
            answers,
            paths: parse_paths(&self.path)?,
            methods: self.method.clone(),
            test: self.test.as_deref(),
            header: self.header.as_deref(),
            token_url: self.token_url.as_deref(),
            openapi: document.as_ref().map(|document| (document, options)),
        };
        wanted.draft(edit, output::note)
    }
}

impl AfterArguments {
    async fn offer_rules(
        &self,
        connection: &Connection,
        yes: bool,
        directories: &Directories,
    ) -> anyhow::Result<ExitCode> {
        if self.no_rule {
            return Ok(ExitCode::SUCCESS);
        }
        let mut allowlist = AllowlistEdit::open(&directories.config())?;
        let addressing = Addressing { addresses: self.address.clone(), via_proxy: self.via_proxy };
        let warn = |why| {
            output::note(
                "warning",
                format!("{why}; the connection is saved, so add its rule with `legate allowlist add`"),
            )
        };
        let rules = add_missing_rules(connection, &addressing, &mut allowlist, warn).await?;
        if rules.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        output::message("The allowlist does not admit this connection yet. It needs:");
        for rule in &rules {
            rule_text(EntryKind::Allow, rule).lines().for_each(output::message);
        }
        if !prompt::confirm("Add this to the allowlist?", yes)? {
            output::note("not saved", "the allowlist is unchanged");
            return Ok(ExitCode::SUCCESS);
        }
        edit::apply(allowlist, directories).await
    }
}
