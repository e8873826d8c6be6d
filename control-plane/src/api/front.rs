//! What every request with a token goes through, in order: the token, its scope, the limits, and its `Idempotency-Key` (LEGATE-SEC-023).

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use bytes::Bytes;
use http::Method;

use super::operation::Operation;
use super::{Context, Problem, body, idempotency};
use crate::service::Service;

type Ids = Result<Path<Vec<String>>, PathRejection>;

pub(super) fn serving(operation: Operation) -> MethodRouter<Service> {
    let (filter, operation) =
        (MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET), Arc::new(operation));
    on(filter, async move |State(service): State<Service>, ids: Ids, request: Request| {
        let response = serve(&operation, &service, ids, request).await.into_response();
        service.plane.metrics().count_request(operation.name, response.status().as_u16());
        response
    })
}

async fn serve(
    operation: &Arc<Operation>,
    service: &Service,
    ids: Ids,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let (hash, token) = Context::authenticate(service, &head.headers)?;
    if !service.rates.admits_token(token.number) {
        return Err(Problem::too_fast());
    }
    operation.need.check(&token)?;
    let cx = Context::new(service, (hash, token), head.headers, ids.map_err(|_| Problem::no_route())?.0)?;
    let input = match head.method {
        Method::POST => {
            body::read(body, operation.largest_body, &service.tenant(&cx.token.account).uploads).await?
        }
        _ => Bytes::copy_from_slice(head.uri.query().unwrap_or_default().as_bytes()),
    };
    match cx.headers.get(idempotency::HEADER).filter(|_| operation.method != Method::GET).cloned() {
        Some(key) => idempotency::once(operation.clone(), cx, &key, input).await,
        None => (operation.run)(cx, input).await,
    }
}
