//! The route that receives webhook messages (LEGATE-SEC-024).
//!
//! No part of a message is used before its signature is verified. The body is used only for that
//! verification.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use legate_protocol::webhook::{self, Message, Rejection};
use serde_json::json;

use super::webhooks::decrypt_secret;
use crate::api::{Problem, body};
use crate::limits;
use crate::service::Service;
use crate::store::{StorageError, Webhook};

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
    let account_state = found.as_ref().map(|(account, _)| service.account_state(account));
    let budget = account_state
        .as_ref()
        .map_or(&service.unknown_webhook_uploads, |account_state| &account_state.messages);
    let body = body::read(body, limits::MAX_WEBHOOK_MESSAGE_BYTES, budget).await?;
    let [id, timestamp, signatures] =
        HEADERS.map(|name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default());
    // An unknown webhook gets the same response as a wrong signature, after the same work, so ids cannot be
    // probed.
    let keys = match &found {
        Some((account, webhook)) => webhook
            .secrets
            .iter()
            .filter_map(|secret| decrypt_secret(secret, &webhook.id, account, &service.cipher))
            .collect(),
        None => vec![webhook::new_key()],
    };
    Message { id, timestamp, signatures, body: &body }
        .verify(&keys, Timestamp::now().as_second())
        .map_err(rejected)?;
    drop(body);
    let (account, webhook) = found.ok_or_else(|| rejected(Rejection::Unsigned))?;
    if !service.rate_limiter.allows_webhook(&webhook.id) {
        return Err(Problem::rate_limited());
    }
    let (id, data) = (id.to_owned(), json!({ "name": webhook.name, "message_id": id }));
    let adding = service.plane.store().write_as(&account, move |db| {
        db.add_event("webhook.received", &webhook.id, Some(&id), &webhook.consumers, data)
            .map_err(StorageError::from)
    });
    if !adding.await? {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "duplicate",
            "A message with that id has been taken already.",
            "Do not send it again.",
        ));
    }
    service.announce_change();
    Ok(StatusCode::NO_CONTENT)
}

async fn find(service: &Service, id: String) -> Result<Option<(String, Webhook)>, StorageError> {
    let (store, key) = (service.plane.store(), id.clone());
    let Some(account) = store.read(move |tables| tables.account_of_webhook(&key)).await? else {
        return Ok(None);
    };
    Ok(store.read_as(&account, move |db| db.get(&id)).await?.map(|webhook| (account, webhook)))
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
