//! The page of an MCP server's tools. Only a definition that was shown can be pinned (LEGATE-SEC-022).

use serde_json::{Value, json};

use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;
use crate::page::views::commit;
use crate::tools::{self, State, ToolListing, parse_class};

pub(in crate::page) async fn tools(request: &PageRequest) -> anyhow::Result<Reply> {
    let (fields, name) = (&request.fields, request.fields.get("name"));
    let listing =
        ToolListing::fetch(name, fields.given("device").map(str::to_owned), request.directories()).await?;
    let error = match fields.given("digest") {
        Some(digest) if digest == listing.digest() => return save(&listing, request).await,
        Some(_) => Some(
            "The server's tools have changed since you looked, so nothing was pinned. Review them again.",
        ),
        None => None,
    };
    let mut listed: Vec<_> = listing.tools.iter().collect();
    listed.sort_by_key(|(_, tool)| tool.state as u8);
    let rows = listed.into_iter().map(|(name, tool)| {
        let text = |value: &Option<Value>| value.as_ref().map(Value::to_string);
        let changes = tool.changes.iter().map(|change| json!({ "field": change.field, "old": text(&change.old), "new": text(&change.new) }));
        let schemas = tool.definition.iter().filter_map(Value::as_object).flatten().filter(|(key, _)| *key != "description");
        json!({
            "name": name, "state": tool.state, "class": tool.class, "objection": tool.objection, "changes": changes.collect::<Vec<_>>(),
            "description": tool.definition.as_ref().map(|definition| &definition["description"]),
            "schemas": Vec::from_iter(schemas.map(|(key, schema)| (key, schema.to_string()))),
            "can_pin": tool.objection.is_none() && tool.state != State::Gone,
        })
    });
    let context = json!({ "name": name, "device": fields.get("device"), "digest": listing.digest(), "tools": rows.collect::<Vec<_>>(), "error": error });
    request.show("tools.html", context).await
}

async fn save(listing: &ToolListing, request: &PageRequest) -> anyhow::Result<Reply> {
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
        return request.done(back, Severity::Warn, "No class was chosen, so nothing has changed.");
    }
    match tools::write(edit, &pins, request.directories()).await?.to_commit {
        Some(text) => commit::show(request, Some(edit.name()), edit.file(), &edit.diff(&text), &text).await,
        None => request.done(back, Severity::Good, "The pins are saved."),
    }
}
