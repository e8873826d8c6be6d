//! Sends auth requests: the agent's own requests to obtain a token, log in or log out (LEGATE-SEC-020).
//!
//! Each request must pass the allowlist. The server is verified by the connection's CAs or by the device's pin. No
//! redirect is followed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::{Method, Path, Query, Request, RequestUrl};
use legate_egress::{ClientCertificate, Egress, EgressError, Route, Target, Timings, TlsOptions};
use legate_policy::{Connection, Endpoint, Policy};
use legate_protocol::Code;
use legate_redact::Redactor;
use legate_resolvers::Stores;
use serde_json::Value;
use zeroize::Zeroizing;

use super::Peer;
use crate::location::location_for_log;
use crate::refusal::{Refusal, Stale};
use crate::request::OutgoingRequest;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
const MAX_PARSED_RESPONSE_BYTES: usize = 16 * MAX_RESPONSE_BYTES;
pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const JSON: &str = "application/json";

/// Sends the requests that obtain a connection's credential.
pub struct AuthClient<'a> {
    pub(super) connection: &'a Connection,
    pub(super) policy: &'a Policy,
    pub(super) egress: &'a Egress,
    pub(super) stores: &'a Stores,
    pub(super) current_policy: Option<&'a CurrentPolicy<'a>>,
}

/// Returns the policy in force just before a request is sent, or `None` if the request is no longer wanted.
pub(super) type CurrentPolicy<'a> = dyn Fn() -> Option<Arc<Policy>> + Sync + 'a;

pub(super) struct AuthRequest {
    peer: Peer,
    path: Path,
    pub(super) outgoing: OutgoingRequest,
}

pub(super) struct AuthResponse {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Zeroizing<Vec<u8>>,
}

impl AuthRequest {
    pub(super) fn new(peer: Peer, method: Method, url: &RequestUrl) -> Result<Self, Refusal> {
        let mut request =
            OutgoingRequest::new(method, &peer.origin, url.path(), url.query().map(Query::as_str))?;
        request.headers.insert(ACCEPT, HeaderValue::from_static(JSON));
        Ok(Self { peer, path: url.path().clone(), outgoing: request })
    }

    /// A POST to a token endpoint.
    pub(super) fn for_token(endpoint: &Endpoint) -> Result<Self, Refusal> {
        Self::new(Peer { origin: endpoint.origin.clone(), device: None }, Method::Post, &endpoint.url)
    }

    pub(super) fn with_body(mut self, content_type: &'static str, body: Zeroizing<String>) -> Self {
        self.outgoing.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { outgoing: self.outgoing.with_body(Bytes::from_owner(body)), ..self }
    }
}

impl AuthResponse {
    /// Parses the body. Returns `Null` if the body is not JSON, or is far too complex for a token response.
    pub(super) fn json(&self) -> Value {
        if legate_protocol::parsed_size(&self.body) > MAX_PARSED_RESPONSE_BYTES {
            return Value::Null;
        }
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether a later retry may succeed.
    pub(super) fn is_temporary_error(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// Describes the status and the provider's message. Unstructured text is quoted only from an error response,
    /// because a success may hold a credential that the redactor does not know yet.
    pub(super) fn describe(&self, redactor: &Redactor) -> String {
        let message = redactor.excerpt(&self.body, self.status.as_u16() >= 400);
        format!(
            "status {}{}{}",
            self.status.as_u16(),
            if self.status.is_redirection() {
                location_for_log(&self.headers, redactor)
            } else {
                String::new()
            },
            message.map(|message| format!(" and {message:?}")).unwrap_or_default()
        )
    }
}

impl<'a> AuthClient<'a> {
    /// Makes a client for a local command, whose policy does not change while it runs.
    pub fn new(
        connection: &'a Connection,
        policy: &'a Policy,
        egress: &'a Egress,
        stores: &'a Stores,
    ) -> Self {
        Self { connection, policy, egress, stores, current_policy: None }
    }

    pub(super) async fn run(&self, auth_request: &AuthRequest) -> Result<AuthResponse, Refusal> {
        let timed_out = || {
            Refusal::new(Code::AuthFailed, "unreachable", format!("no response within {REQUEST_TIMEOUT:?}"))
        };
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.round_trip(auth_request))
            .await
            .unwrap_or_else(|_| Err(timed_out()));
        response.map_err(|refusal| with_origin(&auth_request.peer, refusal))
    }

    /// Checks that the allowlist would admit the request. Call this before a step that is costly to repeat, such as a
    /// sign-in.
    pub(super) async fn check(&self, auth_request: &AuthRequest) -> Result<(), Refusal> {
        self.admit(auth_request).await.map(drop).map_err(|refusal| with_origin(&auth_request.peer, refusal))
    }

    async fn admit(
        &self,
        AuthRequest { peer, path, outgoing: request }: &AuthRequest,
    ) -> Result<Route, Refusal> {
        let removed =
            || Refusal::new(Code::OutsideConnection, "device", "the device is no longer in the allowlist");
        let find = |name| self.policy.devices().get(name).filter(|device| device.origin == peer.origin);
        let target = Target {
            request: Request::new(&peer.origin, request.method, path),
            // An auth request always goes through the allowlist, and never to a connection's helper.
            connection: None,
            device: peer.device.as_deref().map(|name| find(name).ok_or_else(removed)).transpose()?,
            addresses: &[],
        };
        self.egress.admit(self.policy.network_rules(), target).await.map_err(|error| match error {
            EgressError::Denied(denial) if !denial.is_own_listener => {
                let detail = format!(
                    "{}; the allowlist must admit that {} too, so add a rule with `legate allowlist add`",
                    denial.reason, request.method
                );
                Refusal::plain(Code::NetworkBlocked, detail)
            }
            other => other.into(),
        })
    }

    async fn round_trip(&self, auth_request: &AuthRequest) -> Result<AuthResponse, Refusal> {
        let (route, request) = (self.admit(auth_request).await?, &auth_request.outgoing);
        let certificate = ClientCertificate::read(self.connection, self.stores).await?;
        let tls = TlsOptions { connection: Some(self.connection), client: certificate.as_ref() };
        let mut socket = self.egress.connect(&route, tls, &mut Timings::default()).await?.into_http().await?;

        let current = self.current_policy.map(|current| current().ok_or(Stale)).transpose()?;
        let rules = current.as_deref().unwrap_or(self.policy).network_rules();
        let rechecked = self.egress.recheck(rules, &route, Some(request.method), socket.hop())?;
        let response = socket.send(request.to_http()?, rechecked).await.map_err(|failure| failure.cause)?;

        let (parts, incoming) = response.into_parts();
        let body = socket.whole_body(incoming, MAX_RESPONSE_BYTES).await?;
        let body = body
            .ok_or_else(|| Refusal::new(Code::AuthFailed, "unreachable", "the response is over 256 KiB"))?;
        Ok(AuthResponse { status: parts.status, headers: parts.headers, body })
    }
}

/// Adds the origin to the refusal's detail. The path is left out, because it may be a session id or a setup token.
fn with_origin(peer: &Peer, refusal: Refusal) -> Refusal {
    Refusal {
        detail: format!("the agent's own call to {} for the credential: {}", peer.origin, refusal.detail),
        ..refusal
    }
}
