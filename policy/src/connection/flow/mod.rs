//! The kinds of credential, and what each needs besides its fields.

mod login;
mod oauth;

use std::path::PathBuf;

use http::HeaderName;
use http::header::AUTHORIZATION;
use legate_allowlist::{Method, Origin, Path, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::login::LoginFile;
pub use self::login::{Capture, JsonTemplate, Login, LoginBody};
pub(super) use self::oauth::OauthFile;
pub use self::oauth::{ClientAuth, Endpoint, Oauth};
use crate::toml_reader::{ConfigPath, ParseError, WithLine};
use crate::{Operand, Part, Template};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    None,
    ApiKey,
    BearerToken,
    BasicAuth,
    DigestAuth,
    Oauth2ClientCreds,
    Oauth2AuthCode,
    Login,
    LinkedDevice,
}

/// How a connection's fields become what its target accepts.
#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    /// The fields are placed in the request unchanged.
    Static,
    /// The fields are used to respond to the target's Digest challenge.
    Digest,
    /// The fields are exchanged for an access token.
    Oauth(Box<Oauth>),
    /// The fields are used to open a session.
    Login(Box<Login>),
    /// The fields are placed in the request unchanged, and the target is the helper at this Unix socket.
    Helper(PathBuf),
}

/// The keys of a connection file that only certain kinds may have.
pub(super) struct FlowKeys {
    pub(super) oauth: Option<WithLine<OauthFile>>,
    pub(super) login: Option<WithLine<LoginFile>>,
    pub(super) socket: Option<WithLine<ConfigPath>>,
}

impl FlowKeys {
    pub(super) fn validate(mut self, kind: &WithLine<Kind>) -> Result<Flow, ParseError> {
        let missing = |what: &str| kind.error(format!("this kind needs {what}; add it"));
        let flow = match kind.value {
            Kind::None | Kind::ApiKey | Kind::BearerToken | Kind::BasicAuth => Flow::Static,
            Kind::DigestAuth => Flow::Digest,
            Kind::Oauth2ClientCreds | Kind::Oauth2AuthCode => {
                let WithLine { line, value } =
                    self.oauth.take().ok_or_else(|| missing("[oauth], with a `token_url`"))?;
                let oauth = value.validate(kind.value == Kind::Oauth2AuthCode);
                Flow::Oauth(oauth.map_err(|why| ParseError::at(line, why))?.into())
            }
            Kind::Login => {
                let WithLine { line, value } = self.login.take().ok_or_else(|| missing("[login]"))?;
                Flow::Login(value.validate().map_err(|why| ParseError::at(line, why))?.into())
            }
            Kind::LinkedDevice => {
                Flow::Helper(self.socket.take().ok_or_else(|| missing("`socket`"))?.value.to_path_buf())
            }
        };
        let left =
            [self.oauth.map(|at| at.line), self.login.map(|at| at.line), self.socket.map(|at| at.line)];
        match left.into_iter().flatten().next() {
            Some(line) => {
                Err(ParseError::at(line, "this belongs to another kind; change `kind`, or remove it"))
            }
            None => Ok(flow),
        }
    }
}

impl Kind {
    /// Returns the header in which this kind sends its fields by default, if it sends them unchanged.
    pub(super) fn default_placement(self) -> Option<(HeaderName, Template)> {
        match self {
            Self::ApiKey => Some((HeaderName::from_static("x-api-key"), Template::of_field("", "api_key"))),
            Self::BearerToken | Self::LinkedDevice => {
                Some((AUTHORIZATION, Template::of_field("Bearer ", "token")))
            }
            Self::BasicAuth => {
                let scheme = Part::Plain(Operand::Literal("Basic ".into()));
                Some((AUTHORIZATION, Template(vec![scheme, Part::BasicCredentials])))
            }
            Self::None | Self::DigestAuth | Self::Oauth2ClientCreds | Self::Oauth2AuthCode | Self::Login => {
                None
            }
        }
    }
}

impl Flow {
    /// Returns the fields that the file must define for this flow.
    pub fn required_fields(&self) -> Vec<&str> {
        match self {
            Self::Static | Self::Helper(_) => Vec::new(),
            Self::Digest => vec!["username", "password"],
            Self::Oauth(oauth) if oauth.authorize_url.is_some() => {
                vec![Oauth::CLIENT_ID, Oauth::REFRESH_TOKEN]
            }
            Self::Oauth(_) => vec![Oauth::CLIENT_ID, Oauth::CLIENT_SECRET],
            Self::Login(login) => login.templates().into_iter().flat_map(Template::fields).collect(),
        }
    }

    /// Returns whether `field` is a secret that only the flow may use, so that no template may place it.
    pub fn is_private_to_flow(&self, field: &str) -> bool {
        match self {
            Self::Digest => field == "password",
            Self::Oauth(oauth) => {
                field == Oauth::CLIENT_SECRET
                    || (field == Oauth::REFRESH_TOKEN && oauth.authorize_url.is_some())
            }
            Self::Static | Self::Helper(_) | Self::Login(_) => false,
        }
    }

    /// Returns the fields that the flow obtains. Each comes with the header that carries it by default.
    pub fn obtained_fields(&self) -> Vec<(&str, HeaderName, Template)> {
        match self {
            Self::Oauth(_) => {
                vec![(Oauth::ACCESS_TOKEN, AUTHORIZATION, Template::of_field("Bearer ", Oauth::ACCESS_TOKEN))]
            }
            Self::Login(login) => login.placements(),
            Self::Static | Self::Digest | Self::Helper(_) => Vec::new(),
        }
    }

    /// Returns whether this is a token, login or logout endpoint. Only the agent may call those, and no job
    /// may.
    pub fn reserves(&self, origin: &Origin, method: Method, path: &Path) -> bool {
        let is = |own: &Path| PathPattern::only(own).is_some_and(|own| own.matches_loosely(path));
        match self {
            Self::Oauth(oauth) => oauth.token_url.origin == *origin && is(oauth.token_url.url.path()),
            Self::Login(login) => {
                let logout = login.logout.iter().filter_map(|(_, url)| url.as_ref());
                // Redfish lists its sessions at the path where it creates them, so reading that path is
                // allowed.
                let only_reads = matches!(method, Method::Get | Method::Head) && login.method == Method::Post;
                logout.chain((!only_reads).then_some(&login.url)).any(|url| is(url.path()))
            }
            Self::Static | Self::Digest | Self::Helper(_) => false,
        }
    }
}
