//! Gate 10: the answer is read within its limit, decoded and scrubbed (LEGATE-SEC-007).

mod body;
mod headers;
mod sightings;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use legate_allowlist::Method;
use legate_policy::Connection;
use legate_protocol::{HttpResponse, Lease};

pub(crate) use self::body::{BodyReader, decode, too_large};
pub(crate) use self::sightings::{Sighting, Sightings};
use super::send::{Answering, Heard, broken};
use crate::Executor;
use crate::refusal::Refusal;
use crate::scrub::{Scrubbed, Scrubber};

/// All that the platform gets of a target's response.
pub(crate) struct Answer {
    pub(crate) http: HttpResponse,
    pub(crate) body: Vec<u8>,
    pub(crate) redactions: u64,
    pub(crate) dropped_headers: Vec<String>,
}

/// `reserved` is how much of `memory` is already set aside for the body.
pub(crate) async fn answer(
    answering: Answering<'_>,
    executor: &Executor,
    memory: &mut Lease,
    reserved: usize,
) -> Result<Answer, Refusal> {
    let Answering { request, heard: Heard { response, mut socket, pool_key } } = answering;
    let (head, mut incoming) = response.into_parts();

    let mut reader = BodyReader::new(request.connection.max_response_bytes, memory, reserved);
    reader.expect(hyper::body::Body::size_hint(&incoming).lower())?;
    while let Some(chunk) = socket.next_chunk(&mut incoming).await.map_err(|error| broken(&error))? {
        reader.push(&chunk)?;
    }
    executor.pool.give_back(pool_key, socket);
    let body = reader.finish(&head.headers, &request.scrubber).await?;

    // These describe a body that was not sent, so their length is the target's to state.
    let has_no_body = request.method == Method::Head
        || matches!(head.status, StatusCode::NOT_MODIFIED | StatusCode::NO_CONTENT);
    let length = (!has_no_body).then_some(body.bytes.len());
    let mut kept = headers::keep(&head.headers, length, request.connection, &request.scrubber)?;
    if body.had_secret || kept.had_secret {
        executor.sightings.report(request.connection, Sighting::InAnswer);
    }

    kept.dropped.extend_from_slice(&request.dropped);
    kept.dropped.sort();
    kept.dropped.dedup();
    Ok(Answer {
        http: HttpResponse { status: head.status.as_u16(), headers: kept.headers },
        body: body.bytes,
        redactions: body.redactions + kept.redactions,
        dropped_headers: kept.dropped,
    })
}

impl Answer {
    /// JSON that the agent has put together from what a target said. It is scrubbed like any body.
    pub(crate) async fn of_json(
        json: Vec<u8>,
        scrubber: &Arc<Scrubber>,
        limit: usize,
        connection: &Connection,
        executor: &Executor,
        memory: &mut Lease,
    ) -> Result<Self, Refusal> {
        let mut reader = BodyReader::new(limit, memory, 0);
        reader.push(&json)?;
        drop(json);
        let Scrubbed { bytes, redactions, had_secret } = reader.finish(&HeaderMap::new(), scrubber).await?;
        if had_secret {
            executor.sightings.report(connection, Sighting::InAnswer);
        }
        Ok(Self { redactions, ..Self::of_own_json(bytes) })
    }

    /// JSON that holds nothing of a target's.
    pub(crate) fn of_own_json(body: Vec<u8>) -> Self {
        let headers = vec![
            ("content-type".into(), "application/json".into()),
            ("content-length".into(), body.len().to_string()),
        ];
        Self { http: HttpResponse { status: 200, headers }, body, redactions: 0, dropped_headers: Vec::new() }
    }
}
