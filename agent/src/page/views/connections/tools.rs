//! An MCP server's tools. Only a definition that was shown is pinned (LEGATE-SEC-022).

use serde_json::{Value, json};

use crate::manage::tools::{self, State, Survey, class_named};
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::views::commit;
use crate::page::visit::{Visit, link};

pub(in crate::page) async fn tools(visit: &Visit) -> anyhow::Result<Reply> {
    let (fields, name) = (&visit.fields, visit.fields.get("name"));
    let survey = Survey::take(name, fields.given("device").map(str::to_owned), visit.directories()).await?;
    let error = match fields.given("digest") {
        Some(digest) if digest == survey.digest() => return save(&survey, visit).await,
        Some(_) => Some(
            "The server's tools have changed since you looked, so nothing was pinned. Review them again.",
        ),
        None => None,
    };
    let mut listed: Vec<_> = survey.tools.iter().collect();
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
    let context = json!({ "name": name, "device": fields.get("device"), "digest": survey.digest(), "tools": rows.collect::<Vec<_>>(), "error": error });
    visit.show("tools.html", context).await
}

async fn save(survey: &Survey, visit: &Visit) -> anyhow::Result<Reply> {
    let mut pins = Vec::new();
    for (tool, choice) in
        visit.fields.iter().filter_map(|(key, choice)| Some((key.strip_prefix("tool.")?, choice)))
    {
        match choice {
            "" => {}
            "off" => pins.push((tool, None)),
            class => pins.push((
                tool,
                Some((survey.pinnable(tool)?, class_named(class).map_err(anyhow::Error::msg)?)),
            )),
        }
    }
    let (edit, back) = (&survey.edit, link("connection", [("name", survey.edit.name())]));
    if pins.is_empty() {
        return visit.done(back, Tone::Warn, "No class was chosen, so nothing has changed.");
    }
    match tools::write(edit, &pins, visit.directories()).await?.to_commit {
        Some(text) => commit::show(visit, Some(edit.name()), edit.file(), &edit.diff(&text), &text).await,
        None => visit.done(back, Tone::Good, "The pins are saved."),
    }
}
