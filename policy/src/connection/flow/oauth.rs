//! `[oauth]`: an OAuth client, and the only endpoints that receive its secrets (LEGATE-SEC-020).

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use legate_allowlist::{Origin, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::section::Section;
use crate::service_url::parse_protected_url;
use crate::toml_reader::{Text, Word};
use crate::{AgentConfig, SecretRef, Selector, StoreConfig};

const DEFAULT_ROTATING: bool = true;

/// The agent sets these parameters itself, or they would override what the agent sets.
const RESERVED_PARAMETERS: &[&str] = &[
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

/// The OAuth client, for the kinds `oauth2_client_creds` and `oauth2_auth_code`. The access token is sent as
/// a bearer token, unless a template places `{{access_token}}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct OauthFile {
    /// The URL at which the agent requests tokens. It is `https://`, or `http://` on loopback, and has no
    /// query. The allowlist must allow a POST to this URL. The agent sends the client secret and the refresh
    /// token only to this URL, and no job may call it.
    #[schemars(with = "String")]
    token_url: Text<Endpoint>,
    /// The URL at which a person signs in. It is `https://`, or `http://` on loopback, and has no query. The
    /// kind `oauth2_auth_code` requires this key, and no other kind may have it.
    #[schemars(with = "Option<String>")]
    authorize_url: Option<Text<Endpoint>>,
    /// The scopes that the agent asks for.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    scopes: Vec<Text<Word>>,
    /// How the agent sends the client's id and secret to `token_url`. `basic` uses the `Authorization`
    /// header, and `post` puts them in the form.
    #[serde(default)]
    client_auth: ClientAuth,
    /// Extra parameters that are sent along with the scopes, such as `{ audience = "billing" }` or
    /// `{ prompt = "consent" }`. Parameters that the agent sets itself, such as `scope` and `redirect_uri`,
    /// are refused.
    #[serde(default)]
    params: Section<String>,
    /// Whether the provider replaces the refresh token each time it is used. The agent saves each new token,
    /// so a rotating token must be at a `writable` path. Its store must be Vault's KV version 2 or a file
    /// store. Set `false` if refresh tokens remain valid after use. Any store then works, and the running
    /// agent writes nothing to the store. This key is only for `oauth2_auth_code`.
    #[schemars(extend("default" = DEFAULT_ROTATING))]
    rotating: Option<bool>,
}

/// How the client authenticates at the token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    /// The client's id and secret go in the `Authorization` header.
    #[default]
    Basic,
    /// The client's id and secret go in the form.
    Post,
}

/// An absolute URL with no query. It uses TLS unless it is on loopback.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The URL's origin.
    pub origin: Origin,
    /// The whole URL.
    pub url: RequestUrl,
}

/// An OAuth client.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Oauth {
    /// Where the agent requests tokens.
    pub token_url: Endpoint,
    /// Where a person signs in. Only the authorization code flow has this endpoint.
    pub authorize_url: Option<Endpoint>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// How the client's secret is sent.
    pub client_auth: ClientAuth,
    /// Extra parameters that are sent along with the scopes.
    pub params: BTreeMap<String, String>,
    /// Whether a refresh may invalidate the refresh token.
    pub is_rotating: bool,
}

impl OauthFile {
    pub(super) fn validate(self, is_auth_code: bool) -> Result<Oauth, String> {
        if is_auth_code && self.authorize_url.is_none() {
            return Err("this kind needs `authorize_url`; add it under [oauth]".into());
        }
        if !is_auth_code && (self.authorize_url.is_some() || self.rotating.is_some()) {
            return Err(
                "`authorize_url` and `rotating` are for the kind `oauth2_auth_code`; remove them".into()
            );
        }
        let scopes: Vec<_> = self.scopes.into_iter().map(|scope| scope.0.0).collect();
        if !scopes.iter().flat_map(|scope| scope.bytes()).all(|byte| byte.is_ascii_graphic()) {
            return Err("a scope is printable ASCII with no space; give each its own quotes".into());
        }
        if let Some(name) =
            self.params.0.keys().find(|name| RESERVED_PARAMETERS.contains(&name.to_lowercase().as_str()))
        {
            return Err(format!("`{name}` is set by the agent itself; remove it from `params`"));
        }
        Ok(Oauth {
            token_url: self.token_url.0,
            authorize_url: self.authorize_url.map(|url| url.0),
            scopes,
            client_auth: self.client_auth,
            params: self.params.0.into_iter().map(|(name, text)| (name, text.value)).collect(),
            is_rotating: is_auth_code && self.rotating.unwrap_or(DEFAULT_ROTATING),
        })
    }
}

impl Oauth {
    /// The field that names the client.
    pub const CLIENT_ID: &str = "client_id";
    /// The field that holds the client's secret.
    pub const CLIENT_SECRET: &str = "client_secret";
    /// The field that `legate connections link` fills.
    pub const REFRESH_TOKEN: &str = "refresh_token";
    /// The field that the flow obtains.
    pub const ACCESS_TOKEN: &str = "access_token";

    /// Returns the reason why a rotating refresh token cannot be kept at `reference`, if there is one.
    pub(in crate::connection) fn rotation_error(
        reference: &SecretRef,
        agent: &AgentConfig,
    ) -> Option<&'static str> {
        let (location, store) = (reference.location(), agent.stores.get(reference.location().store())?);
        if !matches!(store, StoreConfig::Vault(_) | StoreConfig::File(_)) {
            Some(
                "this store has no check-and-set, so two replicas could both spend the token; keep it in Vault's KV version 2 or a file store",
            )
        } else if reference.field().is_none() || *location.selector() != Selector::Current {
            Some(
                "the agent stores a lease in another field of the same secret; name a field after `#`, and no version",
            )
        } else if !store.may_write(location.path()) {
            Some("each refresh replaces the token; add its path to the store's `writable` list in agent.toml")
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
