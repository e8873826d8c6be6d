//! The Audit page: the audit log, newest line first, and its verification.

mod export;

use std::io::ErrorKind;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(in crate::page) use self::export::export;
use crate::audit::{CLASSES, EVENTS, Filter, Line, outcomes, parse_head, parse_time, span};
use crate::page::audit_stats::OutcomeKind;
use crate::page::form::Fields;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;

const PER_PAGE: usize = 50;
/// The keys that are left out of a row's details. Each has its own column, or appears only in the export.
const OWN_COLUMNS: [&str; 10] =
    ["v", "prev", "prev_evidence", "agent", "instance", "time", "event", "connection", "consumer", "outcome"];
/// The fields of the filter form. All but the first three are keys of an audit line.
const FIELDS: [&str; 10] =
    ["since", "until", "text", "event", "outcome", "class", "connection", "consumer", "rule", "id"];
pub(super) const UNREADABLE: &str =
    "the audit log cannot be read; run `legate admin` as root or as the agent's user";

/// Reads the fields `since` and `until`.
pub(super) fn time_span(since: Option<&str>, until: Option<&str>) -> anyhow::Result<Range<Timestamp>> {
    let time = |label, text: Option<&str>| {
        text.map(parse_time).transpose().map_err(|error| anyhow!("{label}: {error}"))
    };
    span(time("From", since)?, time("Until", until)?)
}

fn filter(fields: &Fields) -> anyhow::Result<Filter> {
    Filter::new(
        time_span(fields.given("since"), fields.given("until"))?,
        FIELDS[2..].iter().map(|&key| (key, fields.given(key))),
    )
}

pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let (filter, before) = (filter(&request.fields), request.fields.get("before").parse().ok());
    let (mut rows, mut last, mut older) = (Vec::new(), None, None);
    let read = legate_state::read_audit_backwards(&request.directories().state_dir, before, |mark, line| {
        let row = match filter.as_ref().map(|filter| filter.read(line)) {
            Ok(Line::Match(_, line)) => row(line),
            Ok(Line::Damaged) => Value::Null,
            Ok(Line::Other) => return ControlFlow::Continue(()),
            Err(_) => return ControlFlow::Break(()),
        };
        if rows.len() == PER_PAGE {
            older = last;
            return ControlFlow::Break(());
        }
        rows.push(row);
        last = Some(mark);
        ControlFlow::Continue(())
    });
    read.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        .context(UNREADABLE)?;
    let context = json!({
        "rows": rows, "form": request.fields.echo(&FIELDS), "is_filtered": FIELDS.iter().any(|name| request.fields.given(name).is_some()),
        "error": filter.err().map(|error| error.to_string()), "classes": CLASSES, "events": EVENTS, "outcomes": outcomes().collect::<Vec<_>>(),
        "is_following": request.fields.given("follow").is_some() && before.is_none(),
        "older": older.map(|mark| request.link_with("audit", "before", &mark.to_string())),
        "newest": before.map(|_| request.link_with("audit", "before", "")),
        "export": request.link_with("audit.csv", "before", ""),
    });
    request.show("audit.html", context).await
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
    let request_line = text("method")
        .zip(text("path"))
        .map(|(method, path)| format!("{method} {}{path}", text("origin").unwrap_or_default()));
    json!({
        "time": text("time").unwrap_or_default(), "event": text("event"), "connection": text("connection"), "consumer": text("consumer"),
        "outcome": text("outcome"), "ending": text("outcome").map(OutcomeKind::of), "status": line["status"], "reason": text("reason"),
        "request": request_line, "facts": facts,
    })
}

pub(in crate::page) fn verify(request: &PageRequest) -> anyhow::Result<Reply> {
    let back = link("audit", FIELDS.iter().chain(&["follow"]).map(|&name| (name, request.fields.get(name))));
    let held = match request.fields.given("head").map(parse_head).transpose() {
        Ok(held) => held,
        Err(error) => return request.done(back, Severity::Bad, error),
    };
    let found =
        legate_state::verify_audit(&request.directories().state_dir, held.as_deref()).context(UNREADABLE)?;
    let add_notice = |tone, places: &[String], what: &str| {
        if !places.is_empty() {
            request.add_notice(tone, format!("{what}: {}", places.join(", ")));
        }
    };
    add_notice(
        Severity::Bad,
        &found.breaks,
        "The chain is broken. A line was edited, added, removed or moved at or just before",
    );
    add_notice(Severity::Warn, &found.torn, "The chain skips a partial line, left by a crash, at");
    let head = found.head.as_deref().unwrap_or_default();
    match &found.head_found_at {
        None if held.is_some() => request.add_notice(Severity::Bad, "No line has that head: the audit log was cut short or rewritten, or that line was deleted by rotation."),
        _ if !found.is_intact(held.as_deref()) => {}
        Some(place) => request.add_notice(Severity::Good, format!("The audit log is proved up to {place}. Its head is now {head}")),
        None => request.add_notice(Severity::Good, format!("The chain of {} lines is whole. Only a head that was kept elsewhere proves that the log was not rewritten. The head is now {head}", found.lines)),
    }
    Ok(Reply::SeeOther(back))
}
