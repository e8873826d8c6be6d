//! The Writes page: the waiting writes, the standing approvals and the kill switch (LEGATE-SEC-019).

use std::time::Duration;

use legate_daemon::{AdminRequest, RequestError, send_request};
use legate_executor::WaitingWrite;
use legate_policy::{Paused, Policy};
use legate_protocol::Challenge;
use serde_json::{Value, json};

use super::sentence;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::reach::{approval_states, look_up};
use crate::{audit, pause};

const APPROVALS_PER_PAGE: usize = 50;
/// The kill switch is on this page, so a slow DNS server must not hold the page up for long.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

async fn waiting(request: &PageRequest) -> anyhow::Result<Vec<WaitingWrite>> {
    request.status().await.map_err(|error| anyhow::anyhow!("{error}"))?;
    Ok(send_request(&request.directories().state_dir, &AdminRequest::WaitingWrites).await?)
}

/// This page may be needed urgently, so it works without the agent and with broken files.
pub(in crate::page) async fn list(request: &PageRequest) -> anyhow::Result<Reply> {
    let (waiting, catalog) = (waiting(request).await, request.catalog());
    // A poll does not refresh the approvals.
    let approvals = match &catalog {
        Ok(catalog) if !request.is_poll => approvals(&catalog.policy, request).await,
        _ => json!({ "rows": [] }),
    };
    let context = json!({
        "waiting": waiting.iter().flatten().map(describe).collect::<Vec<_>>(),
        "no_agent": waiting.as_ref().err().map(|error| error.to_string()),
        "approvals": approvals, "unloaded": catalog.as_ref().err().map(|error| error.to_string()),
        "by_command": stopped_jobs(pause::by_command(request.directories())),
        "by_file": request.directories().config().agent().ok().and_then(|config| stopped_jobs(config.paused)),
        "by_broken_file": request.status().await.is_ok_and(|status| status.policy.stops_writes),
    });
    request.show("writes.html", context).await
}

async fn approvals(policy: &Policy, request: &PageRequest) -> Value {
    let all = policy
        .connections()
        .flat_map(|connection| (0..connection.standing().len()).map(move |index| (&**connection, index)));
    let all = Vec::from_iter(all);
    let (shown, pager) = page_of(&all, APPROVALS_PER_PAGE, request);
    let addresses = look_up(shown.iter().map(|(connection, _)| *connection), policy, LOOKUP_TIMEOUT).await;
    let rows = shown.chunk_by(|(one, _), (next, _)| one.name == next.name).flat_map(|group| {
        let states = approval_states(group[0].0, policy, &addresses);
        group.iter().map(move |&(connection, index)| {
            json!({ "connection": connection.name, "covers": connection.standing()[index].to_string(), "state": states[index] })
        })
    });
    json!({ "rows": Vec::from_iter(rows), "pager": pager })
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
        Err(error @ RequestError::Hung(_)) => {
            request.done("writes", Severity::Bad, format!("Nothing was decided: {error}."))
        }
        Err(error) => request.done("writes", Severity::Bad, sentence(&error.to_string())),
    }
}

pub(in crate::page) async fn pause(request: &PageRequest) -> anyhow::Result<Reply> {
    let wanted = match request.fields.get("writes") {
        "resume" => Paused::Nothing,
        "pause-all" => Paused::All,
        _ => Paused::Writes,
    };
    let outcome = pause::set(wanted, request.directories()).await?;
    outcome.warnings.iter().for_each(|warning| request.add_notice(Severity::Warn, sentence(warning)));
    request.done(
        "writes",
        if outcome.is_effective { Severity::Good } else { Severity::Bad },
        sentence(&outcome.message),
    )
}
