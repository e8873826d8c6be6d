//! Monitors, and their outcomes.

use jiff::Timestamp;
use legate_protocol::Check;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{check_quota, consumers};
use crate::api::operation::{Created, Json, Nothing};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::limits;
use crate::names::{Consumer, Name};
use crate::store::{Action, Approval, Connection, Monitor, Offer, Order, Owned, Record, Run};

const SECONDS: std::ops::RangeInclusive<u32> = 5..=86_400;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewMonitor {
    name: Name,
    /// The connection's id.
    connection: String,
    /// One of the connection's named checks, or an EVM connection's `health`.
    action: Option<String>,
    /// In place of `action`, where the connection takes raw requests.
    check: Option<Check>,
    device: Option<String>,
    #[schemars(range(min = 5, max = 86_400))]
    every_seconds: u32,
    /// Who is told of its events.
    #[serde(default)]
    consumers: Vec<Consumer>,
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<Monitor>>, Problem> {
    cx.read(move |owned| paging.records(&[], Order::OldestFirst, owned)).await.map(Json)
}

pub(in crate::api) async fn show(cx: Context, _: Nothing) -> Result<Json<Monitor>, Problem> {
    cx.named().await.map(Json)
}

pub(in crate::api) async fn create(cx: Context, new: NewMonitor) -> Result<Created<Monitor>, Problem> {
    if !SECONDS.contains(&new.every_seconds) {
        return Err(Problem::invalid("`every_seconds` is from 5 to 86400."));
    }
    let monitor = Monitor {
        id: cx.new_id(Monitor::PREFIX),
        name: new.name.0,
        connection: new.connection,
        action: new.action,
        check: new.check,
        device: new.device,
        every_seconds: new.every_seconds,
        runs_as: cx.consumer.clone(),
        consumers: consumers(new.consumers)?,
        due_at: Some(Timestamp::now().as_second()),
        paused_because: None,
        verdict: None,
        credential_faults: 0,
    };
    let add = move |owned: &Owned<'_>| {
        if let Some(earlier) = owned.get(&monitor.id)? {
            return Ok(earlier);
        }
        check_runnable(&monitor, &Context::must_have::<Connection>(&monitor.connection, owned)?.offer)?;
        check_quota::<Monitor>(limits::ACCOUNT_MONITORS, owned)?;
        Ok(owned.put(&monitor).map(|()| monitor)?)
    };
    cx.write(add).await.map(Created)
}

fn check_runnable(monitor: &Monitor, offer: &Offer) -> Result<(), Problem> {
    let gives_a_verdict = |action: &Action| {
        action.is_read()
            && (action.is_check || action.name == "health" && offer.protocol.as_deref() == Some("evm"))
    };
    match (&monitor.action, &monitor.check) {
        _ if offer.status != Approval::Approved => Err(Problem::not_approved()),
        (Some(name), None) if offer.action(name).is_some_and(gives_a_verdict) => Ok(()),
        (None, Some(check)) if offer.raw_http => {
            check.validate().map_err(|why| Problem::invalid(format!("The check is not valid: {why}.")))
        }
        _ => Err(Problem::invalid(
            "A monitor has an `action` that is a check or, where the connection takes raw requests, a `check`.",
        )),
    }
}

pub(in crate::api) async fn delete(cx: Context, _: Nothing) -> Result<(), Problem> {
    cx.change(|monitor: Monitor, _, owned| Ok(owned.remove(&monitor)?)).await
}

pub(in crate::api) async fn pause(cx: Context, _: Nothing) -> Result<Json<Monitor>, Problem> {
    cx.change(|monitor, _, owned| {
        save(Monitor { due_at: None, paused_because: Some("requested".into()), ..monitor }, owned)
    })
    .await
}

pub(in crate::api) async fn resume(cx: Context, _: Nothing) -> Result<Json<Monitor>, Problem> {
    let now = Timestamp::now().as_second();
    cx.change(move |monitor: Monitor, _, owned| {
        save(
            Monitor {
                due_at: monitor.due_at.or(Some(now)),
                paused_because: None,
                credential_faults: 0,
                ..monitor
            },
            owned,
        )
    })
    .await
}

fn save(monitor: Monitor, owned: &Owned<'_>) -> Result<Json<Monitor>, Problem> {
    Ok(owned.put(&monitor).map(|()| Json(monitor))?)
}

pub(in crate::api) async fn runs(cx: Context, paging: Paging) -> Result<Json<Page<Run>>, Problem> {
    let monitor: Monitor = cx.named().await?;
    cx.read(move |owned| paging.records(&[("monitor", Some(&monitor.id))], Order::NewestFirst, owned))
        .await
        .map(Json)
}
