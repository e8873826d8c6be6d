//! The agent's own calls for a connection: to buy a token, log in or log out. Each passes the allowlist,
//! is checked by the connection's roots or its device's pin, and follows no redirect (LEGATE-SEC-020).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::{Method, Path, Query, Request, RequestUrl};
use legate_egress::{ClientCertificate, Egress, EgressError, Route, Target, Timings, TlsOptions};
use legate_policy::{Connection, Policy};
use legate_protocol::Code;
use legate_resolvers::Stores;
use serde_json::Value;
use zeroize::Zeroizing;

use super::Peer;
use crate::refusal::{Refusal, Stale};
use crate::request::OutgoingRequest;
use legate_redact::Redactor;

const CALL_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_PARSED_ANSWER_BYTES: usize = 16 * MAX_ANSWER_BYTES;
pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const JSON: &str = "application/json";

/// Makes the calls that get a connection its credential.
pub struct AuthClient<'a> {
    pub(super) connection: &'a Connection,
    pub(super) policy: &'a Policy,
    pub(super) egress: &'a Egress,
    pub(super) stores: &'a Stores,
    pub(super) current_policy: Option<&'a CurrentPolicy<'a>>,
}

/// The files in force just before a call leaves, or none if the call is no longer wanted.
pub(super) type CurrentPolicy<'a> = dyn Fn() -> Option<Arc<Policy>> + Sync + 'a;

pub(super) struct AuthRequest {
    peer: Peer,
    path: Path,
    pub(super) request: OutgoingRequest,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Zeroizing<Vec<u8>>,
}

impl AuthRequest {
    pub(super) fn new(peer: Peer, method: Method, url: &RequestUrl) -> Result<Self, Refusal> {
        let mut request =
            OutgoingRequest::new(method, &peer.origin, url.path(), url.query().map(Query::as_str))?;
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
    pub(super) fn describe(&self, redactor: &Redactor) -> String {
        let said = redactor.excerpt(&self.body, self.status.as_u16() >= 400);
        format!(
            "status {}{}",
            self.status.as_u16(),
            said.map(|said| format!(" and {said:?}")).unwrap_or_default()
        )
    }
}

impl<'a> AuthClient<'a> {
    /// For a command, whose files do not change under it.
    pub fn new(
        connection: &'a Connection,
        policy: &'a Policy,
        egress: &'a Egress,
        stores: &'a Stores,
    ) -> Self {
        Self { connection, policy, egress, stores, current_policy: None }
    }

    pub(super) async fn run(&self, auth_request: &AuthRequest) -> Result<Reply, Refusal> {
        let late =
            || Refusal::new(Code::AuthFailed, "unreachable", format!("no answer within {CALL_LIMIT:?}"));
        let reply = tokio::time::timeout(CALL_LIMIT, self.exchange(auth_request))
            .await
            .unwrap_or_else(|_| Err(late()));
        reply.map_err(|refusal| about(&auth_request.peer, refusal))
    }

    /// Whether the allowlist would admit it, for a ceremony that cannot be repeated for free.
    pub(super) async fn check(&self, auth_request: &AuthRequest) -> Result<(), Refusal> {
        self.admit(auth_request).await.map(drop).map_err(|refusal| about(&auth_request.peer, refusal))
    }

    async fn admit(&self, AuthRequest { peer, path, request }: &AuthRequest) -> Result<Route, Refusal> {
        let gone = || Refusal::new(Code::OutsideConnection, "device", "the device has left the allowlist");
        let find = |name| self.policy.devices().get(name).filter(|device| device.origin == peer.origin);
        let target = Target {
            request: Request::new(&peer.origin, request.method, path),
            connection: Some(self.connection),
            device: peer.device.as_deref().map(|name| find(name).ok_or_else(gone)).transpose()?,
            addresses: &[],
        };
        self.egress.admit(self.policy.allowlist(), target).await.map_err(|error| match error {
            EgressError::Denied(denial) if !denial.is_own_listener => {
                let detail = format!(
                    "{}; the allowlist must admit that {} too, as `legate allowlist add` can",
                    denial.reason, request.method
                );
                Refusal::plain(Code::NetworkBlocked, detail)
            }
            other => other.into(),
        })
    }

    async fn exchange(&self, auth_request: &AuthRequest) -> Result<Reply, Refusal> {
        let (route, request) = (self.admit(auth_request).await?, &auth_request.request);
        let client = ClientCertificate::read(self.connection, self.stores).await?;
        let tls = TlsOptions { connection: Some(self.connection), client: client.as_ref() };
        let mut socket = self.egress.connect(&route, tls, &mut Timings::default()).await?.into_http().await?;

        let current = self.current_policy.map(|current| current().ok_or(Stale)).transpose()?;
        let rules = current.as_deref().unwrap_or(self.policy).rules();
        let rechecked = self.egress.recheck(rules, &route, Some(request.method), socket.hop())?;
        let response = socket.send(request.to_http()?, rechecked).await.map_err(|failure| failure.cause)?;

        let (head, incoming) = response.into_parts();
        let body = socket.whole_body(incoming, MAX_ANSWER_BYTES).await?;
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
