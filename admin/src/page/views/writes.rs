//! The Writes page: the waiting writes, the standing approvals and the kill switch (LEGATE-SEC-019).

use legate_daemon::{AdminRequest, send_request};
use legate_executor::WaitingWrite;
use legate_policy::Paused;
use legate_protocol::Challenge;
use serde_json::{Value, json};

use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::{audit, pause};

const APPROVALS_PER_PAGE: usize = 50;

async fn waiting(request: &PageRequest) -> anyhow::Result<Vec<WaitingWrite>> {
    request.status().await.map_err(|error| anyhow::anyhow!("{error}"))?;
    send_request(&request.directories().state_dir, &AdminRequest::WaitingWrites).await
}

/// This page may be needed urgently, so it works without the agent and with broken files.
pub(in crate::page) async fn list(request: &PageRequest) -> anyhow::Result<Reply> {
    let (waiting, catalog) = (waiting(request).await, request.catalog());
    let connections = catalog
        .iter()
        .flat_map(|catalog| catalog.policy.connections())
        .filter(|connection| !connection.has_expired());
    let approvals: Vec<_> = connections
        .flat_map(|connection| connection.standing().iter().map(|standing| (&connection.name, standing)))
        .collect();
    let (approvals, pager) = page_of(&approvals, APPROVALS_PER_PAGE, request);
    let context = json!({
        "waiting": waiting.iter().flatten().map(describe).collect::<Vec<_>>(),
        "no_agent": waiting.as_ref().err().map(|error| error.to_string()),
        "approvals": Vec::from_iter(approvals.iter().map(|(name, standing)| json!({ "connection": name, "covers": standing.to_string() }))),
        "pager": pager, "unloaded": catalog.as_ref().err().map(|error| error.to_string()),
        "by_command": stopped_jobs(pause::by_command(request.directories())),
        "by_file": request.directories().config().agent().ok().and_then(|config| stopped_jobs(config.paused)),
        "by_broken_file": request.status().await.is_ok_and(|status| status.policy.stops_writes),
    });
    request.show("writes.html", context).await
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

/// Shows one write in full. Only this page has the button that allows the write.
pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let Some(write) =
        waiting(request).await?.into_iter().find(|write| write.code == request.fields.get("code"))
    else {
        return request.done("writes", Severity::Warn, "That write no longer waits.");
    };
    let body = write.request.body().unwrap_or_default();
    let text = str::from_utf8(&body).map_or_else(|_| body.escape_ascii().to_string(), str::to_owned);
    request.show("write.html", json!({ "write": describe(&write), "bytes": body.len(), "lines": text.lines().count(), "body": text })).await
}

pub(in crate::page) async fn decide(request: &PageRequest) -> anyhow::Result<Reply> {
    let is_allowed = request.fields.get("answer") == "allow";
    let decision = AdminRequest::Decide {
        code: request.fields.get("code").into(),
        is_allowed,
        admin: audit::admin_name(),
    };
    match send_request::<Value>(&request.directories().state_dir, &decision).await {
        Ok(_) => request.done(
            "writes",
            Severity::Good,
            if is_allowed { "Allowed. The Audit page shows the write's result." } else { "Denied." },
        ),
        Err(error) => request.done("writes", Severity::Bad, error),
    }
}

pub(in crate::page) async fn pause(request: &PageRequest) -> anyhow::Result<Reply> {
    let wanted = match request.fields.get("writes") {
        "resume" => Paused::Nothing,
        "pause-all" => Paused::All,
        _ => Paused::Writes,
    };
    let outcome = pause::set(wanted, request.directories()).await?;
    outcome.warnings.iter().for_each(|warning| request.session.add_notice(Severity::Warn, sentence(warning)));
    request.done(
        "writes",
        if outcome.is_effective { Severity::Good } else { Severity::Bad },
        sentence(&outcome.message),
    )
}

fn sentence(text: &str) -> String {
    let mut rest = text.chars();
    format!("{}{}.", rest.next().unwrap_or_default().to_ascii_uppercase(), rest.as_str())
}
