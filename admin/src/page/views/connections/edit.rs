//! Editing a connection. The file need not load, so that a mistyped reference can be fixed.

use anyhow::{Context, anyhow, ensure};
use legate_authoring::{AllowlistEdit, ConnectionEdit, Draft, is_read_only};
use legate_policy::Connection;
use serde_json::{Value, json};

use super::announce_test;
use super::settings::SettingsForm;
use crate::decisions::{self, SaveOutcome};
use crate::new_connection::{Addressing, add_missing_rules};
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;
use crate::page::views::preview::{is_confirmed, preview};
use crate::page::views::{commit, content_digest, sentence};
use crate::policy_edit::PolicyEdit;
use crate::{Catalog, allowlist_edit};

/// The fields of the `rule_choices` macro.
pub(super) const RULE_FIELDS: [&str; 3] = ["add_rule", "address", "via_proxy"];

pub(in crate::page) async fn edit(request: &PageRequest) -> anyhow::Result<Reply> {
    let (catalog, name) = (request.catalog()?, request.fields.get("name"));
    let edit = ConnectionEdit::open(&request.directories().config(), name)?;
    ensure!(edit.exists(), "there is no connection `{name}`; see the Connections page");
    let keys = edit.keys().context("this file is not valid TOML, so fix it in an editor")?;
    // The form holds every value, so it would undo a change that someone has made since the form was opened.
    let was = content_digest(&json!(keys).to_string());
    let is_stale = request.is_post() && request.fields.get("was") != was;
    let typed = (request.is_post() && !is_stale).then_some(&request.fields);
    let form = SettingsForm::new(name, &keys, typed, &catalog.config);

    let rule_form = typed
        .map_or(json!({ "add_rule": "", "address": "", "via_proxy": "" }), |typed| typed.echo(&RULE_FIELDS));
    let mut context = json!({ "name": name, "was": was, "settings": form.shown, "form": rule_form, "preview": null, "error": null });
    if is_stale {
        context["error"] = "Someone has changed this connection meanwhile, so nothing was saved. This form has their version. Your browser's Back button shows what you had typed.".into();
    } else if typed.is_some() {
        match review_or_save(&edit, form, &catalog, request, &mut context).await {
            Ok(Some(saved)) => return Ok(saved),
            Ok(None) => {}
            Err(error) => (context["error"], context["preview"]) = (format!("{error:#}").into(), Value::Null),
        }
    }
    request.show("edit_connection.html", context).await
}

/// Saves the edit if the admin has confirmed it. Otherwise it adds the preview to `context`.
async fn review_or_save(
    edit: &ConnectionEdit,
    form: SettingsForm<'_>,
    catalog: &Catalog,
    request: &PageRequest,
    context: &mut Value,
) -> anyhow::Result<Option<Reply>> {
    let draft = edit.draft_settings(&form.changes()?).map_err(|problem| anyhow!(problem.message))?;
    edit.check(&draft, &catalog.config, &catalog.policy).map_err(|problem| anyhow!(problem.message))?;
    let allowlist = missing_rules(&draft.connection, request).await?;
    let rules = allowlist.as_ref().map(PolicyEdit::of_allowlist).transpose()?.unwrap_or_default();
    let change = PolicyEdit { connection: Some((edit, &draft.text)), ..rules };
    context["preview"] = preview(&change, request)?;
    if !is_confirmed(&context["preview"], request) {
        return Ok(None);
    }
    save_with_rules(&change, &draft, "edited", &format!("Saved the connection {}.", edit.name()), request)
        .await
        .map(Some)
}

/// Returns the allowlist with the rules that the connection lacks, if it lacks any and the admin wants them added.
pub(super) async fn missing_rules(
    connection: &Connection,
    request: &PageRequest,
) -> anyhow::Result<Option<AllowlistEdit>> {
    let (fields, is_wanted) = (&request.fields, request.fields.given("add_rule").is_some());
    let opened =
        AllowlistEdit::open(&request.directories().config()).and_then(|edit| edit.validate().map(|_| edit));
    let mut allowlist = match opened {
        // A broken allowlist must not keep the admin from narrowing a connection.
        Err(problem) if !is_wanted => {
            request.add_notice(
                Severity::Warn,
                format!("The allowlist does not load, so it was not checked: {problem}"),
            );
            return Ok(None);
        }
        opened => opened?,
    };
    let addressing = Addressing {
        addresses: fields.list("address")?.unwrap_or_default(),
        via_proxy: fields.given("via_proxy").is_some(),
    };
    let warn = |why: String| request.add_notice(Severity::Warn, sentence(&why));
    if add_missing_rules(connection, &addressing, &mut allowlist, warn).await?.is_empty() {
        return Ok(None);
    }
    if !is_wanted && fields.get("action") != "save" {
        request.add_notice(Severity::Warn, "The allowlist refuses some requests of this connection. To admit them, tick “Add the allow rule”.");
    }
    Ok(is_wanted.then_some(allowlist))
}

/// Saves the connection and then its rules, and tests the connection. `decision` is for the audit log.
pub(super) async fn save_with_rules(
    change: &PolicyEdit<'_>,
    draft: &Draft,
    decision: &str,
    message: &str,
    request: &PageRequest,
) -> anyhow::Result<Reply> {
    let (directories, name) = (request.directories(), draft.connection.name.as_str());
    // Half of a change would be of no use, and would be missing from the change to commit.
    if change.files().iter().any(|file| is_read_only(file.path)) {
        return commit::show(change, request).await;
    }
    let mut outcome = SaveOutcome::ReadOnly;
    if let Some((edit, text)) = change.connection {
        outcome = decisions::save_and_audit(edit, text, json!({ "decision": decision }), directories).await?;
    }
    let route = link("connection", [("name", name)]);
    let is_confirmed = matches!(&outcome, SaveOutcome::Saved(reloaded) if reloaded.warning().is_none());
    let reply = commit::finish(&outcome, change, &route, message, request).await?;
    if let (Some((allowlist, _)), SaveOutcome::Saved(_)) = (&change.allowlist, &outcome) {
        match allowlist_edit::save(allowlist, directories).await {
            Ok(SaveOutcome::Saved(_)) if !is_confirmed => {
                request.add_notice(Severity::Warn, "Its allow rule is saved too.")
            }
            Ok(SaveOutcome::Saved(reloaded)) => commit::announce(&reloaded, "Added its allow rule.", request),
            Ok(SaveOutcome::ReadOnly) => {
                return commit::show(&PolicyEdit { connection: None, ..change.clone() }, request).await;
            }
            Err(error) => {
                request.add_notice(Severity::Bad, format!("The allow rule was not added: {error:#}"))
            }
        }
    }
    if draft.connection.test.is_some() && !draft.connection.is_for_devices() {
        match outcome {
            SaveOutcome::Saved(_) if is_confirmed => announce_test(name, None, request).await,
            SaveOutcome::Saved(_) => request.add_notice(Severity::Warn, "The connection was not tested."),
            SaveOutcome::ReadOnly => {}
        }
    }
    Ok(reply)
}
