//! The agent's own calls for a connection: to buy a token, log in or log out. Each passes the allowlist,
//! is checked by the connection's roots or its device's pin, and follows no redirect (LEGATE-SEC-020).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::{Admitted, Method, Path, Query, Request, RequestUrl};
use legate_dial::Dialer;
use legate_policy::{Connection, Device, Policy};
use legate_protocol::Code;
use legate_resolvers::Stores;
use legate_state::Pins;
use serde_json::Value;
use zeroize::Zeroizing;

use super::Peer;
use crate::gates::send::broken;
use crate::outgoing::Outgoing;
use crate::reach::{self, ClientPem, Destination, Pinned};
use crate::refusal::{Refusal, Stale};
use crate::scrub::Scrubber;
use crate::socket::Socket;

const CALL_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_PARSED_ANSWER_BYTES: usize = 16 * MAX_ANSWER_BYTES;
pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const JSON: &str = "application/json";

/// Makes the calls that get a connection its credential.
pub struct Courier<'a> {
    pub(super) connection: &'a Connection,
    pub(super) policy: &'a Policy,
    pub(super) dialer: &'a Dialer,
    pub(super) stores: &'a Stores,
    pub(super) pins: &'a Pins,
    pub(super) look_again: Option<&'a LookAgain<'a>>,
}

/// The files in force just before a call leaves, or none if the call is no longer wanted.
pub(super) type LookAgain<'a> = dyn Fn() -> Option<Arc<Policy>> + Sync + 'a;

pub(super) struct Errand {
    peer: Peer,
    path: Path,
    pub(super) request: Outgoing,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Zeroizing<Vec<u8>>,
}

impl Errand {
    pub(super) fn new(peer: Peer, method: Method, url: &RequestUrl) -> Result<Self, Refusal> {
        let mut request = Outgoing::new(method, &peer.origin, url.path(), url.query().map(Query::as_str))?;
        request.headers.insert(ACCEPT, HeaderValue::from_static(JSON));
        Ok(Self { peer, path: url.path().clone(), request })
    }

    pub(super) fn with_body(mut self, content_type: &'static str, body: Zeroizing<String>) -> Self {
        self.request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { request: self.request.with_body(Bytes::from_owner(body)), ..self }
    }
}

impl Reply {
    /// Null if it is no JSON, or far too intricate for an answer that holds a token.
    pub(super) fn json(&self) -> Value {
        if legate_protocol::parsed_size(&self.body) > MAX_PARSED_ANSWER_BYTES {
            return Value::Null;
        }
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether asking again later may help.
    pub(super) fn is_passing_trouble(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// The status, and what the provider has to say. A success may hold a credential that is not yet known.
    pub(super) fn describe(&self, scrubber: &Scrubber) -> String {
        let said = scrubber.excerpt(&self.body, self.status.as_u16() >= 400);
        format!(
            "status {}{}",
            self.status.as_u16(),
            said.map(|said| format!(" and {said:?}")).unwrap_or_default()
        )
    }
}

impl<'a> Courier<'a> {
    /// For a command, whose files do not change under it.
    pub fn new(
        connection: &'a Connection,
        policy: &'a Policy,
        dialer: &'a Dialer,
        stores: &'a Stores,
        pins: &'a Pins,
    ) -> Self {
        Self { connection, policy, dialer, stores, pins, look_again: None }
    }

    pub(super) async fn run(&self, errand: &Errand) -> Result<Reply, Refusal> {
        let late =
            || Refusal::new(Code::AuthFailed, "unreachable", format!("no answer within {CALL_LIMIT:?}"));
        let reply =
            tokio::time::timeout(CALL_LIMIT, self.exchange(errand)).await.unwrap_or_else(|_| Err(late()));
        reply.map_err(|refusal| about(&errand.peer, refusal))
    }

    /// Whether the allowlist would admit it, for a ceremony that cannot be repeated for free.
    pub(super) async fn check(&self, errand: &Errand) -> Result<(), Refusal> {
        self.admit(errand).await.map(drop).map_err(|refusal| about(&errand.peer, refusal))
    }

    async fn admit(
        &self,
        Errand { peer, path, request }: &Errand,
    ) -> Result<(Admitted, Option<&Device>), Refusal> {
        let (origin, allowlist) = (&peer.origin, self.policy.allowlist());
        let gone = || Refusal::new(Code::OutsideConnection, "device", "the device has left the allowlist");
        let device = peer
            .device
            .as_ref()
            .map(|name| self.policy.devices().get(name).filter(|device| device.origin == *origin));
        let device = device.map(|found| found.ok_or_else(gone)).transpose()?;

        let judged = Request { origin, method: Some(request.method), path: Some(path) };
        let blocked = |denial| {
            let detail = format!(
                "{denial}; the allowlist must admit that {} too, as `legate allowlist add` can",
                request.method
            );
            Refusal::plain(Code::NetworkBlocked, detail)
        };
        if let Some(denial) = allowlist.refusal_before_lookup(judged).filter(|_| device.is_none()) {
            return Err(blocked(denial));
        }
        let addresses = reach::addresses(allowlist, judged).await?;
        Ok((reach::admit(allowlist, judged, device, &addresses).map_err(blocked)?, device))
    }

    async fn exchange(&self, errand: &Errand) -> Result<Reply, Refusal> {
        let ((admitted, device), origin, request) =
            (self.admit(errand).await?, &errand.peer.origin, &errand.request);
        let client = ClientPem::read(self.connection, self.stores).await?;
        let pinned = device.map(|device| Pinned::of(device, self.pins)).transpose()?;
        let destination = Destination {
            origin,
            admitted: &admitted,
            tls: &self.connection.tls,
            client: client.as_ref(),
            pinned,
        };
        let (stream, hop) = destination.open(self.dialer, self.pins, &mut Default::default()).await?;
        let mut socket = Socket::over(stream, hop).await.map_err(|error| broken(&error))?;
        let judged = Request { origin, method: Some(request.method), path: Some(&errand.path) };
        let still_admits = |now: Arc<Policy>| reach::still_admits(&now, self.pins, judged, pinned, hop);
        if self.look_again.is_some_and(|look| !look().is_some_and(still_admits)) {
            return Err(Stale.into());
        }
        let response =
            socket.send(request.to_http()?).await.map_err(|unanswered| broken(&unanswered.cause))?;

        let (head, incoming) = response.into_parts();
        let body = socket.whole_body(incoming, MAX_ANSWER_BYTES).await.map_err(|error| broken(&error))?;
        let body =
            body.ok_or_else(|| Refusal::new(Code::AuthFailed, "unreachable", "the answer is over 256 KiB"))?;
        Ok(Reply { status: head.status, headers: head.headers, body })
    }
}

/// The path is left out, since it may be a session's id or a setup token.
fn about(peer: &Peer, refusal: Refusal) -> Refusal {
    Refusal {
        detail: format!("the agent's own call to {} for the credential: {}", peer.origin, refusal.detail),
        ..refusal
    }
}
