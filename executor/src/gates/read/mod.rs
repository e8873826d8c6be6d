//! Gate 10: reads the response within its size limit, decodes it and redacts it (LEGATE-SEC-007).

mod body;
mod headers;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use legate_allowlist::Method;
use legate_policy::Connection;
use legate_protocol::{HttpResponse, Reservation};
use legate_redact::{Redacted, Redactor};

pub(crate) use self::body::{BodyReader, decode, too_large};
use super::send::{InFlight, ResponseHead};
use crate::leak_warnings::Leak;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// The part of a target's response that the platform gets.
pub(crate) struct JobResponse {
    pub(crate) http: HttpResponse,
    pub(crate) body: Redacted,
    pub(crate) redactions: u64,
    pub(crate) dropped_headers: Vec<String>,
}

/// Reads the response. `reserved` is how many bytes of `memory` are already reserved for the body.
pub(crate) async fn response(
    in_flight: InFlight<'_>,
    resources: &Resources,
    memory: &mut Reservation,
    reserved: usize,
) -> Result<JobResponse, Refusal> {
    let InFlight { request, head: ResponseHead { response, mut socket, pool_key } } = in_flight;
    let (parts, mut incoming) = response.into_parts();

    let mut reader = BodyReader::new(request.connection.max_response_bytes, memory, reserved);
    reader.expect(hyper::body::Body::size_hint(&incoming).lower())?;
    while let Some(chunk) = socket.next_chunk(&mut incoming).await? {
        reader.push(&chunk)?;
    }
    resources.pool.give_back(pool_key, socket);
    let body = reader.redact(&parts.headers, &request.redactor).await?;

    // In these responses, `Content-Length` describes a body that was not sent, so the target's value is kept.
    let has_no_body = request.method == Method::Head
        || matches!(parts.status, StatusCode::NOT_MODIFIED | StatusCode::NO_CONTENT);
    let length = (!has_no_body).then_some(body.as_bytes().len());
    let mut kept = headers::keep(&parts.headers, length, request.connection, &request.redactor)?;
    if body.had_secret() || kept.had_secret {
        resources.leak_warnings.report(request.connection, Leak::InResponse);
    }

    kept.dropped.extend_from_slice(&request.dropped);
    kept.dropped.sort();
    kept.dropped.dedup();
    Ok(JobResponse {
        http: HttpResponse { status: parts.status.as_u16(), headers: kept.headers },
        redactions: body.redactions() + kept.redactions,
        body,
        dropped_headers: kept.dropped,
    })
}

impl JobResponse {
    /// Wraps JSON that the agent built from a target's responses. The JSON is redacted like any other body.
    pub(crate) async fn of_json(
        json: Vec<u8>,
        redactor: &Arc<Redactor>,
        limit: usize,
        connection: &Connection,
        resources: &Resources,
        memory: &mut Reservation,
    ) -> Result<Self, Refusal> {
        let mut reader = BodyReader::new(limit, memory, 0);
        reader.push(&json)?;
        drop(json);
        let body = reader.redact(&HeaderMap::new(), redactor).await?;
        if body.had_secret() {
            resources.leak_warnings.report(connection, Leak::InResponse);
        }
        Ok(Self::of_redacted_json(body))
    }

    /// Wraps JSON in the status and headers of a successful response.
    pub(crate) fn of_redacted_json(body: Redacted) -> Self {
        let headers = vec![
            ("content-type".into(), "application/json".into()),
            ("content-length".into(), body.as_bytes().len().to_string()),
        ];
        let redactions = body.redactions();
        Self { http: HttpResponse { status: 200, headers }, body, redactions, dropped_headers: Vec::new() }
    }
}
