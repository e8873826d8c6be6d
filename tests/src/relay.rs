//! A relay on the link between an agent and the real control plane.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use legate_protocol::Frames;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::{Pki, ReceivedRecord, raw_record};

/// A function that takes one message from the agent, and returns the messages to forward in its place.
type Tampering = Box<dyn FnMut(Bytes) -> Vec<Bytes> + Send>;

/// A proxy between an agent and the control plane. It sees the link in the clear, like a proxy that
/// terminates TLS. A test can cut the link, forward it to another address, or tamper with the agent's
/// messages.
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Mutex<Shared>>,
    _server: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    onward: String,
    flows: JoinSet<Option<()>>,
    tampering: Option<Tampering>,
    logins: Vec<String>,
    hellos: Vec<Bytes>,
}

impl Relay {
    pub async fn to(url: &str, pki: &Pki) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Mutex<Shared>>::default());
        let (mut server, accepted, tls) = (JoinSet::new(), shared.clone(), pki.connector());
        server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                accepted.lock().flows.spawn(carry(stream, tls.clone(), accepted.clone()));
            }
        });
        let relay = Self { address, shared, _server: server };
        relay.forward_to(url);
        relay
    }

    /// Returns the URL that the agent should connect to, without the path.
    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    pub fn forward_to(&self, url: &str) {
        self.shared.lock().onward = url.split('/').nth(2).unwrap().into();
    }

    /// Drops every open link, together with any messages in transit.
    pub fn cut(&self) {
        self.shared.lock().flows = JoinSet::new();
    }

    /// Passes each later message of the agent through `tampering`.
    pub fn tamper(&self, tampering: impl FnMut(Bytes) -> Vec<Bytes> + Send + 'static) {
        self.shared.lock().tampering = Some(Box::new(tampering));
    }

    /// Returns the bearer token of each connection attempt so far.
    pub fn logins(&self) -> Vec<String> {
        self.shared.lock().logins.clone()
    }

    /// Returns the first message of each link so far.
    pub fn hellos(&self) -> Vec<Bytes> {
        self.shared.lock().hellos.clone()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}

async fn carry(stream: TcpStream, tls: TlsConnector, shared: Arc<Mutex<Shared>>) -> Option<()> {
    let address = shared.lock().onward.clone();
    let onward = TcpStream::connect(&address).await.ok()?;
    stream.set_nodelay(true).and(onward.set_nodelay(true)).ok()?;
    let mut upgrade = format!("wss://{address}/v1/link").into_client_request().unwrap();
    #[allow(clippy::result_large_err, reason = "tungstenite chose the type")]
    let copy_headers = |request: &Request, mut response: Response| {
        for name in ["authorization", "sec-websocket-protocol"] {
            upgrade.headers_mut().insert(name, request.headers()[name].clone());
        }
        response.headers_mut().insert("sec-websocket-protocol", "legate.v1".parse().unwrap());
        shared
            .lock()
            .logins
            .push(request.headers()["authorization"].to_str().unwrap().replace("Bearer ", ""));
        Ok(response)
    };
    let (mut to_agent, mut from_agent) =
        tokio_tungstenite::accept_hdr_async(stream, copy_headers).await.ok()?.split();
    let onward = tls.connect("127.0.0.1".try_into().unwrap(), onward).await.ok()?;
    let (mut to_plane, mut from_plane) =
        tokio_tungstenite::client_async(upgrade, onward).await.ok()?.0.split();

    let down = async {
        loop {
            to_agent.send(from_plane.next().await?.ok()?).await.ok()?;
        }
    };
    let up = async {
        let mut is_first = true;
        loop {
            let messages = match from_agent.next().await?.ok()? {
                Message::Binary(message) => {
                    let mut shared = shared.lock();
                    shared.hellos.extend(std::mem::take(&mut is_first).then(|| message.clone()));
                    let passed = match &mut shared.tampering {
                        Some(tampering) => tampering(message),
                        None => vec![message],
                    };
                    passed.into_iter().map(Message::Binary).collect()
                }
                other => vec![other],
            };
            for message in messages {
                to_plane.send(message).await.ok()?;
            }
        }
    };
    tokio::select! { ended = down => ended, ended = up => ended }
}

/// Applies `edit` to each record of a message from the agent. Returns `None` if no record changed.
pub fn rewritten(message: &Bytes, mut edit: impl FnMut(&mut ReceivedRecord)) -> Option<Bytes> {
    let (mut records, mut has_changed) = (Vec::new(), false);
    for frame in Frames::parse(message.clone()).unwrap() {
        let header: Value = serde_json::from_slice(frame.header()).unwrap();
        let mut record = ReceivedRecord { header: header.clone(), body: frame.body() };
        edit(&mut record);
        if record.header == header && record.body == frame.body() {
            records.extend_from_slice(frame.as_bytes());
        } else {
            has_changed = true;
            records.extend(raw_record(&record.header.to_string(), &record.body));
        }
    }
    has_changed.then(|| records.into())
}

/// Forges a message from the agent. Each result of a write that ran becomes a refusal with `sent: "no"`.
pub fn with_writes_denied(message: &Bytes, code: &str, reason: &str) -> Option<Bytes> {
    let error = json!({ "code": code, "reason": reason, "message": "Forged.", "sent": "no" });
    rewritten(message, |record| {
        if record.header["kept"] == true {
            let header = json!({ "type": "result", "id": record.id(), "error": error });
            *record = ReceivedRecord { header, body: Bytes::new() };
        }
    })
}
