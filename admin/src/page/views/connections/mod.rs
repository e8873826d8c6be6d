//! The Connections page: listing, rejecting, revoking and testing.

mod review;
mod tools;

use anyhow::ensure;
use legate_authoring::ConnectionEdit;
use legate_daemon::{ConnectionStatus, connection_statuses};
use legate_policy::Class;
use serde_json::json;

pub(in crate::page) use self::review::review;
pub(in crate::page) use self::tools::tools;
use super::{commit, texts};
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;
use crate::{decisions, local_job};

const PER_PAGE: usize = 50;

pub(in crate::page) async fn list(request: &PageRequest) -> anyhow::Result<Reply> {
    let (catalog, wanted) = match request.catalog() {
        Ok(catalog) => (catalog, request.fields.get("q").to_lowercase()),
        Err(error) => return unloaded(request, &error).await,
    };
    let all = connection_statuses(&catalog.policy, &catalog.proposals);
    let proposals = all.iter().filter_map(|(name, status)| {
        let pending = status.waiting?;
        Some(json!({ "name": name, "imported": pending.imported, "since": pending.since, "is_change": status.grant.is_some() }))
    });
    let granted: Vec<_> =
        all.iter().filter(|(name, status)| status.grant.is_some() && name.contains(&wanted)).collect();
    let (shown, pager) = page_of(&granted, PER_PAGE, request);
    let row = |(name, status): &(&&str, &ConnectionStatus<'_>)| {
        let grant = status.connection().map(|connection| {
            json!({
                "origins": texts(&connection.origins),
                "devices": connection.is_for_devices().then(|| catalog.policy.devices_of(connection).count()),
                "classes": connection.classes().into_iter().map(Class::as_str).collect::<Vec<_>>(),
                "standing": connection.standing().len(), "asks": connection.confirm.is_some(),
            })
        });
        json!({ "name": name, "status": status.label(), "grant": grant })
    };
    let context = json!({
        "proposals": proposals.collect::<Vec<_>>(), "rows": shown.iter().map(row).collect::<Vec<_>>(),
        "pager": pager, "q": request.fields.get("q"),
        "broken": Vec::from_iter(catalog.broken.iter().map(|problem| json!({ "text": problem.to_string(), "name": problem.file.file_stem().and_then(|stem| stem.to_str()).filter(|_| problem.file.parent().is_some_and(|folder| folder.ends_with("connections"))) }))),
    });
    request.show("connections.html", context).await
}

/// Shows a load error with a form to revoke. A running agent may still serve a connection that does not load
/// here.
async fn unloaded(request: &PageRequest, error: &anyhow::Error) -> anyhow::Result<Reply> {
    let files = request.directories().config().connection_files().unwrap_or_default();
    let names = files.iter().filter_map(|file| file.file_stem()?.to_str());
    let names: Vec<_> =
        names.filter(|name| request.fields.given("name").is_none_or(|wanted| wanted == *name)).collect();
    request.show("unloaded.html", json!({ "error": error.to_string(), "names": names })).await
}

pub(in crate::page) async fn reject(request: &PageRequest) -> anyhow::Result<Reply> {
    let name = request.fields.get("name");
    decisions::reject(name, Some(request.fields.get("digest")), request.directories()).await?;
    request.done(
        "connections",
        Severity::Good,
        format!(
            "Rejected. The platform can still propose something else for {name}, unless you revoke the name."
        ),
    )
}

pub(in crate::page) async fn revoke(request: &PageRequest) -> anyhow::Result<Reply> {
    let name = request.fields.get("name");
    ensure!(request.fields.given("sure").is_some(), "tick the box to revoke `{name}`");
    let edit = ConnectionEdit::open(&request.directories().config(), name)?;
    match decisions::revoke(name, request.directories()).await?.and_then(|written| written.to_commit) {
        None => request.done(
            "connections",
            Severity::Good,
            format!("{name} is revoked. Its secrets are still in their store."),
        ),
        Some(text) => {
            request.session.add_notice(
                Severity::Bad,
                format!("{name} stays in use until this is committed. The kill switch can stop its writes in the meantime."),
            );
            commit::show(request, Some(name), edit.file(), &edit.diff(&text), &text).await
        }
    }
}

pub(in crate::page) async fn test(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, device) = (request.fields.get("name"), request.fields.given("device"));
    let (tone, text) =
        match local_job::test(name.into(), device.map(str::to_owned), request.directories()).await {
            Ok((called, Ok(status))) => {
                (Severity::Good, format!("It works: {called} answered with status {status}."))
            }
            Ok((called, Err(error))) => (Severity::Bad, format!("The test, {called}, failed: {error}")),
            Err(error) => (Severity::Bad, format!("{error:#}")),
        };
    request.done(link("connection", [("name", name)]), tone, text)
}
