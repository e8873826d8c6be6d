//! Sends one request to a Vault cluster, with retries and failover between nodes.
//!
//! vaultrs builds each request, but Legate's own client sends it. The client in vaultrs has three problems:
//!
//! - It follows redirects, and sends the token along.
//! - An environment variable can turn its TLS verification off.
//! - It limits neither the time nor the size of a response.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderValue, Request, Response};
use legate_dial::{Dialer, ServiceClient, ServiceError};
use legate_policy::{ServiceUrl, VaultStore};
use rustify::endpoint::Endpoint;
use serde::Deserialize;
use vaultrs::api::EndpointMiddleware;
use zeroize::Zeroizing;

use crate::timeout::OPERATION_TIMEOUT;
use crate::{Cause, Secret, StoreError};

/// If there are other nodes to try, a node that hangs gets only part of the total timeout.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);
const ISSUING_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RETRIES: u32 = 3;
const INITIAL_DELAY: Duration = Duration::from_millis(200);

/// Vault also responds with 400 if the database behind a lease is down, so only these words mean that the lease has ended.
const LEASE_IS_GONE: [&str; 3] = ["lease not found", "invalid lease", "lease expired"];

pub(super) struct Cluster {
    pub(super) addresses: Vec<ServiceUrl>,
    pub(super) dialer: Dialer,
    http: parking_lot::Mutex<ServiceClient>,
    /// The index of the node that last responded. That node is tried first.
    preferred: AtomicUsize,
}

/// The token, namespace and retry behaviour of one request.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) token: Option<&'a Secret>,
    pub(super) namespace: Option<&'a str>,
    pub(super) kind: RequestKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    /// The request is safe to send again.
    Idempotent,
    /// The request is safe to send again, and a 404 counts as a success. The body of the 404 gives the
    /// version of a deleted secret.
    BeforeWrite,
    /// The request creates a token or a credential. It gets a longer timeout, and is never repeated if Vault
    /// may have received it.
    Issuing,
}

#[derive(Clone, Copy)]
enum Next {
    Stop,
    /// Try the same node again, after a backoff.
    Retry,
    /// Try the next node in the list.
    Failover,
    Node(usize),
}

impl Cluster {
    pub(super) fn new(config: &VaultStore, dialer: &Dialer) -> Self {
        let dialer =
            dialer.for_service(&config.ca_files, config.identity()).with_ca_setting(crate::CA_SETTING);
        Self {
            addresses: config.address.to_vec(),
            http: ServiceClient::new(dialer.clone()).into(),
            dialer,
            preferred: 0.into(),
        }
    }

    /// Makes later requests use new sockets, which present the current client certificate.
    pub(super) fn drop_sockets(&self) {
        *self.http.lock() = ServiceClient::new(self.dialer.clone());
    }

    /// Sends the request, and returns the body of a successful response.
    pub(super) async fn call(
        &self,
        endpoint: impl Endpoint,
        context: Context<'_>,
    ) -> Result<Secret, StoreError> {
        // The token is added later, since the middleware would keep a printable copy of it.
        let middleware =
            EndpointMiddleware { token: String::new(), version: "v1".into(), wrap: None, namespace: None };
        let endpoint = endpoint.with_middleware(&middleware);
        let (http, nodes) = (self.http.lock().clone(), self.addresses.len());
        let is_issuing = context.kind == RequestKind::Issuing;
        let timeout = if is_issuing {
            ISSUING_TIMEOUT
        } else if nodes > 1 {
            NODE_TIMEOUT
        } else {
            OPERATION_TIMEOUT
        };
        let (mut node, mut retries, mut failovers) = (self.preferred.load(Ordering::Relaxed), 0, 0);
        loop {
            let request = build(&endpoint, &self.addresses[node], context)?;
            let (error, next) = match http.send(request, timeout).await {
                Ok(response)
                    if response.status().is_success()
                        || (response.status() == 404 && context.kind == RequestKind::BeforeWrite) =>
                {
                    return Ok(Secret::new(response.into_body()));
                }
                Ok(response) => self.classify_failure(&response),
                Err(error @ ServiceError::Unreachable(_)) => {
                    (Cause::Unreachable.because(error), Next::Failover)
                }
                Err(error @ ServiceError::TimedOut(_)) => (Cause::Stalled.because(error), Next::Failover),
                Err(error @ ServiceError::Broken(_)) => (Cause::Failed.because(error), Next::Retry),
            };
            let may_have_issued = is_issuing && matches!(error.cause(), Cause::Stalled | Cause::Failed);
            node = match next {
                Next::Stop => return Err(error),
                Next::Retry if retries < MAX_RETRIES && !may_have_issued => {
                    tokio::time::sleep((INITIAL_DELAY * 2u32.pow(retries)).mul_f64(fastrand::f64())).await;
                    retries += 1;
                    continue;
                }
                Next::Retry | Next::Failover => (node + 1) % nodes,
                Next::Node(active) => active,
            };
            self.preferred.store(node, Ordering::Relaxed);
            failovers += 1;
            if may_have_issued || failovers >= nodes + usize::from(matches!(next, Next::Node(_))) {
                return Err(error);
            }
        }
    }

    fn classify_failure(&self, response: &Response<Bytes>) -> (StoreError, Next) {
        let down = |why: &str| (Cause::Unreachable.because(why), Next::Failover);
        match response.status().as_u16() {
            300..=399 => match self.node_named_by(response) {
                Some(active) => {
                    (Cause::Unreachable.because("the nodes redirect to each other"), Next::Node(active))
                }
                None => down("Vault redirects to a node that is not under `address`; list every node there"),
            },
            400 if memchr::memmem::find(response.body(), b"check-and-set").is_some() => {
                (Cause::Conflict.because("another writer changed the secret at the same time"), Next::Stop)
            }
            400 if LEASE_IS_GONE
                .iter()
                .any(|words| memchr::memmem::find(response.body(), words.as_bytes()).is_some()) =>
            {
                (Cause::NotFound.because("Vault no longer has the lease"), Next::Stop)
            }
            400 | 405 => (
                Cause::Invalid.because("Vault rejected the request as invalid; Vault's log has the cause"),
                Next::Stop,
            ),
            401 | 403 => (
                Cause::Denied.because("Vault refused; check the login, and that its policy covers the path"),
                Next::Stop,
            ),
            404 => {
                (Cause::NotFound.because("Vault has no secret there, or that version is deleted"), Next::Stop)
            }
            412 => (Cause::Unreachable.because("the node has not caught up with the cluster"), Next::Retry),
            429 => (
                Cause::Throttled
                    .because("Vault's rate limit was reached; raise it, or give the store a `cache`"),
                Next::Retry,
            ),
            status @ (500 | 502) => (
                Cause::Failed.because(format!(
                    "Vault or the system behind its engine failed ({status}); see Vault's log"
                )),
                Next::Retry,
            ),
            503 => down("Vault is sealed, or has no active node"),
            status => down(&format!("Vault responded with status {status}")),
        }
    }

    /// Returns the configured node that a redirect points to. Nothing else is taken from the redirect.
    fn node_named_by(&self, response: &Response<Bytes>) -> Option<usize> {
        let location = response.headers().get(LOCATION)?.to_str().ok()?;
        self.addresses.iter().position(|address| address.has_origin_of(location))
    }
}

fn build(
    endpoint: &impl Endpoint,
    address: &ServiceUrl,
    context: Context<'_>,
) -> Result<Request<Bytes>, StoreError> {
    let malformed = || {
        Cause::Invalid.because("cannot build a request to Vault; check the path, the token and the namespace for invalid characters")
    };
    let mut request = endpoint.request(address.as_str()).map_err(|_| malformed())?;
    let headers = [
        ("x-vault-token", context.token.map(Secret::expose).filter(|token| !token.is_empty())),
        ("x-vault-namespace", context.namespace.map(str::as_bytes)),
    ];
    for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        let mut value = HeaderValue::from_bytes(value).map_err(|_| malformed())?;
        value.set_sensitive(true);
        request.headers_mut().insert(name, value);
    }
    Ok(request.map(|body| Bytes::from_owner(Zeroizing::new(body))))
}

/// serde's errors quote their input, so they are dropped.
pub(super) fn parse<'a, T: Deserialize<'a>>(response: &'a Secret) -> Result<T, StoreError> {
    serde_json::from_slice(response.expose())
        .map_err(|_| Cause::Invalid.because("the response is not in Vault's format; check `address`"))
}

/// The envelope of most responses.
#[derive(Deserialize)]
pub(super) struct Data<T> {
    pub(super) data: T,
}
