//! The exchange ceremony: ask a pinned device for a key until its button is pressed, then prove the key.
//!
//! No message here holds text from the device, which may be the key itself.

mod providers;

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use legate_allowlist::{Method, Request};
use legate_egress::{Egress, HttpSocket, Target, Timings, TlsOptions};
use legate_policy::{Device, Rules};
use legate_resolvers::Secret;
pub use providers::Provider;
use serde_json::Value;

use crate::refusal::Refusal;

const ASK_EVERY: Duration = Duration::from_secs(1);
const CALL_LIMIT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 256 << 10;

/// The key that `device` hands out within `patience`, once it has been seen to work.
pub async fn exchange(
    provider: &Provider,
    egress: &Egress,
    rules: &Rules,
    device: &Device,
    patience: Duration,
) -> Result<Secret, String> {
    let ceremony = Ceremony { provider, egress, rules, device };
    let deadline = Instant::now() + patience;
    let key = loop {
        match ceremony.ask().await? {
            Some(key) => break key,
            None if Instant::now() >= deadline => {
                return Err("the button was not pressed in time; run this again, then press it".into());
            }
            None => tokio::time::sleep(ASK_EVERY).await,
        }
    };
    let (path, proof) = provider.verify;
    let answer = ceremony
        .call(Method::Get, path, "", Some(&key))
        .await
        .map_err(|why| format!("the key could not be verified: {why}"))?;
    answer
        .pointer(proof)
        .map(|_| key)
        .ok_or_else(|| format!("the key could not be verified: this is no {} device", provider.name))
}

struct Ceremony<'a> {
    provider: &'a Provider,
    egress: &'a Egress,
    rules: &'a Rules,
    device: &'a Device,
}

impl Ceremony<'_> {
    async fn ask(&self) -> Result<Option<Secret>, String> {
        let ((path, body), (error, not_pressed)) = (self.provider.exchange, self.provider.waiting);
        let mut answer = self.call(Method::Post, path, body, None).await?;
        match (
            answer.pointer(error).and_then(Value::as_u64),
            answer.pointer_mut(self.provider.key).map(Value::take),
        ) {
            (Some(number), _) if number == not_pressed => Ok(None),
            (Some(number), _) => Err(format!("the device refused the exchange with error {number}")),
            (None, Some(Value::String(key))) if !key.is_empty() => Ok(Some(Secret::new(key))),
            _ => Err(format!(
                "the device does not answer as a {} device does; check the address",
                self.provider.name
            )),
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: &'static str,
        key: Option<&Secret>,
    ) -> Result<Value, String> {
        let (origin, parsed) =
            (&self.device.origin, path.parse().map_err(|_| "the provider's path is invalid")?);
        let request = Request::new(origin, method, &parsed);
        let target = Target { request, connection: None, device: Some(self.device), addresses: &[] };
        let route = self.egress.admit(&self.rules.allowlist, target).await.map_err(Refusal::from)?;

        let mut request =
            http::Request::builder().method(method.as_str()).uri(path).header(HOST, origin.authority());
        request = match key {
            Some(key) => request.header(
                self.provider.header,
                HeaderValue::from_bytes(key.expose()).map_err(|_| "it cannot stand in a header")?,
            ),
            None => request.header(CONTENT_TYPE, "application/json"),
        };
        let request = request
            .body(Full::new(Bytes::from_static(body.as_bytes())))
            .map_err(|_| "the provider's request is invalid")?;
        let send = async {
            let socket = self.egress.connect(&route, TlsOptions::default(), &mut Timings::default()).await?;
            let rechecked = self.egress.recheck(self.rules, &route, Some(method), socket.hop())?;
            let mut socket = socket.into_http().await?;
            let response = socket.send(request, rechecked).await.map_err(|failure| failure.cause)?;
            Ok::<_, Refusal>((socket, response))
        };
        let round_trip = async {
            let (socket, response) = send.await?;
            read_json(socket, response).await
        };
        tokio::time::timeout(CALL_LIMIT, round_trip).await.map_err(|_| "the device gave no answer in time")?
    }
}

async fn read_json(mut socket: HttpSocket, response: Response<Incoming>) -> Result<Value, String> {
    if response.status() != StatusCode::OK {
        return Err(format!("the device answered with status {}", response.status().as_u16()));
    }
    let bytes = socket.whole_body(response.into_body(), MAX_ANSWER_BYTES).await.map_err(Refusal::from)?;
    let bytes = bytes.ok_or("the device's answer is over 256 KiB")?;
    serde_json::from_slice(&bytes).map_err(|_| "the device's answer is not JSON; check the address".into())
}
