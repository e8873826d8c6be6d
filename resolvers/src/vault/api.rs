//! Calls to Vault.
//!
//! vaultrs builds each request, and our own client sends it: the stock one follows redirects with
//! the token, can be told by the environment not to verify, and bounds neither time nor size.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use legate_dial::ServiceClient;
use legate_policy::{VaultAuth, VaultStore};
use rustify::endpoint::Endpoint;
use serde::Deserialize;
use vaultrs::api::EndpointMiddleware;

use crate::stores::READ_LIMIT;
use crate::{Cause, Secret, StoreError, read_credential_file};

pub(super) struct Api {
    config: VaultStore,
    http: ServiceClient,
}

impl Api {
    pub(super) fn new(config: &VaultStore, http: ServiceClient) -> Self {
        Self { config: config.clone(), http }
    }

    /// The body of a successful answer.
    pub(super) async fn call(&self, endpoint: impl Endpoint) -> Result<Secret, StoreError> {
        let VaultAuth::Token { token_file } = &self.config.auth;
        let token = read_credential_file(token_file).await?;
        let malformed = || Cause::Invalid.because("no request to Vault can be made of this path and token");

        // The token is added here, since the middleware would keep a printable copy of it.
        let middleware =
            EndpointMiddleware { token: String::new(), version: "v1".into(), wrap: None, namespace: None };
        let mut request = endpoint
            .with_middleware(&middleware)
            .request(self.config.address.as_str())
            .map_err(|_| malformed())?;
        let mut token = HeaderValue::from_bytes(token.expose()).map_err(|_| malformed())?;
        token.set_sensitive(true);
        request.headers_mut().insert("x-vault-token", token);

        let response = self
            .http
            .send(request.map(Bytes::from), READ_LIMIT)
            .await
            .map_err(|error| Cause::Unreachable.because(error))?;
        if response.status().is_success() {
            Ok(Secret::new(response.into_body()))
        } else {
            Err(refusal(response.status()))
        }
    }
}

fn refusal(status: StatusCode) -> StoreError {
    match status.as_u16() {
        404 => Cause::NotFound.because("Vault has no secret there, or that version is deleted"),
        401 | 403 => Cause::Denied
            .because("Vault refused; check that the token is valid, that its policy covers the path"),
        429 => Cause::Throttled.because("Vault's rate limit was reached"),
        503 => Cause::Unreachable.because("Vault is sealed or has no active node"),
        400 => Cause::Invalid.because("Vault took the request for invalid; check the path"),
        status => Cause::Unreachable.because(format!("Vault answered with status {status}")),
    }
}

/// serde's errors quote their input, so they are dropped.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, StoreError> {
    serde_json::from_slice(json)
        .map_err(|_| Cause::Invalid.because("the answer is not in Vault's format; check `address`"))
}
