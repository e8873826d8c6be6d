//! Where webhooks' senders post. Nothing of a message is used before its signature holds, and its body never is (LEGATE-SEC-024).

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use super::webhooks::open;
use crate::api::{Problem, body};
use crate::limits;
use crate::service::Service;
use crate::service::signature::{self, Message, Rejection};
use crate::store::{Fault, Webhook};

pub(in crate::api) const PATH: &str = "/v1/hooks/{webhook}";
pub(in crate::api) const HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];

pub(in crate::api) async fn receive(
    State(service): State<Service>,
    id: Result<Path<String>, PathRejection>,
    request: Request,
) -> Response {
    let response = take(&service, id.map(|id| id.0).unwrap_or_default(), request).await.into_response();
    service.plane.metrics().count_request("receive_message", response.status().as_u16());
    response
}

async fn take(service: &Service, webhook: String, request: Request) -> Result<StatusCode, Problem> {
    let (head, body) = request.into_parts();
    let found = find(service, webhook).await?;
    let tenant = found.as_ref().map(|(account, _)| service.tenant(account));
    let budget = tenant.as_ref().map_or(&service.strangers_uploads, |tenant| &tenant.messages);
    let body = body::read(body, limits::MESSAGE_BYTES, budget).await?;
    let [id, timestamp, signatures] =
        HEADERS.map(|name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default());
    // A webhook that does not exist is answered like a wrong signature, after the same work.
    let keys = match &found {
        Some((account, webhook)) => webhook
            .secrets
            .iter()
            .filter_map(|secret| open(secret, &webhook.id, account, &service.seal))
            .collect(),
        None => vec![signature::new_key()],
    };
    Message { id, timestamp, signatures, body: &body }
        .verify(&keys, Timestamp::now().as_second())
        .map_err(rejected)?;
    drop(body);
    let (account, webhook) = found.ok_or_else(|| rejected(Rejection::Unsigned))?;
    if !service.rates.admits_webhook(&webhook.id) {
        return Err(Problem::too_fast());
    }
    let (id, data) = (id.to_owned(), json!({ "name": webhook.name, "message_id": id }));
    let adding = service.plane.writer().write_as(&account, move |owned| {
        owned.add_event("webhook.received", &webhook.id, Some(&id), &webhook.consumers, data)
    });
    if !adding.await? {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "duplicate",
            "A message with that id has been taken already.",
            "Do not send it again.",
        ));
    }
    service.tenant(&account).has_events.notify_waiters();
    Ok(StatusCode::NO_CONTENT)
}

async fn find(service: &Service, id: String) -> Result<Option<(String, Webhook)>, Fault> {
    let (reader, key) = (service.plane.reader(), id.clone());
    let Some(account) =
        reader.with(move |database| database.read(|tables| tables.account_of_webhook(&key))).await?
    else {
        return Ok(None);
    };
    Ok(reader.read_as(&account, move |owned| owned.get(&id)).await?.map(|webhook| (account, webhook)))
}

fn rejected(rejection: Rejection) -> Problem {
    let (status, code, cause, remedy) = match rejection {
        Rejection::Unsigned => (
            StatusCode::UNAUTHORIZED,
            "bad_signature",
            "No signature of this message holds.",
            "Check the URL and the secret, and sign the exact bytes that are sent.",
        ),
        Rejection::Stale => (
            StatusCode::BAD_REQUEST,
            "stale_timestamp",
            "Its timestamp is over five minutes from now.",
            "Sign each attempt anew, with the time in Unix seconds.",
        ),
        Rejection::BadId => (
            StatusCode::BAD_REQUEST,
            "invalid_request",
            "Its id is not 1 to 256 printable characters with no dot.",
            "Give it another.",
        ),
    };
    Problem::new(status, code, cause, remedy)
}
