//! What the admin sees before a save: the diff of each file, and what the platform gains and loses. Only what was
//! shown is saved (LEGATE-SEC-021).

use legate_authoring::{Ability, is_read_only};
use legate_policy::Policy;
use serde_json::{Value, json};

use super::{content_digest, is_reference};
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::policy_edit::{EditedFile, PolicyEdit};

const MAX_ABILITIES: usize = 50;
const MAX_DETAIL_CHARS: usize = 1000;

/// Returns the context for the `preview` macro.
pub(super) fn preview(edit: &PolicyEdit<'_>, request: &PageRequest) -> anyhow::Result<Value> {
    let (files, catalog) = (edit.files(), request.catalog().ok());
    // Without agent.toml no connection loads, and only the allowlists can be compared.
    let effect = edit.effect(catalog.as_ref().map_or(&Policy::default(), |catalog| &catalog.policy))?;
    // The diff has every line that the edit removes, so the digest covers the file that the edit started from.
    let seal = content_digest(
        &json!([Vec::from_iter(files.iter().map(|file| (&file.diff, file.text))), effect]).to_string(),
    );
    Ok(json!({
        "seal": seal, "diffs": Vec::from_iter(files.iter().map(|file| shown_diff(file, request))),
        "warnings": edit.connection.map(|(edit, text)| edit.new_warnings(text)).unwrap_or_default(),
        "is_read_only": files.iter().any(|file| is_read_only(file.path)),
        "verdict": effect.verdict(), "widens": effect.widens(), "gains": abilities(&effect.gains), "losses": abilities(&effect.losses),
    }))
}

/// Returns the lines of a file's diff to show. Without agent.toml, nothing is known to be a reference.
pub(super) fn shown_diff(file: &EditedFile<'_>, request: &PageRequest) -> Vec<String> {
    let config = request.directories().config().agent().ok();
    file.shown_diff(|text| config.as_ref().is_some_and(|config| is_reference(text, config)))
}

fn abilities(all: &[Ability]) -> Value {
    let shown = all.iter().take(MAX_ABILITIES).map(|Ability { source, ability, detail, .. }| {
        let more = if detail.chars().count() > MAX_DETAIL_CHARS { " and more" } else { "" };
        json!({ "source": source, "ability": ability, "detail": format!("{detail:.MAX_DETAIL_CHARS$}{more}") })
    });
    json!({ "shown": Vec::from_iter(shown), "more": all.len().saturating_sub(MAX_ABILITIES) })
}

/// Returns whether the admin has clicked Save under this very preview. If the preview has changed, it says so.
pub(super) fn is_confirmed(preview: &Value, request: &PageRequest) -> bool {
    let wants_save = request.is_post() && request.fields.get("action") == "save";
    let is_same = preview["seal"] == request.fields.get("seal");
    if wants_save && !is_same {
        request.add_notice(Severity::Warn, "Nothing was saved: the form or the file has changed since the preview. Review the updated preview below.");
    }
    wants_save && is_same
}

/// Splits a result into the `preview` and the `error` of a page.
pub(super) fn or_error(preview: anyhow::Result<Value>) -> (Option<Value>, Option<String>) {
    preview.map_or_else(|error| (None, Some(format!("{error:#}"))), |preview| (Some(preview), None))
}
