//! From a URL to a link: socket, websocket, `hello`, and a signed `welcome` (LEGATE-SEC-001).

use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use http::HeaderValue;
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, USER_AGENT};
use legate_dial::{Dialer, Stream};
use legate_protocol::{
    AgentRecord, FRAGMENT_BYTES, Frames, Hello, MAX_MESSAGE_BYTES, PlaneRecord, SUBPROTOCOL, Verifier,
    Welcome,
};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use zeroize::Zeroizing;

use crate::session::next_message;
use crate::{LinkError, Settings, Token};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

pub(crate) type WebSocket = WebSocketStream<Stream>;

pub(crate) struct Welcomed {
    pub(crate) socket: WebSocket,
    pub(crate) verifier: Verifier,
    pub(crate) welcome: Welcome,
    /// Records that came in the same message as the welcome.
    pub(crate) early: Frames,
}

pub(crate) async fn open(
    settings: &Settings,
    dialer: &Dialer,
    token: impl Future<Output = Token>,
    draining: bool,
) -> Result<Welcomed, LinkError> {
    let handshake = async { greet(upgrade(settings, dialer, token.await).await?, settings, draining).await };
    tokio::time::timeout(HANDSHAKE_LIMIT, handshake)
        .await
        .unwrap_or(Err(LinkError::Stalled("did not finish the handshake")))
}

async fn upgrade(settings: &Settings, dialer: &Dialer, token: Token) -> Result<WebSocket, LinkError> {
    let token = token.map_err(LinkError::Token)?;
    let bearer = Bytes::from_owner(Zeroizing::new([b"Bearer ", token.as_slice()].concat()));
    let mut bearer = HeaderValue::from_maybe_shared(bearer)
        .map_err(|_| LinkError::Token("it cannot stand in a header".into()))?;
    bearer.set_sensitive(true);

    let mut request = (&settings.url).into_client_request()?;
    request.headers_mut().extend([
        (AUTHORIZATION, bearer),
        (SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL)),
        (USER_AGENT, HeaderValue::from_static(concat!("legate/", env!("CARGO_PKG_VERSION")))),
    ]);
    let config = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * FRAGMENT_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let stream = dialer.open(&settings.url).await?;
    Ok(tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await?.0)
}

async fn greet(mut socket: WebSocket, settings: &Settings, draining: bool) -> Result<Welcomed, LinkError> {
    let keys = settings.keys.borrow().clone();
    let hello = Hello {
        agent: settings.agent.clone(),
        instance: settings.instance.clone(),
        nonce: Hello::fresh_nonce(),
        version: env!("CARGO_PKG_VERSION").into(),
        capacity: settings.capacity,
        keys: keys.clone(),
        features: settings.features.clone(),
        draining,
    };
    let hello = AgentRecord::Hello(hello)
        .encode(&[])
        .map_err(|_| LinkError::Protocol("cannot be told of so many `keys`"))?;
    let mut verifier = Verifier::new(keys, &hello);
    socket.send(Message::Binary(hello.as_bytes().clone())).await?;

    let mut early = verifier.open(next_message(&mut socket).await?)?;
    match early.next().map(|frame| PlaneRecord::decode(&frame)) {
        Some(Ok(PlaneRecord::Welcome(welcome))) if welcome.agent == settings.agent => {
            Ok(Welcomed { socket, verifier, welcome, early })
        }
        Some(Ok(PlaneRecord::Welcome(_))) => {
            Err(LinkError::Protocol("welcomed another agent; check that `id` and the token belong together"))
        }
        _ => Err(LinkError::Protocol("did not begin with a welcome")),
    }
}
