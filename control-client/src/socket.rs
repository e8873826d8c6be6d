//! Reads binary messages from the link's websocket.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use legate_protocol::CLOSE_REVOKED;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::LinkError;

/// The link is considered dead after this long without progress. Two pings have gone unanswered by then.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(40);

pub(crate) type WebSocket = WebSocketStream<legate_dial::Stream>;

/// Waits for the next binary message.
pub(crate) async fn next_message(
    messages: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<Bytes, LinkError> {
    loop {
        match timeout(IDLE_TIMEOUT, messages.next())
            .await
            .map_err(|_| LinkError::Stalled("did not respond to pings"))?
            .transpose()?
        {
            Some(Message::Binary(message)) => return Ok(message),
            Some(Message::Ping(_) | Message::Pong(_)) => tokio::task::coop::consume_budget().await,
            Some(Message::Text(_) | Message::Frame(_)) => {
                return Err(LinkError::Protocol("sent a text message, but messages must be binary"));
            }
            Some(Message::Close(Some(close))) if close.code == CLOSE_REVOKED.into() => {
                return Err(LinkError::Revoked);
            }
            Some(Message::Close(Some(close))) => {
                return Err(LinkError::Closed { code: close.code.into(), reason: close.reason.to_string() });
            }
            Some(Message::Close(None)) | None => {
                return Err(LinkError::Closed { code: CloseCode::Status.into(), reason: String::new() });
            }
        }
    }
}
