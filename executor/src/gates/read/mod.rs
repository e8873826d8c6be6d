//! Gate 10: reads the response within its size limit, and decodes, filters and redacts it (LEGATE-SEC-007).

mod body;
mod body_stream;
mod decoder;
pub(crate) mod format;
mod headers;
mod job_response;
mod links;
mod stream;

use http::StatusCode;
use legate_allowlist::Method;
use legate_protocol::Reservation;
use legate_redact::Redacted;

pub(crate) use self::body::{BodyReader, decode, too_large};
pub(crate) use self::job_response::{CheckVerdict, JobRedactor, JobResponse};
pub(super) use self::stream::stream;
use super::inject::Authenticated;
use super::send::{InFlight, ResponseHead};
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

    let mut reader = BodyReader::new(request.connection.max_whole_response_bytes(), memory, reserved);
    reader.expect(hyper::body::Body::size_hint(&incoming).lower())?;
    while let Some(chunk) = socket.next_chunk(&mut incoming).await? {
        reader.push(&chunk)?;
    }
    resources.pool.give_back(pool_key, socket);
    let body = match reader
        .redact(&parts.headers, format::response_format(&parts), &JobRedactor::of(&request))
        .await
    {
        Err(refusal) if format::passes_without_body(parts.status, &refusal) => Redacted::default(),
        body => body?,
    };

    let length = (!has_no_body(&request, parts.status)).then_some(body.as_bytes().len());
    JobResponse::of_http(&request, &parts, length, body, resources)
}

/// In these responses, `Content-Length` describes a body that was not sent, so the target's value is kept.
fn has_no_body(request: &Authenticated<'_>, status: StatusCode) -> bool {
    request.method == Method::Head || matches!(status, StatusCode::NOT_MODIFIED | StatusCode::NO_CONTENT)
}
