//! The routes for proposals, the inventory, and writes that wait for a person.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use legate_protocol::Release;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Api, Problem};
use crate::{Inventory, Proposal, Refusal, WaitingWrite, limits};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signature {
    expires_at: u64,
    signature: String,
}

/// The agent's JSON passes through unparsed, so these cannot be `json!`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Listing {
    Instances(Vec<Inventory>),
    Answers(Vec<Proposal>),
    Waiting(Vec<WaitingWrite>),
}

pub(super) async fn inventory(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Response, Problem> {
    let Path(id) = id.map_err(|_| Refusal::UnknownAgent)?;
    Ok(Json(Listing::Instances(api.plane.inventories(&id).await?)).into_response())
}

pub(super) async fn waiting(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Response, Problem> {
    let Path(id) = id.map_err(|_| Refusal::UnknownAgent)?;
    Ok(Json(Listing::Waiting(api.plane.waiting(&id).await?)).into_response())
}

pub(super) async fn propose(
    State(api): State<Api>,
    ids: Result<Path<(String, String)>, PathRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let Path((id, name)) = ids.map_err(|_| Problem::no_route())?;
    Ok(Json(Listing::Answers(api.plane.propose(&id, &name, &read(body).await?).await?)).into_response())
}

pub(super) async fn release(
    State(api): State<Api>,
    ids: Result<Path<(String, String)>, PathRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let Path((agent, job)) = ids.map_err(|_| Problem::no_route())?;
    let Signature { expires_at, signature } =
        serde_json::from_slice(&read(body).await?).map_err(|_| Problem::bad_release())?;
    let id = job.try_into().map_err(|_| Refusal::NotWaiting)?;
    Ok(Json(api.plane.release(&agent, Release { id, expires_at, signature }).await?).into_response())
}

async fn read(body: Body) -> Result<Bytes, Problem> {
    let read = timeout(limits::UPLOAD_TIME, axum::body::to_bytes(body, limits::QUESTION_BYTES));
    Ok(read.await.map_err(|_| Problem::slow_upload())?.map_err(|_| Refusal::TooLarge)?)
}
