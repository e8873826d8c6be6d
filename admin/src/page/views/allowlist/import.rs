//! Importing a list of addresses or a spreadsheet as a rule, and refreshing such a rule.

use std::path::Path;

use anyhow::{Context, anyhow};
use legate_authoring::{EntryKind, Selection};
use serde_json::{Value, json};

use super::change::OpenAllowlist;
use super::replay::preview_with_replay;
use crate::allowlist_edit::{RuleImport, find_rule};
use crate::new_rule::parse_expiry;
use crate::page::form::{Fields, Upload};
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::views::commit;
use crate::page::views::preview::is_confirmed;
use crate::policy_edit::PolicyEdit;
use crate::rule_parts;

const FIELDS: [&str; 12] = [
    "name",
    "replace",
    "deny",
    "column",
    "rows",
    "ignored",
    "ignore_comments",
    "ports",
    "methods",
    "paths",
    "plain_http",
    "expires",
];

pub(in crate::page) async fn import(request: &PageRequest) -> anyhow::Result<Reply> {
    let mut context = json!({ "form": request.fields.echo(&FIELDS), "upload": null, "preview": null, "summary": null, "error": null });
    if request.is_post() {
        match review_or_save(request, &mut context).await {
            Ok(Some(saved)) => return Ok(saved),
            Ok(None) => {}
            Err(error) => (context["error"], context["preview"]) = (format!("{error:#}").into(), Value::Null),
        }
    } else if let Some(name) = request.fields.given("name") {
        let (kind, _) = find_rule(&OpenAllowlist::read(request)?.rules, name)?;
        (context["form"]["replace"], context["form"]["deny"]) =
            (true.into(), (kind == EntryKind::Deny).into());
    }
    request.show("import.html", context).await
}

/// Saves the import if the admin has confirmed it. Otherwise it adds the preview to `context`.
async fn review_or_save(request: &PageRequest, context: &mut Value) -> anyhow::Result<Option<Reply>> {
    let (id, Upload { name: file, bytes }) = request.upload()?.context("choose a file")?;
    context["upload"] = json!({ "id": id, "name": file });
    let (fields, mut allowlist) = (&request.fields, OpenAllowlist::read(request)?);
    let import = RuleImport {
        file: Some(Path::new(&file)),
        name: fields.given("name"),
        replaces: fields.given("replace").is_some(),
        kind: if fields.given("deny").is_some() { EntryKind::Deny } else { EntryKind::Allow },
        column: fields.given("column"),
        selection: selection(fields)?,
        ports: fields.list("ports")?.unwrap_or_default(),
        methods: fields.list("methods")?.unwrap_or_default(),
        paths: fields.list("paths")?.unwrap_or_default(),
        plain_http: fields.given("plain_http").is_some(),
        expires: fields.given("expires").map(parse_expiry).transpose().context("expires")?,
    };
    let imported = import.apply(&bytes, &mut allowlist.edit, &allowlist.rules)?;
    let (rule, edit) = (&imported.rule, PolicyEdit::of_allowlist(&allowlist.edit)?);
    // A time from now would be another time at the next step.
    if fields.given("expires").is_some() {
        context["form"]["expires"] = json!(rule_parts::expires(rule));
    }
    context["summary"] =
        json!({ "notes": imported.notes, "added": imported.added.len(), "removed": imported.removed.len() });
    context["preview"] = preview_with_replay(&edit, &allowlist.rules, Some(&rule.name), request)?;
    if !is_confirmed(&context["preview"], request) {
        return Ok(None);
    }
    commit::save_allowlist(&edit, "allowlist", &format!("Saved the rule {}.", rule.name), request)
        .await
        .map(Some)
}

/// Reads the fields that choose a spreadsheet's rows.
pub(in crate::page::views) fn selection(fields: &Fields) -> anyhow::Result<Selection> {
    let conditions = fields.lines("rows").iter().map(|line| line.parse()).collect::<Result<_, &str>>();
    Ok(Selection {
        conditions: conditions.map_err(|error| anyhow!("Rows: {error}"))?,
        ignored: fields.lines("ignored"),
        ignores_comments: fields.given("ignore_comments").is_some(),
    })
}
