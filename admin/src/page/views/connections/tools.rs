//! The page of an MCP server's tools. Only a definition that was shown can be pinned (LEGATE-SEC-022).

use serde_json::{Value, json};

use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;
use crate::page::views::preview::{is_confirmed, preview};
use crate::page::views::{commit, content_digest};
use crate::policy_edit::PolicyEdit;
use crate::tools::{self, ListedTool, State, ToolListing, parse_class};

pub(in crate::page) async fn tools(request: &PageRequest) -> anyhow::Result<Reply> {
    let (fields, name) = (&request.fields, request.fields.get("name"));
    let listing =
        ToolListing::fetch(name, fields.given("device").map(str::to_owned), request.directories()).await?;
    let (mut shown_preview, mut error) = (None, None);
    match fields.given("digest") {
        Some(digest) if digest == listing.digest() => {
            match review_or_save(&listing, request, &mut shown_preview).await {
                Ok(Some(saved)) => return Ok(saved),
                Ok(None) => {}
                Err(failure) => (shown_preview, error) = (None, Some(format!("{failure:#}"))),
            }
        }
        Some(_) => {
            error = Some(
                "The server's tools have changed since you looked, so nothing was pinned. Review them again."
                    .into(),
            )
        }
        None => {}
    }
    let mut listed: Vec<_> = listing.tools.iter().collect();
    listed.sort_by_key(|(_, tool)| tool.state as u8);
    let rows = listed.into_iter().map(|(name, tool)| {
        let text = |value: &Option<Value>| value.as_ref().map(Value::to_string);
        let changes = tool.changes.iter().map(|change| json!({ "field": change.field, "old": text(&change.old), "new": text(&change.new) }));
        let schemas = tool.definition.iter().filter_map(Value::as_object).flatten().filter(|(key, _)| *key != "description");
        // A choice is kept only for the definition that it was made for.
        let seen = definition_digest(tool);
        let choice = fields.given(&format!("tool.{name}")).filter(|_| fields.get(&format!("seen.{name}")) == seen);
        json!({
            "seen": seen, "choice": choice, "name": name, "state": tool.state, "class": tool.class, "objection": tool.objection, "changes": changes.collect::<Vec<_>>(),
            "description": tool.definition.as_ref().map(|definition| &definition["description"]),
            "schemas": Vec::from_iter(schemas.map(|(key, schema)| (key, schema.to_string()))),
            "can_pin": tool.objection.is_none() && tool.state != State::Gone,
        })
    });
    let context = json!({ "name": name, "device": fields.get("device"), "digest": listing.digest(), "tools": rows.collect::<Vec<_>>(), "preview": shown_preview, "error": error });
    request.show("tools.html", context).await
}

fn definition_digest(tool: &ListedTool) -> String {
    content_digest(&json!(tool.definition).to_string())
}

/// Saves the pins if the admin has confirmed them. Otherwise it sets `shown` to their preview.
async fn review_or_save(
    listing: &ToolListing,
    request: &PageRequest,
    shown: &mut Option<Value>,
) -> anyhow::Result<Option<Reply>> {
    let mut pins = Vec::new();
    for (tool, choice) in
        request.fields.iter().filter_map(|(key, choice)| Some((key.strip_prefix("tool.")?, choice)))
    {
        match choice {
            "" => {}
            "off" => pins.push((tool, None)),
            class => pins.push((
                tool,
                Some((listing.pinnable(tool)?, parse_class(class).map_err(anyhow::Error::msg)?)),
            )),
        }
    }
    let (edit, back) = (&listing.edit, link("connection", [("name", listing.edit.name())]));
    if pins.is_empty() {
        return request.done(back, Severity::Warn, "No class was chosen, so nothing has changed.").map(Some);
    }
    let text = edit.with_tools(pins.iter().copied())?;
    let change = PolicyEdit::of_connection(edit, &text);
    if !is_confirmed(shown.insert(preview(&change, request)?), request) {
        return Ok(None);
    }
    let outcome = tools::write(edit, &text, &pins, request.directories()).await?;
    commit::finish(&outcome, &change, &back, "The pins are saved.", request).await.map(Some)
}
