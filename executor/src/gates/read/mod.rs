//! Gate 10: reads the response within its size limit, and decodes, filters and redacts it (LEGATE-SEC-007).

mod body;
mod body_stream;
mod coding;
mod decoder;
pub(crate) mod format;
mod headers;
mod job_response;
mod links;
mod redirect;
mod stream;

use http::StatusCode;
use legate_allowlist::Method;
use legate_protocol::Reservation;
use legate_redact::{BodyType, Redacted};

pub(crate) use self::body::{BodyReader, decode, too_large};
pub(super) use self::coding::Coding;
pub(crate) use self::job_response::{CheckVerdict, JobRedactor, JobResponse};
pub(super) use self::redirect::{leads_to_login, refuse_redirect};
pub(super) use self::stream::stream;
use super::inject::Authenticated;
use super::send::{InFlight, ResponseHead};
use crate::offload;
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::response_memory::ResponseMemory;

/// The status that a failure rule gives a response. The target's own status still decides how the response is read.
#[derive(Clone, Copy)]
pub(super) struct ReportedStatus(pub(super) StatusCode);

/// Reads the response. `reserved` is how many bytes of `memory` are already reserved for the body.
pub(crate) async fn response(
    in_flight: InFlight<'_>,
    resources: &Resources,
    share: &mut ResponseMemory<'_>,
    memory: &mut Reservation,
    reserved: usize,
) -> Result<JobResponse, Refusal> {
    let InFlight { request, head: ResponseHead { response, mut socket, pool_key } } = in_flight;
    let (parts, incoming) = response.into_parts();
    if let Some(response) = JobResponse::of_redirect_elsewhere(&request, &parts, resources)? {
        return Ok(response);
    }

    let limit = request.connection.max_whole_response_bytes();
    let mut reader = BodyReader::new(limit, share, memory, reserved);
    reader.read(&mut socket, &parts.headers, incoming).await?;
    resources.pool.give_back(pool_key, socket);
    let body = match reader
        .redact(&parts.headers, || format::response_format(&parts), &JobRedactor::of(&request))
        .await
    {
        Err(refusal) if format::passes_without_body(parts.status, &refusal) => Redacted::default(),
        body => body?,
    };

    let length = (!has_no_body(&request, parts.status)).then_some(body.as_bytes().len());
    JobResponse::of_http(&request, &parts, length, body, resources)
}

/// Returns a copy of the start of the body if it is JSON, and otherwise nothing. The copy is not redacted, and is only for
/// the connection's failure rules.
pub(super) async fn peek_json(
    head: &mut ResponseHead,
    request: &Authenticated<'_>,
) -> Result<Vec<u8>, Refusal> {
    const MAX_BYTES: usize = 16 << 10;
    if format::body_type(head.response.headers()) != BodyType::Json {
        return Ok(Vec::new());
    }
    let body = head.socket.peek_body(head.response.body_mut(), MAX_BYTES).await?;
    Ok(match Coding::of(head.response.headers(), &request.redactor) {
        Ok(Some(coding)) => {
            offload::run(false, move || decode(coding, &body, MAX_BYTES).unwrap_or_default()).await?
        }
        // Gate 10 reports a body that cannot be decoded.
        _ => body.into(),
    })
}

/// In these responses, `Content-Length` describes a body that was not sent, so the target's value is kept.
fn has_no_body(request: &Authenticated<'_>, status: StatusCode) -> bool {
    request.method == Method::Head || matches!(status, StatusCode::NOT_MODIFIED | StatusCode::NO_CONTENT)
}
