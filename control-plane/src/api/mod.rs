//! The HTTP API. `routes.rs` lists it, and the router and the OpenAPI document are both made from that list.

mod body;
mod context;
mod front;
mod idempotency;
mod job_json;
mod mcp;
mod openapi;
mod operation;
mod paging;
mod problem;
mod resources;
mod routes;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::header::CONTENT_TYPE;

pub(crate) use self::context::Context;
pub(crate) use self::job_json::JobReply;
pub use self::openapi::openapi;
pub(crate) use self::problem::Problem;
use crate::link::{self, Gateway};
use crate::service::Service;
use crate::{Refusal, login};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn router(gateway: Gateway, service: Service) -> Router {
    let document = bytes::Bytes::from(openapi().to_string());
    let api = routes::all()
        .into_iter()
        .fold(Router::new(), |router, operation| router.route(operation.path, front::serving(operation)));
    let api = api
        .route("/healthz", get(health))
        .route("/v1/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], document)))
        .route(resources::hooks::PATH, post(resources::hooks::receive))
        // A stranger is not told which paths exist.
        .fallback(async |State(service): State<Service>, request: Request| {
            Context::authenticate(&service, request.headers()).err().unwrap_or_else(Problem::no_route)
        })
        .with_state(service);
    let links = Router::new()
        .route("/v1/link", get(link::accept))
        .route("/v1/enroll", post(login::enrol))
        .with_state(gateway);
    api.merge(links).method_not_allowed_fallback(async || Problem::wrong_method())
}

/// For `[observe]`.
pub(crate) fn observer(service: Service) -> Router {
    let metrics = async |State(service): State<Service>| {
        ([(CONTENT_TYPE, OPEN_METRICS)], service.plane.metrics().render(&service.plane))
    };
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics)).with_state(service)
}

/// It serves, and can read its database.
async fn health(State(service): State<Service>) -> Result<impl IntoResponse, Problem> {
    if service.plane.stopping().is_cancelled() {
        return Err(Refusal::ShuttingDown.into());
    }
    service.active_token(crate::token::TokenHash::of(""))?;
    Ok("ok\n")
}
