//! An agent that does only what a test tells it to, and verifies every signature.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use legate_protocol::{
    AgentRecord, Failure, Frame, Hello, HttpResponse, Job, JobId, JobResult, Outcome, PlaneRecord, PublicKey,
    Verifier, Welcome,
};
use tokio::net::TcpSocket;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::soon;

pub(crate) fn hello(agent: &str, instance: &str, capacity: u32, key: PublicKey) -> Hello {
    Hello {
        agent: agent.into(),
        instance: instance.into(),
        nonce: Hello::fresh_nonce(),
        version: "9.9.9".into(),
        capacity,
        keys: vec![key],
        features: vec![],
        draining: false,
    }
}

/// A result with status 200 and no headers.
pub(crate) fn answer(id: &JobId, kept: bool) -> AgentRecord {
    let http = HttpResponse { status: 200, headers: vec![] };
    let outcome = Outcome::Answered { http, redactions: 0, dropped_headers: vec![] };
    AgentRecord::Result(JobResult { id: id.clone(), kept, outcome })
}

pub(crate) fn failure(id: &JobId, error: Failure) -> AgentRecord {
    AgentRecord::Result(JobResult { id: id.clone(), kept: false, outcome: error.into() })
}

pub(crate) struct FakeAgent {
    socket: WebSocketStream<tokio::net::TcpStream>,
    verifier: Option<Verifier>,
    unread: VecDeque<Frame>,
    pub(crate) messages: usize,
    pub(crate) pings: usize,
}

impl FakeAgent {
    /// Fails with the HTTP status of a refusal.
    pub(crate) async fn dial(address: &str, token: &str, subprotocol: &str) -> Result<Self, u16> {
        let mut request = format!("ws://{address}/v1/link").into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        request.headers_mut().insert("sec-websocket-protocol", subprotocol.parse().unwrap());
        let tcp = TcpSocket::new_v4().unwrap();
        // Kept small, so that not reading soon blocks the plane's writer.
        tcp.set_recv_buffer_size(128 * 1024).unwrap();
        let tcp = tcp.connect(address.parse().unwrap()).await.unwrap();
        match soon(client_async(request, tcp)).await {
            Ok((socket, _)) => {
                Ok(Self { socket, verifier: None, unread: VecDeque::new(), messages: 0, pings: 0 })
            }
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) async fn greet(&mut self, hello: Hello) -> Welcome {
        let keys = hello.keys.clone();
        let frame = AgentRecord::Hello(hello).encode(b"").unwrap();
        self.verifier = Some(Verifier::new(keys, &frame));
        self.send_raw(Message::Binary(frame.as_bytes().clone())).await;
        match self.record().await {
            PlaneRecord::Welcome(welcome) => welcome,
            other => panic!("expected a welcome, got {other:?}"),
        }
    }

    pub(crate) async fn send(&mut self, record: AgentRecord, body: &[u8]) {
        self.send_raw(Message::Binary(record.encode(body).unwrap().as_bytes().clone())).await;
    }

    pub(crate) async fn send_raw(&mut self, message: Message) {
        soon(self.socket.send(message)).await.unwrap();
    }

    /// Proves that the plane has read all that we sent, and had nothing else for us.
    pub(crate) async fn assert_idle(&mut self) {
        let id = JobId::random();
        self.send(answer(&id, true), b"").await;
        assert_eq!(self.record().await, PlaneRecord::Ack { id });
    }

    pub(crate) async fn record(&mut self) -> PlaneRecord {
        PlaneRecord::decode(&self.frame().await).unwrap()
    }

    pub(crate) async fn job(&mut self) -> (Job, Frame) {
        let frame = self.frame().await;
        match PlaneRecord::decode(&frame).unwrap() {
            PlaneRecord::Job(job) => (*job, frame),
            other => panic!("expected a job, got {other:?}"),
        }
    }

    /// The close code and reason, which must come next.
    pub(crate) async fn closed(mut self) -> (u16, String) {
        match self.message().await {
            Message::Close(Some(close)) => (close.code.into(), close.reason.to_string()),
            other => panic!("expected a close, got {other:?}"),
        }
    }

    async fn frame(&mut self) -> Frame {
        if self.unread.is_empty() {
            let Message::Binary(message) = self.message().await else { panic!("the link ended") };
            self.messages += 1;
            self.unread.extend(self.verifier.as_mut().unwrap().open(message).unwrap());
        }
        self.unread.pop_front().unwrap()
    }

    async fn message(&mut self) -> Message {
        soon(async {
            loop {
                match self.socket.next().await.unwrap().unwrap() {
                    Message::Ping(_) => self.pings += 1,
                    message => return message,
                }
            }
        })
        .await
    }
}
