//! `[oauth]`: an OAuth client, and the only endpoints that receive its secrets (LEGATE-SEC-020).

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use legate_allowlist::{Origin, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Kind;
use super::assertion::{Assertion, AssertionTable};
use crate::connection::section::Section;
use crate::service_url::parse_protected_url;
use crate::toml_reader::{Text, Word};
use crate::{AgentConfig, SecretRef, Selector, StoreConfig};

const DEFAULT_ROTATING: bool = true;

/// The agent sets these parameters itself, or they would override what the agent sets.
const RESERVED_PARAMETERS: &[&str] = &[
    "assertion",
    "client_assertion",
    "client_assertion_type",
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

/// The OAuth client, for the kinds whose names start with `oauth2_`. The access token is sent as
/// a bearer token, unless a template places `{{access_token}}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct OauthFile {
    /// The URL at which the agent requests tokens. It is `https://`, or `http://` on loopback, and has no
    /// query. The allowlist must allow a POST to this URL. The agent sends the client secret and the refresh
    /// token only to this URL. No job may call the URL.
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
    /// How the client proves who it is at `token_url`. `basic` sends `client_secret` in the `Authorization`
    /// header, and `post` sends it in the form. `private_key_jwt` signs a JWT with the key in the secret
    /// field `private_key`. `federated_token` sends a JWT that another system issued, from the secret field
    /// `client_assertion`.
    #[serde(default)]
    client_auth: ClientAuth,
    /// Extra parameters that are sent along with the scopes, such as `{ audience = "billing" }` or
    /// `{ prompt = "consent" }`. You cannot list a parameter that the agent sets itself, such as `scope` or
    /// `redirect_uri`.
    #[serde(default)]
    params: Section<String>,
    /// Whether each refresh token works only once, and is then replaced by the provider. With `true`, the
    /// agent must save each new token. So keep the token in Vault KV version 2 or in a file store, at a path
    /// in that store's `writable` list. Set `false` if refresh tokens remain valid after use. Any store then
    /// works, and the running agent writes nothing to the store. This key is only for `oauth2_auth_code`.
    #[schemars(extend("default" = DEFAULT_ROTATING))]
    rotating: Option<bool>,
    /// The JWT that the agent signs with `private_key`.
    jwt: Option<AssertionTable>,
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
    /// The client signs a JWT with its private key.
    PrivateKeyJwt,
    /// The client sends a JWT that another system issued.
    FederatedToken,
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
    /// The JWT that the agent signs, if it signs one.
    pub assertion: Option<Assertion>,
}

impl OauthFile {
    pub(super) fn validate(self, kind: Kind) -> Result<Oauth, String> {
        let (is_auth_code, is_jwt_grant) = (kind == Kind::Oauth2AuthCode, kind == Kind::Oauth2JwtBearer);
        let assertion = match self.jwt {
            jwt if is_jwt_grant || self.client_auth == ClientAuth::PrivateKeyJwt => {
                Some(jwt.unwrap_or_default().validate(is_jwt_grant)?)
            }
            Some(_) => {
                return Err(
                    "[oauth.jwt] has no effect; add `client_auth = \"private_key_jwt\"`, or remove it".into(),
                );
            }
            None => None,
        };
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
            assertion,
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

    /// The field that holds the key with which JWTs are signed.
    pub const PRIVATE_KEY: &str = "private_key";
    /// The field that holds a JWT from another system.
    pub const CLIENT_ASSERTION: &str = "client_assertion";

    /// Returns the issuer and the subject, if a signed JWT is the grant.
    pub fn jwt_grant(&self) -> Option<&(String, String)> {
        self.assertion.as_ref()?.grant.as_ref()
    }

    /// Returns the field with which the client proves who it is.
    pub fn client_proof(&self) -> &'static str {
        match self.client_auth {
            ClientAuth::Basic | ClientAuth::Post => Self::CLIENT_SECRET,
            ClientAuth::PrivateKeyJwt => Self::PRIVATE_KEY,
            ClientAuth::FederatedToken => Self::CLIENT_ASSERTION,
        }
    }

    pub(super) fn required_fields(&self) -> Vec<&str> {
        let grant = match (self.jwt_grant(), &self.authorize_url) {
            (Some(_), _) => vec![Self::PRIVATE_KEY],
            (None, Some(_)) => vec![Self::CLIENT_ID, Self::REFRESH_TOKEN],
            (None, None) => return vec![Self::CLIENT_ID, self.client_proof()],
        };
        // These grants also work for a client that has no secret.
        let has_proof = self.client_proof() != Self::CLIENT_SECRET;
        grant
            .into_iter()
            .chain([Self::CLIENT_ID, self.client_proof()].into_iter().filter(|_| has_proof))
            .collect()
    }

    pub(super) fn is_private(&self, field: &str) -> bool {
        field == self.client_proof()
            || (field == Self::REFRESH_TOKEN && self.authorize_url.is_some())
            || (field == Self::PRIVATE_KEY && self.assertion.is_some())
    }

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
