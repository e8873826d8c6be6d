//! Writes: those that wait, the standing approvals, and the kill switch (LEGATE-SEC-019).

use legate_executor::WaitingWrite;
use legate_policy::Paused;
use legate_protocol::Challenge;
use serde_json::{Value, json};

use crate::admin::{Request, ask};
use crate::manage::{pause, record};
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::visit::Visit;

const APPROVALS_PER_PAGE: usize = 50;

async fn waiting(visit: &Visit) -> anyhow::Result<Vec<WaitingWrite>> {
    visit.status().await.map_err(|why| anyhow::anyhow!("{why}"))?;
    ask(&visit.directories().state_dir, &Request::WaitingWrites).await
}

/// It is wanted in a hurry, so it needs neither the agent nor the files.
pub(in crate::page) async fn list(visit: &Visit) -> anyhow::Result<Reply> {
    let (waiting, books) = (waiting(visit).await, visit.books());
    let connections = books
        .iter()
        .flat_map(|books| books.policy.connections())
        .filter(|connection| !connection.has_expired());
    let approvals: Vec<_> = connections
        .flat_map(|connection| connection.standing().iter().map(|standing| (&connection.name, standing)))
        .collect();
    let (approvals, pager) = page_of(&approvals, APPROVALS_PER_PAGE, visit);
    let context = json!({
        "waiting": waiting.iter().flatten().map(describe).collect::<Vec<_>>(),
        "no_agent": waiting.as_ref().err().map(|why| why.to_string()),
        "approvals": Vec::from_iter(approvals.iter().map(|(name, standing)| json!({ "connection": name, "covers": standing.to_string() }))),
        "pager": pager, "unloaded": books.as_ref().err().map(|why| why.to_string()),
        "by_command": stopped_jobs(pause::by_command(visit.directories())),
        "by_file": visit.directories().config().agent().ok().and_then(|config| stopped_jobs(config.paused)),
        "by_broken_file": visit.status().await.is_ok_and(|status| status.policy.stops_writes),
    });
    visit.show("writes.html", context).await
}

fn stopped_jobs(paused: Paused) -> Option<&'static str> {
    match paused {
        Paused::Nothing => None,
        Paused::Writes => Some("Writes"),
        Paused::All => Some("Reads and writes"),
    }
}

fn describe(write: &WaitingWrite) -> Value {
    let Challenge { id, consumer, connection, device, action, class, method, url, headers, .. } =
        &write.request;
    json!({
        "code": write.code, "until": write.until, "additions": write.additions,
        "id": id, "consumer": consumer, "connection": connection, "device": device, "action": action, "class": class,
        "method": method, "url": format!("{}{url}", if url.starts_with('/') { &write.origin } else { "" }), "headers": headers,
    })
}

/// The whole of one write. Only this page can allow it.
pub(in crate::page) async fn show(visit: &Visit) -> anyhow::Result<Reply> {
    let Some(write) = waiting(visit).await?.into_iter().find(|write| write.code == visit.fields.get("code"))
    else {
        return visit.done("writes", Tone::Warn, "That write no longer waits.");
    };
    let body = write.request.body().unwrap_or_default();
    let text = str::from_utf8(&body).map_or_else(|_| body.escape_ascii().to_string(), str::to_owned);
    visit.show("write.html", json!({ "write": describe(&write), "bytes": body.len(), "lines": text.lines().count(), "body": text })).await
}

pub(in crate::page) async fn decide(visit: &Visit) -> anyhow::Result<Reply> {
    let is_allowed = visit.fields.get("answer") == "allow";
    let request =
        Request::Decide { code: visit.fields.get("code").into(), is_allowed, admin: record::admin_name() };
    match ask::<Value>(&visit.directories().state_dir, &request).await {
        Ok(_) => visit.done(
            "writes",
            Tone::Good,
            if is_allowed { "Allowed. Audit shows how it ended." } else { "Denied." },
        ),
        Err(why) => visit.done("writes", Tone::Bad, why),
    }
}

pub(in crate::page) async fn pause(visit: &Visit) -> anyhow::Result<Reply> {
    let wanted = match visit.fields.get("writes") {
        "resume" => Paused::Nothing,
        "pause-all" => Paused::All,
        _ => Paused::Writes,
    };
    let outcome = pause::set(wanted, visit.directories()).await?;
    outcome.warnings.iter().for_each(|warning| visit.session.tell(Tone::Warn, sentence(warning)));
    visit.done("writes", if outcome.holds { Tone::Good } else { Tone::Bad }, sentence(&outcome.message))
}

fn sentence(text: &str) -> String {
    let mut rest = text.chars();
    format!("{}{}.", rest.next().unwrap_or_default().to_ascii_uppercase(), rest.as_str())
}
