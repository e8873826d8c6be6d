//! Reads the response to one request, from a JSON body or from a stream of events.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use legate_egress::HttpSocket;
use serde::Deserialize;
use serde_json::value::RawValue;
use sse_stream::SseByteStream;

use crate::gates::{ResponseHead, too_large};
use crate::protocols::{TargetSession, protocol_error};
use crate::refusal::Refusal;

/// After the response, a stream must end within this time for its socket to be reused.
const LINGER: Duration = Duration::from_millis(20);

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) session: Option<HeaderValue>,
    /// This is `None` if the body held no JSON-RPC response to the request.
    pub(super) outcome: Option<Result<Box<RawValue>, RpcError>>,
}

#[derive(Deserialize)]
pub(super) struct RpcError {
    pub(super) code: i64,
    #[serde(default)]
    pub(super) message: String,
}

#[derive(Deserialize)]
struct Message {
    id: Option<u64>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

/// Parses `message` if it is the response to request `id`. Other messages, such as notifications and the server's own
/// requests, are ignored.
fn response_in(message: &[u8], id: u64) -> Option<Result<Box<RawValue>, RpcError>> {
    let message = serde_json::from_slice::<Message>(message).ok().filter(|message| message.id == Some(id))?;
    message.error.map(Err).or(message.result.map(Ok))
}

pub(super) async fn read(
    transport: &mut TargetSession<'_>,
    head: ResponseHead,
    id: u64,
    limit: usize,
) -> Result<Reply, Refusal> {
    let (status, headers) = (head.response.status(), head.response.headers());
    transport.job.note_renewed_session(headers);
    let session = headers.get("mcp-session-id").cloned();
    let is_stream = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"));
    let outcome = if is_stream {
        read_events(transport, head, id, limit).await?
    } else {
        response_in(&transport.read(head, limit).await?, id)
    };
    Ok(Reply { status, session, outcome })
}

/// Reads a stream's bytes within a size limit.
struct Chunks<'l, 'a> {
    transport: &'l mut TargetSession<'a>,
    socket: HttpSocket,
    incoming: Incoming,
    limit: usize,
    bytes_read: usize,
    error: Option<Refusal>,
}

impl Chunks<'_, '_> {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Some(chunk) = self.socket.next_chunk(&mut self.incoming).await? else {
            return Ok(None);
        };
        self.bytes_read += chunk.len();
        if self.bytes_read > self.limit {
            return Err(too_large(self.limit));
        }
        self.transport.reserve_for_read(chunk.len()).map(|()| Some(chunk))
    }

    /// Returns the chunks as a stream. If reading fails, the stream ends and `error` is set.
    fn stream(&mut self) -> BoxStream<'_, io::Result<Bytes>> {
        let next = stream::unfold(self, |chunks| async {
            let chunk = chunks.next().await.map_err(|refusal| chunks.error = Some(refusal)).ok()??;
            Some((Ok(chunk), chunks))
        });
        next.boxed()
    }
}

async fn read_events(
    transport: &mut TargetSession<'_>,
    head: ResponseHead,
    id: u64,
    limit: usize,
) -> Result<Option<Result<Box<RawValue>, RpcError>>, Refusal> {
    let ResponseHead { response, socket, pool_key } = head;
    let mut chunks =
        Chunks { transport, socket, incoming: response.into_body(), limit, bytes_read: 0, error: None };
    let (mut events, mut found) = (SseByteStream::new(chunks.stream()).boxed(), None);
    while found.is_none()
        && let Some(event) = events.next().await
    {
        let event = event.map_err(|_| protocol_error("the server's stream of events cannot be read"))?;
        found = event.data.and_then(|data| response_in(data.as_bytes(), id));
    }
    drop(events);
    chunks.error.take().map_or(Ok(()), Err)?;
    if let Ok(Ok(None)) = tokio::time::timeout(LINGER, chunks.next()).await {
        chunks.transport.resources.pool.give_back(pool_key, chunks.socket);
    }
    Ok(found)
}
