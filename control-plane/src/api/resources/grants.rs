//! Grants. Without one a consumer can do nothing (LEGATE-SEC-023).

use http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::check_quota;
use super::connections::Filtered;
use crate::api::operation::{Created, Json, Nothing};
use crate::api::paging::Page;
use crate::api::{Context, Problem};
use crate::limits;
use crate::names::Consumer;
use crate::service::holdings::Holdings;
use crate::store::{Approval, Connection, Grant, Order, Owned, Record, Use, UseKind};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewGrant {
    /// The connection's id.
    connection: String,
    consumer: Consumer,
    /// Each by its name; there is no wildcard.
    #[schemars(length(min = 1))]
    actions: Vec<String>,
    /// Within 366 days.
    expires_at: Timestamp,
}

pub(in crate::api) async fn list(cx: Context, query: Filtered) -> Result<Json<Page<Grant>>, Problem> {
    cx.read(move |owned| query.page(Order::OldestFirst, owned)).await
}

pub(in crate::api) async fn create(cx: Context, new: NewGrant) -> Result<Created<Grant>, Problem> {
    let (NewGrant { connection, consumer, mut actions, expires_at }, now) = (new, Timestamp::now());
    if actions.is_empty() || expires_at <= now || expires_at > now + limits::LONGEST_RIGHT {
        return Err(Problem::invalid(
            "A grant needs some `actions`, and an `expires_at` within the next 366 days.",
        ));
    }
    actions.sort();
    actions.dedup();
    let grant = Grant {
        id: cx.new_id(Grant::PREFIX),
        connection,
        consumer: consumer.0,
        actions,
        created_at: now,
        expires_at,
    };
    let line = line_about(&grant, "grant", &cx);
    // One transaction, so that two grants cannot each pass beside the other.
    let add = move |owned: &Owned<'_>| {
        if let Some(earlier) = owned.get(&grant.id)? {
            return Ok(earlier);
        }
        check_offered(&grant, &Context::must_have(&grant.connection, owned)?)?;
        // A renewal takes the place of what has run out.
        owned
            .find::<Grant>("connection", &grant.connection)?
            .iter()
            .filter(|old| old.has_surely_expired(now, owned.clock))
            .try_for_each(|old| owned.remove(old))?;
        check_quota::<Grant>(limits::ACCOUNT_GRANTS, owned)?;
        owned.put(&grant)?;
        check_safe(&grant.consumer, owned)?;
        Ok(owned.put(&line).map(|()| grant)?)
    };
    cx.write(add).await.map(Created)
}

fn check_offered(grant: &Grant, connection: &Connection) -> Result<(), Problem> {
    match grant.actions.iter().find(|name| connection.offer.action(name).is_none()) {
        _ if connection.offer.status != Approval::Approved => Err(Problem::not_approved()),
        Some(name) => {
            let remedy = "Take the names from the connection's `actions`.";
            Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "unknown_action",
                format!("The connection has no action {:?}.", format!("{name:.128}")),
                remedy,
            ))
        }
        None => Ok(()),
    }
}

pub(super) fn check_safe(consumer: &str, owned: &Owned<'_>) -> Result<(), Problem> {
    Holdings::of(consumer, owned)?
        .leak()
        .map_or(Ok(()), |how| Err(Problem::leak(StatusCode::CONFLICT, consumer, &how)))
}

fn line_about(grant: &Grant, change: &str, cx: &Context) -> Use {
    Use {
        detail: Some(format!("{}: {}", grant.consumer, grant.actions.join(" "))),
        ..cx.history_line(UseKind::Change, &grant.connection, change)
    }
}

pub(in crate::api) async fn revoke(cx: Context, _: Nothing) -> Result<(), Problem> {
    cx.change(|grant: Grant, cx, owned| {
        Ok(owned.remove(&grant).and_then(|()| owned.put(&line_about(&grant, "revoke", cx)))?)
    })
    .await?;
    cx.service.calls.cancel(|grant| grant.id == cx.id(0));
    Ok(())
}
