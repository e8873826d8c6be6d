//! Reads the agent's records from a link.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use legate_protocol::{AgentRecord, CLOSE_REVOKED, Code, Failure, Frames, JobResult, LinkMac, Sent};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::tungstenite::{self, Message};

use super::CloseReason;
use crate::fleet::LinkId;
use crate::plane::{Agent, Plane};
use crate::{limits, memory};

const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn run(
    mut stream: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    mut mac: Option<LinkMac>,
    plane: &Plane,
    agent: &Arc<Agent>,
    link: LinkId,
) -> Result<Infallible, CloseReason> {
    let mut has_warned = false;
    loop {
        let message = next_message(&mut stream).await?;
        let records = match &mut mac {
            Some(mac) => mac.verify(message)?,
            None => message,
        };
        let message_bytes = records.len();
        for frame in Frames::parse(records)? {
            match AgentRecord::decode(&frame) {
                Ok(AgentRecord::Result(mut result)) => {
                    let body = keep_body(&mut result, frame.body(), message_bytes, agent).await;
                    agent.fleet.lock().receive(link, AgentRecord::Result(result), body);
                }
                Ok(AgentRecord::Event(event)) => plane.receive_event(agent, link, event, &frame.body()),
                Ok(record) => {
                    let (is_inventory, is_waiting) =
                        (record == AgentRecord::Inventory, matches!(record, AgentRecord::Waiting(_)));
                    agent.fleet.lock().receive(link, record, frame.body());
                    if is_waiting {
                        agent.write_waits.notify_waiters();
                    } else if is_inventory {
                        plane.mark_inventory_stale(agent);
                    }
                }
                Err(_) if has_warned => {}
                Err(error) => {
                    has_warned = true;
                    tracing::warn!(%error, "ignored an unreadable record; later ones on this link are not logged");
                }
            }
            // One message can hold a million records, and other links share this thread.
            consume_budget().await;
        }
        if agent.fleet.lock().has_overflowed(link) {
            return Err(CloseReason::NotReading);
        }
    }
}

/// Reserves the memory that a result's body takes until its caller has read it. Without that memory, the result becomes
/// a failure. A read can simply be repeated, so only the result of a write waits for memory.
async fn keep_body(result: &mut JobResult, body: Bytes, message_bytes: usize, agent: &Agent) -> Bytes {
    if body.is_empty() {
        return Bytes::new();
    }
    let (bytes, deadline) = (size_in_json(&body), Instant::now() + limits::RESULT_MEMORY_TIMEOUT);
    loop {
        if let Some(memory) = memory::reserve(&agent.memory, bytes) {
            // A small slice would keep the whole message in memory.
            let body = if 2 * body.len() < message_bytes { Bytes::copy_from_slice(&body) } else { body };
            return memory::counted(body, memory);
        }
        if !result.kept || Instant::now() >= deadline {
            result.outcome = Failure::new(Code::Busy, Sent::Yes).because("control_memory").into();
            return Bytes::new();
        }
        sleep(MEMORY_POLL_INTERVAL).await;
    }
}

/// Returns at least the size of `body` as a JSON string, in text or in base64.
fn size_in_json(body: &[u8]) -> usize {
    let growth = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..0x20 => 5,
        _ => 0,
    };
    match str::from_utf8(body) {
        Ok(_) => body.len() + body.iter().map(growth).sum::<usize>(),
        Err(_) => body.len().div_ceil(3) * 4,
    }
}

pub(super) async fn next_message(
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<Bytes, CloseReason> {
    loop {
        match timeout(limits::LINK_IDLE_TIMEOUT, stream.next())
            .await
            .map_err(|_| CloseReason::Silent)?
            .transpose()?
        {
            Some(Message::Binary(message)) => return Ok(message),
            Some(Message::Ping(_) | Message::Pong(_)) => consume_budget().await,
            Some(Message::Text(_) | Message::Frame(_)) => return Err(CloseReason::NotBinary),
            Some(Message::Close(Some(close))) if u16::from(close.code) == CLOSE_REVOKED => {
                return Err(CloseReason::Revoked);
            }
            Some(Message::Close(_)) | None => return Err(CloseReason::Closed),
        }
    }
}
