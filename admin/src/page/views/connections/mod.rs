//! The Connections page: listing, rejecting, revoking, testing and storing a secret.

mod create;
mod edit;
mod review;
mod settings;
mod tools;

use std::time::Duration;

use anyhow::{Context, ensure};
use legate_daemon::{AdminRequest, ConnectionStatus, connection_statuses, send_request};
use legate_policy::{Class, SecretRef};
use legate_resolvers::Secret;
use serde_json::json;

pub(in crate::page) use self::create::create;
pub(in crate::page) use self::edit::edit;
pub(in crate::page) use self::review::review;
pub(in crate::page) use self::tools::tools;
use super::{commit, sentence, texts};
use crate::connection_test::{self, TestResult};
use crate::decisions::SaveOutcome;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;
use crate::policy_edit::PolicyEdit;
use crate::reach::{approval_states, look_up};
use crate::{decisions, secrets};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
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
    let with_approvals = shown.iter().filter_map(|(_, status)| Some(&**status.connection()?));
    let with_approvals =
        with_approvals.filter(|connection| !request.is_poll && !connection.standing().is_empty());
    let addresses = look_up(with_approvals, &catalog.policy, LOOKUP_TIMEOUT).await;
    let changed_tools = request.status().await.ok().map(|status| &status.changed_tools);
    let row = |(name, status): &(&&str, &ConnectionStatus<'_>)| {
        let grant = status.connection().map(|connection| {
            json!({
                "origins": texts(&connection.origins),
                "devices": connection.is_for_devices().then(|| catalog.policy.devices_of(connection).count()),
                "classes": connection.classes().into_iter().map(Class::as_str).collect::<Vec<_>>(),
                "standing": approval_states(connection, &catalog.policy, &addresses).iter().filter(|state| state.may_run()).count(),
 "asks": connection.confirm.is_some(),
            })
        });
        json!({ "name": name, "status": status.label(), "grant": grant, "has_changed_tools": changed_tools.is_some_and(|all| all.contains_key(**name)) })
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
    let message = format!("{name} is revoked. Its secrets are still in their store.");
    let Some((edit, tombstone)) = decisions::draft_revocation(name, request.directories())? else {
        return request.done("connections", Severity::Good, message);
    };
    let outcome = decisions::revoke(&edit, &tombstone, request.directories()).await?;
    if let SaveOutcome::ReadOnly = outcome {
        request.add_notice(
            Severity::Bad,
            format!("{name} stays in use until this is committed. The kill switch can stop its writes in the meantime."),
        );
    }
    commit::finish(&outcome, &PolicyEdit::of_connection(&edit, &tombstone), "connections", &message, request)
        .await
}

pub(in crate::page) async fn test(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, device) = (request.fields.get("name"), request.fields.get("device"));
    announce_test(name, request.fields.given("device"), request).await;
    Ok(Reply::SeeOther(link("connection", [("name", name), ("device", device)])))
}

/// Tests the connection, and shows the result on the next page.
async fn announce_test(name: &str, device: Option<&str>, request: &PageRequest) {
    let (tone, text) =
        match connection_test::run(name, device.map(str::to_owned), request.directories()).await {
            Ok(TestResult { called, verdict: Ok(status), caveat: None }) => {
                (Severity::Good, format!("It works: {called} answered with status {status}."))
            }
            Ok(TestResult { called, verdict: Ok(status), caveat: Some(caveat) }) => (
                Severity::Warn,
                format!("The test proves little: {called} answered with status {status}, but {caveat}."),
            ),
            Ok(TestResult { called, verdict: Err(error), caveat }) => (
                Severity::Bad,
                format!("The test, {called}, failed: {error}. {}", caveat.map(sentence).unwrap_or_default()),
            ),
            Err(error) => (Severity::Bad, format!("Not tested: {error:#}.")),
        };
    request.add_notice(tone, text);
}

/// Stores the field `secret_value` at `reference`. The value is never shown or kept.
async fn put_secret(reference: &SecretRef, may_replace: bool, request: &PageRequest) -> anyhow::Result<()> {
    let value = request.fields.untrimmed("secret_value");
    ensure!((1..=secrets::MAX_SECRET_BYTES).contains(&value.len()), "paste a secret of up to 64 KiB");
    secrets::put(reference, may_replace, || Ok(Secret::new(value)), request.directories())
        .await?
        .map_err(anyhow::Error::msg)?;
    request.add_notice(Severity::Good, format!("The secret is stored at {reference}."));
    Ok(())
}

/// Stores a new value for one secret of a connection.
pub(in crate::page) async fn store_secret(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, catalog) = (request.fields.get("name"), request.catalog()?);
    let connection = catalog.status_of(name)?.connection().context("this connection is not approved")?;
    let reference =
        connection.credential.secrets.values().find(|own| own.to_string() == request.fields.get("reference"));
    let reference =
        reference.context("the connection no longer uses this reference, so nothing was stored")?;
    put_secret(reference, true, request).await?;
    // A test with the cached value would say nothing about the new one.
    let clear = AdminRequest::ClearCache { store: Some(reference.location().store().into()) };
    send_request::<usize>(&request.directories().state_dir, &clear).await.ok();
    if connection.test.is_some() && !connection.is_for_devices() {
        announce_test(name, None, request).await;
    }
    Ok(Reply::SeeOther(link("connection", [("name", name)])))
}
