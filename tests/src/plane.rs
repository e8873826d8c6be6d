//! A control plane that does whatever a test says, honest or not.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use legate_protocol::{Frame, Frames, Signer, SigningKey};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::patiently;

pub fn raw_record(header: &str, body: &[u8]) -> Vec<u8> {
    [&(header.len() as u32).to_be_bytes(), &(body.len() as u32).to_be_bytes(), header.as_bytes(), body]
        .concat()
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// A job record, free to be invalid.
#[derive(Clone)]
pub struct Job {
    pub header: Value,
    pub body: Vec<u8>,
}

/// A GET on the connection `api`, with an id of its own.
pub fn get(url: &str) -> Job {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let header = json!({
        "type": "job", "id": format!("job-{}", NEXT.fetch_add(1, Ordering::Relaxed)), "consumer": "oncall",
        "sent_at": now_ms(), "timeout_ms": 120_000, "connection": "api", "http": { "method": "GET", "url": url },
    });
    Job { header, body: Vec::new() }
}

pub fn post(url: &str, body: impl Into<Vec<u8>>) -> Job {
    Job { body: body.into(), ..get(url).method("POST") }
}

/// An action of the connection `api`.
pub fn action(name: &str, input: Value) -> Job {
    Job { body: input.to_string().into(), ..get("").without("http").with("action", json!({ "name": name })) }
}

/// A check on the connection `api`.
pub fn check(keys: Value) -> Job {
    get("").without("http").with("check", keys)
}

impl Job {
    pub fn id(&self) -> &str {
        self.header["id"].as_str().unwrap()
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.header[key] = value.into();
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.header.as_object_mut().unwrap().remove(key);
        self
    }

    pub fn on(self, connection: &str) -> Self {
        self.with("connection", connection)
    }

    pub fn method(mut self, method: &str) -> Self {
        self.header["http"]["method"] = method.into();
        self
    }

    pub fn headers(mut self, headers: &[(&str, &str)]) -> Self {
        self.header["http"]["headers"] = json!(headers);
        self
    }

    pub fn record(&self) -> Vec<u8> {
        raw_record(&self.header.to_string(), &self.body)
    }
}

/// A record from the agent.
#[derive(Debug)]
pub struct Answer {
    pub header: Value,
    pub body: Bytes,
}

impl Answer {
    pub fn id(&self) -> &str {
        self.header["id"].as_str().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body, of a job that must have been answered.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The status, or `CODE[/REASON] SENT`.
    pub fn outcome(&self) -> String {
        let word = |key: &str| self.header["error"][key].as_str();
        match word("code") {
            None => self.header["http"]["status"].to_string(),
            Some(code) => format!(
                "{code}{} {}",
                word("reason").map(|reason| format!("/{reason}")).unwrap_or_default(),
                word("sent").unwrap()
            ),
        }
    }

    pub fn http_header(&self, name: &str) -> Option<&str> {
        self.header["http"]["headers"].as_array()?.iter().find(|pair| pair[0] == name)?[1].as_str()
    }
}

pub struct FakePlane {
    pub listener: TcpListener,
    pub key: SigningKey,
}

impl FakePlane {
    pub async fn start() -> Self {
        let key = SigningKey::from_seed(&legate_protocol::random_bytes()).unwrap();
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap(), key }
    }

    pub fn url(&self) -> String {
        format!("ws://{}/v1/link", self.listener.local_addr().unwrap())
    }

    /// The next link, welcomed.
    pub async fn accept(&self) -> PlaneLink {
        let mut link = self.accept_hello().await;
        link.control(json!({ "type": "welcome", "agent": link.hello["agent"], "time": now_ms() })).await;
        link
    }

    /// The next link, with its hello read and nothing said.
    pub async fn accept_hello(&self) -> PlaneLink {
        let (stream, _) = patiently("the agent to dial", self.listener.accept()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut authorization = String::new();
        #[allow(clippy::result_large_err, reason = "tungstenite chose the type")]
        let agree = |request: &Request, mut response: Response| {
            authorization = request.headers()["authorization"].to_str().unwrap().to_owned();
            response
                .headers_mut()
                .insert("sec-websocket-protocol", request.headers()["sec-websocket-protocol"].clone());
            Ok(response)
        };
        let mut socket = tokio_tungstenite::accept_hdr_async(stream, agree).await.unwrap();
        let message = patiently("a hello", socket.next()).await.unwrap().unwrap().into_data();
        let hello_frame = Frames::parse(message.clone()).unwrap().next().unwrap();
        PlaneLink {
            socket,
            signer: Signer::new(self.key.clone(), &hello_frame),
            hello: serde_json::from_slice(hello_frame.header()).unwrap(),
            hello_frame,
            authorization,
            received: message.to_vec(),
            inventory: Value::Null,
            unread: None,
        }
    }
}

pub struct PlaneLink {
    pub socket: WebSocketStream<TcpStream>,
    pub signer: Signer,
    pub hello: Value,
    pub hello_frame: Frame,
    pub authorization: String,
    /// Every byte of every message from the agent.
    pub received: Vec<u8>,
    /// The last one that came.
    pub inventory: Value,
    unread: Option<Frames>,
}

impl PlaneLink {
    pub async fn call(&mut self, job: Job) -> Answer {
        self.send(std::slice::from_ref(&job)).await;
        let answer = self.next().await;
        assert_eq!(answer.id(), job.id(), "{answer:?}");
        answer
    }

    /// Sends the jobs under one signature.
    pub async fn send(&mut self, jobs: &[Job]) {
        self.send_records(jobs.iter().map(Job::record)).await;
    }

    pub async fn control(&mut self, header: Value) {
        self.send_records([raw_record(&header.to_string(), &[])]).await;
    }

    pub async fn send_records(&mut self, records: impl IntoIterator<Item = Vec<u8>>) {
        let message = self.signer.sign(records);
        self.send_message(message).await;
    }

    pub async fn send_message(&mut self, message: Bytes) {
        patiently("the agent to read", self.socket.send(Message::Binary(message))).await.unwrap();
    }

    pub async fn next(&mut self) -> Answer {
        self.try_next().await.expect("the link ended")
    }

    pub async fn answers(&mut self, count: usize) -> Vec<Answer> {
        let mut answers = Vec::new();
        while answers.len() < count {
            answers.push(self.next().await);
        }
        answers
    }

    /// Sends a proposal, and returns the header of its answer.
    pub async fn propose(&mut self, name: &str, terms: &Value) -> Value {
        let header = json!({ "type": "propose", "name": name }).to_string();
        self.send_records([raw_record(&header, terms.to_string().as_bytes())]).await;
        self.next().await.header
    }

    /// Reads until an inventory satisfies `condition`. Nothing else may come meanwhile.
    pub async fn inventory_where(&mut self, condition: impl Fn(&Value) -> bool) -> Value {
        let reading = async {
            while self.inventory.is_null() || !condition(&self.inventory) {
                assert_eq!(self.next_of_any_type().await.unwrap().header["type"], "inventory");
            }
        };
        patiently("an inventory", reading).await;
        self.inventory.clone()
    }

    /// The next record but for inventories, or nothing once the link has ended.
    pub async fn try_next(&mut self) -> Option<Answer> {
        let skipping = async {
            loop {
                let record = self.next_of_any_type().await?;
                if record.header["type"] != "inventory" {
                    return Some(record);
                }
            }
        };
        patiently("a record", skipping).await
    }

    /// The caller bounds the whole wait: a limit on each message would start anew with every ping.
    async fn next_of_any_type(&mut self) -> Option<Answer> {
        loop {
            if let Some(frame) = self.unread.as_mut().and_then(Iterator::next) {
                let header: Value = serde_json::from_slice(frame.header()).unwrap();
                if header["type"] == "inventory" {
                    self.inventory = serde_json::from_slice(&frame.body()).unwrap();
                }
                return Some(Answer { header, body: frame.body() });
            }
            if let Message::Binary(message) = self.socket.next().await?.ok()? {
                self.received.extend_from_slice(&message);
                self.unread = Some(Frames::parse(message).unwrap());
            }
        }
    }
}
