//! Gate 10: reads the response within its size limit, decodes it and redacts it (LEGATE-SEC-007).

mod body;
mod headers;
mod job_response;

use http::StatusCode;
use legate_allowlist::Method;
use legate_protocol::{HttpResponse, Reservation};

pub(crate) use self::body::{BodyReader, decode, too_large};
pub(crate) use self::job_response::{CheckVerdict, JobRedactor, JobResponse};
use super::send::{InFlight, ResponseHead};
use crate::leak_warnings::Leak;
use crate::refusal::Refusal;
use crate::resources::Resources;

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
