//! Pairs with a pinned device: requests a key until someone presses the device's button, and then verifies the key.
//!
//! No error message quotes text from the device, because that text may be the key.

mod providers;

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use legate_allowlist::{Method, Request};
use legate_egress::{Egress, HttpSocket, Target, Timings, TlsOptions};
use legate_policy::{Device, Rules};
use legate_resolvers::Secret;
use serde_json::Value;

pub use self::providers::PairingProvider;
use crate::refusal::Refusal;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 10;

/// Returns the key that `device` issues within `timeout`, after verifying that the key works.
pub async fn pair_device(
    provider: &PairingProvider,
    egress: &Egress,
    rules: &Rules,
    device: &Device,
    timeout: Duration,
) -> Result<Secret, String> {
    let pairing = Pairing { provider, egress, rules, device };
    let deadline = Instant::now() + timeout;
    let key = loop {
        match pairing.request_key().await? {
            Some(key) => break key,
            None if Instant::now() >= deadline => {
                return Err("the button was not pressed in time; run this again, then press it".into());
            }
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    };
    let (path, proof) = provider.verify;
    let response = pairing
        .call(Method::Get, path, "", Some(&key))
        .await
        .map_err(|why| format!("the key could not be verified: {why}"))?;
    response
        .pointer(proof)
        .map(|_| key)
        .ok_or_else(|| format!("the key could not be verified: this is not a {} device", provider.name))
}

struct Pairing<'a> {
    provider: &'a PairingProvider,
    egress: &'a Egress,
    rules: &'a Rules,
    device: &'a Device,
}

impl Pairing<'_> {
    async fn request_key(&self) -> Result<Option<Secret>, String> {
        let ((path, body), (error, not_pressed)) = (self.provider.key_request, self.provider.not_pressed);
        let mut response = self.call(Method::Post, path, body, None).await?;
        match (
            response.pointer(error).and_then(Value::as_u64),
            response.pointer_mut(self.provider.key).map(Value::take),
        ) {
            (Some(number), _) if number == not_pressed => Ok(None),
            (Some(number), _) => Err(format!("the device refused to issue a key, with error {number}")),
            (None, Some(Value::String(key))) if !key.is_empty() => Ok(Some(Secret::new(key))),
            _ => Err(format!(
                "the device does not respond like a {} device; check the address",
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
        let route = self.egress.admit(self.rules.into(), target).await.map_err(Refusal::from)?;

        let mut request =
            http::Request::builder().method(method.as_str()).uri(path).header(HOST, origin.authority());
        request = match key {
            Some(key) => request.header(
                self.provider.header,
                HeaderValue::from_bytes(key.expose())
                    .map_err(|_| "the key holds a byte that a header cannot hold")?,
            ),
            None => request.header(CONTENT_TYPE, "application/json"),
        };
        let request = request
            .body(Either::Left(Full::new(Bytes::from_static(body.as_bytes()))))
            .map_err(|_| "the provider's request is invalid")?;
        let send = async {
            let socket = self.egress.connect(&route, TlsOptions::default(), &mut Timings::default()).await?;
            let rechecked = self.egress.recheck(self.rules.into(), &route, Some(method), socket.hop())?;
            let mut socket = socket.into_http().await?;
            let response = socket.send(request, rechecked).await.map_err(|failure| failure.cause)?;
            Ok::<_, Refusal>((socket, response))
        };
        let round_trip = async {
            let (socket, response) = send.await?;
            read_json(socket, response).await
        };
        tokio::time::timeout(REQUEST_TIMEOUT, round_trip)
            .await
            .map_err(|_| "the device did not respond in time")?
    }
}

async fn read_json(mut socket: HttpSocket, response: Response<Incoming>) -> Result<Value, String> {
    if response.status() != StatusCode::OK {
        return Err(format!("the device responded with status {}", response.status().as_u16()));
    }
    let bytes = socket.whole_body(response.into_body(), MAX_RESPONSE_BYTES).await.map_err(Refusal::from)?;
    let bytes = bytes.ok_or("the device's response is over 256 KiB")?;
    serde_json::from_slice(&bytes).map_err(|_| "the device's response is not JSON; check the address".into())
}
