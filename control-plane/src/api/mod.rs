//! The HTTP routes, and the token that guards all but the agents' own.

mod connections;
mod job_json;
mod problem;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use legate_protocol::{Budget, Lease};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub(crate) use self::problem::Problem;
use crate::link::{self, Gateway};
use crate::token::{self, TokenHash};
use crate::{Plane, Refusal, limits, login};

/// Reading or writing more JSON than this would hold up the links that share the thread.
const INLINE_JSON_BYTES: usize = 256 * 1024;

#[derive(Clone)]
struct Api {
    plane: Plane,
    upload_bytes: Budget,
}

pub(crate) fn router(gateway: Gateway, api_token: TokenHash) -> Router {
    let api = Router::new()
        .route("/v1/agents", get(list_agents))
        .route("/v1/agents/{id}/jobs", post(run_job))
        .route("/v1/agents/{id}/jobs/{job}", get(find_job))
        .route("/v1/agents/{id}/inventory", get(connections::inventory))
        .route("/v1/agents/{id}/proposals/{name}", post(connections::propose))
        .route("/v1/agents/{id}/waiting", get(connections::waiting))
        .route("/v1/agents/{id}/waiting/{job}/release", post(connections::release))
        .fallback(async || Problem::no_route())
        .method_not_allowed_fallback(async || Problem::wrong_method())
        .layer(middleware::from_fn_with_state(api_token, require_token))
        .with_state(Api { plane: gateway.plane.clone(), upload_bytes: Budget::new(limits::UPLOAD_BYTES) });
    Router::new()
        .route("/v1/link", get(link::accept))
        .route("/v1/enroll", post(login::enrol))
        .method_not_allowed_fallback(async || Problem::wrong_method())
        .with_state(gateway)
        .merge(api)
}

async fn require_token(State(expected): State<TokenHash>, request: Request, next: Next) -> Response {
    if token::bearer(request.headers()).is_some_and(|token| expected.matches(token)) {
        next.run(request).await
    } else {
        Problem::bad_api_token().into_response()
    }
}

async fn list_agents(State(api): State<Api>) -> Result<Response, Problem> {
    let agents = spawn_blocking(move || api.plane.agents()).await.map_err(|_| Problem::internal())??;
    Ok(Json(json!({ "agents": agents })).into_response())
}

async fn find_job(
    State(api): State<Api>,
    ids: Result<Path<(String, String)>, PathRejection>,
) -> Result<Response, Problem> {
    let Path((agent_id, id)) = ids.map_err(|_| Problem::no_route())?;
    let id = id.try_into().map_err(|_| Problem::no_record())?;
    Ok(Json(api.plane.find(&agent_id, &id).await?.ok_or_else(Problem::no_record)?).into_response())
}

async fn run_job(
    State(api): State<Api>,
    agent_id: Result<Path<String>, PathRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let Path(agent_id) = agent_id.map_err(|_| Refusal::UnknownAgent)?;
    let request = {
        let mut lease = api.upload_bytes.empty_lease();
        let upload = timeout(limits::UPLOAD_TIME, read_upload(body, &mut lease));
        let json = upload.await.map_err(|_| Problem::slow_upload())??;
        convert(json.len(), move || job_json::parse_request(&json)).await??
    };
    let reply = api.plane.run(&agent_id, request).await?;
    convert(reply.body.len(), move || job_json::render_reply(&reply)).await
}

async fn read_upload(mut body: Body, lease: &mut Lease) -> Result<Vec<u8>, Problem> {
    if body.size_hint().lower() > limits::JOB_JSON_BYTES as u64 {
        return Err(Refusal::TooLarge.into());
    }
    let mut json = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Problem::bad_job("The request's body was cut short."))?;
        let Some(chunk) = frame.data_ref() else { continue };
        if json.len() + chunk.len() > limits::JOB_JSON_BYTES {
            return Err(Refusal::TooLarge.into());
        }
        if !lease.grow_by(chunk.len()) {
            return Err(Problem::too_many_uploads());
        }
        json.extend_from_slice(chunk);
    }
    Ok(json)
}

/// Does `work` on so many `bytes`, on a thread of its own if they are many.
async fn convert<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Problem> {
    if bytes <= INLINE_JSON_BYTES {
        Ok(work())
    } else {
        spawn_blocking(work).await.map_err(|_| Problem::internal())
    }
}
