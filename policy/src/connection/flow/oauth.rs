//! `[oauth]`: the only places that a client's secrets go (LEGATE-SEC-020).

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use legate_allowlist::{Origin, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::section::Section;
use crate::reading::{Text, Word};
use crate::service_url::parse_protected_url;
use crate::{AgentConfig, SecretRef, Selector, StoreConfig};

/// The agent sets these itself, or they would override what it sets.
const OWN_PARAMETERS: &[&str] = &[
    "client_id",
    "client_secret",
    "code",
    "code_challenge",
    "code_challenge_method",
    "code_verifier",
    "grant_type",
    "redirect_uri",
    "refresh_token",
    "request",
    "request_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct OauthFile {
    /// Where tokens are bought.
    #[schemars(with = "String")]
    token_url: Text<Endpoint>,
    /// Where a person signs in, for `oauth2_auth_code`.
    #[schemars(with = "Option<String>")]
    authorize_url: Option<Text<Endpoint>>,
    #[serde(default)]
    scopes: Vec<Text<Word>>,
    /// How the client's secret is sent.
    #[serde(default)]
    client_auth: ClientAuth,
    /// Added to the request that names the scopes, such as `audience`.
    #[serde(default)]
    params: Section<String>,
    /// False where the refresh token stays good when it is used, so that it need not be written.
    rotating: Option<bool>,
}

/// How a client proves itself to the token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    /// In the `Authorization` header.
    #[default]
    Basic,
    /// In the form.
    Post,
}

/// A whole URL with no query, protected by TLS beyond loopback.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its origin.
    pub origin: Origin,
    /// All of it.
    pub url: RequestUrl,
}

/// An OAuth client.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Oauth {
    /// Where tokens are bought.
    pub token_url: Endpoint,
    /// Present for the authorization code flow.
    pub authorize_url: Option<Endpoint>,
    /// What is asked for.
    pub scopes: Vec<String>,
    /// How the client's secret is sent.
    pub client_auth: ClientAuth,
    /// Sent along with the scopes.
    pub params: BTreeMap<String, String>,
    /// Whether a refresh may spend the refresh token.
    pub is_rotating: bool,
}

impl OauthFile {
    pub(super) fn validate(self, is_auth_code: bool) -> Result<Oauth, String> {
        if is_auth_code && self.authorize_url.is_none() {
            return Err("this kind needs `authorize_url`; add it under [oauth]".into());
        }
        if !is_auth_code && (self.authorize_url.is_some() || self.rotating.is_some()) {
            return Err(
                "`authorize_url` and `rotating` are for the kind `oauth2_auth_code`; take them out".into()
            );
        }
        let scopes: Vec<_> = self.scopes.into_iter().map(|scope| scope.0.0).collect();
        if !scopes.iter().flat_map(|scope| scope.bytes()).all(|byte| byte.is_ascii_graphic()) {
            return Err("a scope is printable ASCII with no space; give each its own quotes".into());
        }
        if let Some(name) =
            self.params.0.keys().find(|name| OWN_PARAMETERS.contains(&name.to_lowercase().as_str()))
        {
            return Err(format!("`{name}` is the agent's own to set; take it out of `params`"));
        }
        Ok(Oauth {
            token_url: self.token_url.0,
            authorize_url: self.authorize_url.map(|url| url.0),
            scopes,
            client_auth: self.client_auth,
            params: self.params.0.into_iter().map(|(name, text)| (name, text.value)).collect(),
            is_rotating: is_auth_code && self.rotating.unwrap_or(true),
        })
    }
}

impl Oauth {
    /// The field that names the client.
    pub const CLIENT_ID: &str = "client_id";
    /// The field of its secret.
    pub const CLIENT_SECRET: &str = "client_secret";
    /// The field that linking fills.
    pub const REFRESH_TOKEN: &str = "refresh_token";
    /// The field that the flow makes.
    pub const ACCESS_TOKEN: &str = "access_token";

    /// Why a rotating refresh token cannot be kept at `reference`.
    pub(in crate::connection) fn objection_to(
        reference: &SecretRef,
        agent: &AgentConfig,
    ) -> Option<&'static str> {
        let (location, store) = (reference.location(), agent.stores.get(reference.location().store())?);
        if !matches!(store, StoreConfig::Vault(_) | StoreConfig::File(_)) {
            Some(
                "this store has no check-and-set, so two replicas could both spend the token; keep it in Vault's KV version 2 or a file store",
            )
        } else if reference.field().is_none() || *location.selector() != Selector::Current {
            Some("its lease is kept beside it; name a field after `#`, and no version")
        } else if !store.may_write(location.path()) {
            Some("each refresh replaces it; add its path to the store's `writable` list in agent.toml")
        } else {
            None
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_protected_url(text, "https", "http")?;
        let url = RequestUrl::parse(text).map_err(|error| error.to_string())?;
        Ok(Self { origin: url.origin().ok_or("write a whole URL")?.clone(), url })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
