//! Creating a connection, with the allow rule that it needs, its secret and a test (LEGATE-SEC-018).

use anyhow::{Context, anyhow, bail, ensure};
use legate_authoring::{Answers, ConnectionEdit, Draft};
use legate_openapi::{Document, Options};
use serde_json::{Value, json};

use super::edit::{RULE_FIELDS, missing_rules, save_with_rules};
use super::put_secret;
use crate::Catalog;
use crate::new_connection::{KINDS, Kind, NewConnection, refuse_existing};
use crate::page::form::Fields;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::page::views::preview::{is_confirmed, preview};
use crate::page::views::{bad_reference, is_reference};
use crate::policy_edit::PolicyEdit;
use crate::secrets::{example_reference, is_writable};

const FIELDS: [&str; 12] = [
    "name",
    "origin",
    "kind",
    "user",
    "header",
    "token_url",
    "paths",
    "methods",
    "test",
    "tags",
    "operations",
    "base_path",
];
const MAX_NOTES: usize = 40;

pub(in crate::page) async fn create(request: &PageRequest) -> anyhow::Result<Reply> {
    let (catalog, blank) = (request.catalog()?, Fields::parse(b"add_rule=on"));
    let fields = if request.is_post() { &request.fields } else { &blank };
    let mut form = fields.echo(&[&FIELDS[..], &RULE_FIELDS].concat());
    form["secret"] = json!(fields.given("secret").filter(|text| is_reference(text, &catalog.config)));
    let mut context = json!({
        "form": form, "kinds": KINDS.map(|kind| kind.name), "example": example_reference(&catalog.config, "billing", "token"),
        "upload": null, "review": null, "preview": null, "notes_on_document": [], "store_at": null, "error": null,
    });
    if request.is_post() {
        match review_or_save(&catalog, request, &mut context).await {
            Ok(Some(saved)) => return Ok(saved),
            Ok(None) => {}
            Err(error) => context["error"] = format!("{error:#}").into(),
        }
        if request.fields.given("secret_value").is_some() && context["is_stored"] != true {
            request.add_notice(
                Severity::Warn,
                "The secret that you pasted was not stored. Paste it again before you save.",
            );
        }
    }
    request.show("new_connection.html", context).await
}

/// Saves the connection if the admin has confirmed it. Otherwise it adds the review to `context`.
async fn review_or_save(
    catalog: &Catalog,
    request: &PageRequest,
    context: &mut Value,
) -> anyhow::Result<Option<Reply>> {
    let upload = request.upload()?.filter(|_| request.fields.given("drop_upload").is_none());
    context["upload"] = json!(upload.as_ref().map(|(id, file)| json!({ "id": id, "name": file.name })));
    let document = upload
        .map(|(_, file)| Document::decode(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name)))
        .transpose()?;
    let edit = ConnectionEdit::open(&request.directories().config(), request.fields.get("name"))
        .map_err(|problem| anyhow!(problem.message))?;
    refuse_existing(&edit)?;
    let kind = KINDS
        .iter()
        .find(|kind| kind.name == request.fields.get("kind"))
        .context("choose a kind of credential")?;

    let mut notes = Vec::new();
    let draft = draft(&edit, kind, document.as_ref(), catalog, request, &mut notes);
    let more = notes.split_off(notes.len().min(MAX_NOTES)).len();
    notes.extend((more > 0).then(|| format!("And {more} more notes.")));
    context["notes_on_document"] = json!(notes);
    let draft = draft?;
    edit.check(&draft, &catalog.config, &catalog.policy).map_err(|problem| anyhow!(problem.message))?;

    let allowlist = missing_rules(&draft.connection, request).await?;
    let rules = allowlist.as_ref().map(PolicyEdit::of_allowlist).transpose()?.unwrap_or_default();
    let change = PolicyEdit { connection: Some((&edit, &draft.text)), ..rules };
    let secret = kind.secret_field.and_then(|field| draft.connection.credential.secrets.get(field));
    (context["review"], context["preview"]) = (json!(catalog.review_of(&draft)), preview(&change, request)?);
    context["store_at"] =
        json!(secret.filter(|reference| is_writable(reference, &catalog.config)).map(ToString::to_string));
    if !is_confirmed(&context["preview"], request) {
        return Ok(None);
    }
    if let Some(reference) = secret.filter(|_| request.fields.given("secret_value").is_some()) {
        put_secret(reference, false, request).await?;
        context["is_stored"] = true.into();
    }
    save_with_rules(&change, &draft, "approved", &format!("Added the connection {}.", edit.name()), request)
        .await
        .map(Some)
}

fn draft(
    edit: &ConnectionEdit,
    kind: &Kind,
    document: Option<&Document>,
    catalog: &Catalog,
    request: &PageRequest,
    notes: &mut Vec<String>,
) -> anyhow::Result<Draft> {
    let fields = &request.fields;
    let mut answers = Answers { origins: fields.list("origin")?.unwrap_or_default(), ..Answers::default() };
    match kind.secret_field {
        Some(field) if is_reference(fields.get("secret"), &catalog.config) => {
            answers.secrets.push((field.into(), fields.get("secret").into()))
        }
        Some(field) => bail!(bad_reference(field, edit.name(), &catalog.config)),
        None if fields.given("secret").is_some() => {
            bail!("the kind `none` sends no secret; choose another kind, or clear the reference")
        }
        None => {}
    }
    match (kind.user_field, fields.given("user")) {
        (Some(field), Some(user)) => answers.values.push((field.into(), user.into())),
        (Some(field), None) => {
            bail!("the kind `{}` needs a `{field}`; give it under “User name or client id”", kind.name)
        }
        (None, Some(_)) => {
            bail!("the kind `{}` sends no user name; choose another kind, or clear that field", kind.name)
        }
        (None, None) => {}
    }
    let (tags, operations) = (fields.lines("tags"), fields.lines("operations"));
    ensure!(
        document.is_some() || tags.is_empty() && operations.is_empty() && fields.given("base_path").is_none(),
        "“Tags”, “Operations” and “Base path” apply only to an OpenAPI document; upload one, or clear them"
    );
    let options = Options {
        connection: edit.name(),
        tags: &tags,
        operations: &operations,
        base_path: fields.given("base_path"),
    };
    let wanted = NewConnection {
        kind: Some(kind.name),
        answers,
        paths: fields.list("paths")?.unwrap_or_default(),
        methods: fields.list("methods")?.unwrap_or_default(),
        test: fields.given("test"),
        header: fields.given("header"),
        token_url: fields.given("token_url"),
        openapi: document.map(|document| (document, options)),
    };
    wanted.draft(edit, |label, text| {
        notes.push(if label == "note" { text } else { format!("Left out: {text}") })
    })
}
