//! Connections: the list, and rejecting, revoking and testing.

mod review;
mod tools;

use anyhow::ensure;
use legate_authoring::ConnectionEdit;
use legate_policy::Class;
use serde_json::json;

pub(in crate::page) use self::review::review;
pub(in crate::page) use self::tools::tools;
use super::{commit, texts};
use crate::catalogue::{Standing, standings};
use crate::manage::{decide, trial};
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::visit::{Visit, link};

const PER_PAGE: usize = 50;

pub(in crate::page) async fn list(visit: &Visit) -> anyhow::Result<Reply> {
    let (books, wanted) = match visit.books() {
        Ok(books) => (books, visit.fields.get("q").to_lowercase()),
        Err(why) => return unloaded(visit, &why).await,
    };
    let all = standings(&books.policy, &books.proposals);
    let proposals = all.iter().filter_map(|(name, standing)| {
        let staged = standing.waiting?;
        Some(json!({ "name": name, "imported": staged.imported, "since": staged.since, "is_change": standing.grant.is_some() }))
    });
    let granted: Vec<_> =
        all.iter().filter(|(name, standing)| standing.grant.is_some() && name.contains(&wanted)).collect();
    let (shown, pager) = page_of(&granted, PER_PAGE, visit);
    let row = |(name, standing): &(&&str, &Standing<'_>)| {
        let grant = standing.connection().map(|connection| {
            json!({
                "origins": texts(&connection.origins),
                "devices": connection.is_for_devices().then(|| books.policy.devices_of(connection).count()),
                "classes": connection.classes().into_iter().map(Class::as_str).collect::<Vec<_>>(),
                "standing": connection.standing().len(), "asks": connection.asking.is_some(),
            })
        });
        json!({ "name": name, "status": standing.status(), "grant": grant })
    };
    let context = json!({
        "proposals": proposals.collect::<Vec<_>>(), "rows": shown.iter().map(row).collect::<Vec<_>>(),
        "pager": pager, "q": visit.fields.get("q"),
        "broken": Vec::from_iter(books.broken.iter().map(|problem| json!({ "text": problem.to_string(), "name": problem.file.file_stem().and_then(|stem| stem.to_str()).filter(|_| problem.file.parent().is_some_and(|folder| folder.ends_with("connections"))) }))),
    });
    visit.show("connections.html", context).await
}

/// A running agent may still serve what does not load here, so revoking stays at hand.
async fn unloaded(visit: &Visit, why: &anyhow::Error) -> anyhow::Result<Reply> {
    let files = visit.directories().config().connection_files().unwrap_or_default();
    let names = files.iter().filter_map(|file| file.file_stem()?.to_str());
    let names: Vec<_> =
        names.filter(|name| visit.fields.given("name").is_none_or(|wanted| wanted == *name)).collect();
    visit.show("unloaded.html", json!({ "error": why.to_string(), "names": names })).await
}

pub(in crate::page) async fn reject(visit: &Visit) -> anyhow::Result<Reply> {
    let name = visit.fields.get("name");
    decide::reject(name, Some(visit.fields.get("digest")), visit.directories()).await?;
    visit.done(
        "connections",
        Tone::Good,
        format!(
            "Rejected. The platform can still propose something else for {name}, unless you revoke the name."
        ),
    )
}

pub(in crate::page) async fn revoke(visit: &Visit) -> anyhow::Result<Reply> {
    let name = visit.fields.get("name");
    ensure!(visit.fields.given("sure").is_some(), "tick the box to revoke `{name}`");
    let edit = ConnectionEdit::open(&visit.directories().config(), name)?;
    match decide::revoke(name, visit.directories()).await?.and_then(|written| written.to_commit) {
        None => visit.done(
            "connections",
            Tone::Good,
            format!("{name} is revoked. Its secrets are still in their store."),
        ),
        Some(text) => {
            visit.session.tell(
                Tone::Bad,
                format!("{name} serves until this is committed. The kill switch stops its writes meanwhile."),
            );
            commit::show(visit, Some(name), edit.file(), &edit.diff(&text), &text).await
        }
    }
}

pub(in crate::page) async fn test(visit: &Visit) -> anyhow::Result<Reply> {
    let (name, device) = (visit.fields.get("name"), visit.fields.given("device"));
    let (tone, text) = match trial::test(name.into(), device.map(str::to_owned), visit.directories()).await {
        Ok((called, Ok(status))) => {
            (Tone::Good, format!("It works: {called} answered with status {status}."))
        }
        Ok((called, Err(why))) => (Tone::Bad, format!("The test, {called}, failed: {why}")),
        Err(why) => (Tone::Bad, format!("{why:#}")),
    };
    visit.done(link("connection", [("name", name)]), tone, text)
}
