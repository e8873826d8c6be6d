//! Audit: the record, newest first, and its verification.

mod export;
mod filter;

use std::io::ErrorKind;
use std::ops::ControlFlow;

use anyhow::Context;
use serde_json::{Value, json};

pub(in crate::page) use self::export::export;
use self::filter::{FIELDS, Filter};
use crate::manage::record::{outcomes, parse_head};
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::tally::Ending;
use crate::page::visit::Visit;

const PER_PAGE: usize = 50;
const EVENTS: [&str; 18] = [
    "job",
    "intent",
    "waiting",
    "proposal",
    "connection",
    "credential",
    "tools",
    "confirm",
    "pause",
    "enrolment",
    "policy",
    "edit",
    "pin",
    "summary",
    "totals",
    "gap",
    "expiry",
    "start",
];
/// What a row shows by itself, or leaves to the export.
const OWN_COLUMNS: [&str; 9] =
    ["v", "prev", "prev_evidence", "agent", "instance", "time", "event", "connection", "outcome"];
const UNREADABLE: &str = "the audit record cannot be read; run `legate admin` as root or as the agent's user";

pub(in crate::page) async fn show(visit: &Visit) -> anyhow::Result<Reply> {
    let (filter, before) = (Filter::new(&visit.fields), visit.fields.get("before").parse().ok());
    let (mut rows, mut last, mut older) = (Vec::new(), None, None);
    let read = legate_state::rewind_audit(&visit.directories().state_dir, before, |mark, line| {
        let Some(line) = filter.pass(line) else { return ControlFlow::Continue(()) };
        if rows.len() == PER_PAGE {
            older = last;
            return ControlFlow::Break(());
        }
        rows.push(row(line));
        last = Some(mark);
        ControlFlow::Continue(())
    });
    read.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        .context(UNREADABLE)?;
    let context = json!({
        "rows": rows, "form": visit.fields.echo(&FIELDS), "is_filtered": FIELDS.iter().any(|name| visit.fields.given(name).is_some()),
        "events": EVENTS, "outcomes": outcomes().collect::<Vec<_>>(),
        "is_following": visit.fields.given("follow").is_some() && before.is_none(),
        "older": older.map(|mark| visit.link_with("audit", "before", &mark.to_string())),
        "newest": before.map(|_| visit.link_with("audit", "before", "")),
        "export": visit.link_with("audit.csv", "before", ""),
    });
    visit.show("audit.html", context).await
}

fn row(line: Value) -> Value {
    let text = |key: &str| line[key].as_str();
    let facts = line
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !value.is_null() && !OWN_COLUMNS.contains(&key.as_str()));
    let facts: Vec<_> = facts
        .map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect();
    let request = text("method")
        .zip(text("path"))
        .map(|(method, path)| format!("{method} {}{path}", text("origin").unwrap_or_default()));
    json!({
        "time": text("time").unwrap_or_default(), "event": text("event"), "connection": text("connection"), "consumer": text("consumer"),
        "outcome": text("outcome"), "ending": text("outcome").map(Ending::of), "status": line["status"], "reason": text("reason"),
        "request": request, "facts": facts,
    })
}

pub(in crate::page) fn verify(visit: &Visit) -> anyhow::Result<Reply> {
    let held = match visit.fields.given("head").map(parse_head).transpose() {
        Ok(held) => held,
        Err(why) => return visit.done("audit", Tone::Bad, why),
    };
    let found =
        legate_state::verify_audit(&visit.directories().state_dir, held.as_deref()).context(UNREADABLE)?;
    let tell = |tone, places: &[String], what: &str| {
        if !places.is_empty() {
            visit.session.tell(tone, format!("{what}: {}", places.join(", ")));
        }
    };
    tell(
        Tone::Bad,
        &found.breaks,
        "The chain is broken. A line was edited, added, removed or moved at or just before",
    );
    tell(Tone::Warn, &found.torn, "A crash left part of a line, which the chain passes over, at");
    let head = found.head.as_deref().unwrap_or_default();
    match &found.head_found_at {
        None if held.is_some() => visit.session.tell(Tone::Bad, "No line has that head: the record was cut short or rewritten, or that line has been rotated away."),
        _ if !found.is_whole(held.as_deref()) => {}
        Some(place) => visit.session.tell(Tone::Good, format!("The record is proved up to {place}. Its head is now {head}")),
        None => visit.session.tell(Tone::Good, format!("The chain of {} lines is whole. Only a head that was kept elsewhere proves that it was not rewritten. Its head is now {head}", found.lines)),
    }
    Ok(Reply::SeeOther("audit".into()))
}
