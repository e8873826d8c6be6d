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
use crate::reading::{At, ConfigPath, Fault};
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
    /// They are placed as they are.
    Static,
    /// They answer the target's challenge.
    Digest,
    /// They buy an access token.
    Oauth(Box<Oauth>),
    /// They open a session.
    Login(Box<Login>),
    /// They are placed as they are, and the target is the helper at this Unix socket.
    Helper(PathBuf),
}

/// The keys of a file that belong to one kind each.
pub(super) struct FlowKeys {
    pub(super) oauth: Option<At<OauthFile>>,
    pub(super) login: Option<At<LoginFile>>,
    pub(super) socket: Option<At<ConfigPath>>,
}

impl FlowKeys {
    pub(super) fn validate(mut self, kind: &At<Kind>) -> Result<Flow, Fault> {
        let missing = |what: &str| kind.fault(format!("this kind needs {what}; add it"));
        let flow = match kind.value {
            Kind::None | Kind::ApiKey | Kind::BearerToken | Kind::BasicAuth => Flow::Static,
            Kind::DigestAuth => Flow::Digest,
            Kind::Oauth2ClientCreds | Kind::Oauth2AuthCode => {
                let At { line, value } =
                    self.oauth.take().ok_or_else(|| missing("[oauth], with a `token_url`"))?;
                let oauth = value.validate(kind.value == Kind::Oauth2AuthCode);
                Flow::Oauth(oauth.map_err(|why| Fault::at(line, why))?.into())
            }
            Kind::Login => {
                let At { line, value } = self.login.take().ok_or_else(|| missing("[login]"))?;
                Flow::Login(value.validate().map_err(|why| Fault::at(line, why))?.into())
            }
            Kind::LinkedDevice => {
                Flow::Helper(self.socket.take().ok_or_else(|| missing("`socket`"))?.value.to_path_buf())
            }
        };
        let left =
            [self.oauth.map(|at| at.line), self.login.map(|at| at.line), self.socket.map(|at| at.line)];
        match left.into_iter().flatten().next() {
            Some(line) => Err(Fault::at(line, "this belongs to another kind; change `kind`, or take it out")),
            None => Ok(flow),
        }
    }
}

impl Kind {
    /// Of the kinds that place their own fields.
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
    /// The fields that it cannot do without.
    pub fn needs(&self) -> Vec<&str> {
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

    /// The secrets that it alone uses, and that no template may place.
    pub fn withholds(&self, field: &str) -> bool {
        match self {
            Self::Digest => field == "password",
            Self::Oauth(oauth) => {
                field == Oauth::CLIENT_SECRET
                    || (field == Oauth::REFRESH_TOKEN && oauth.authorize_url.is_some())
            }
            Self::Static | Self::Helper(_) | Self::Login(_) => false,
        }
    }

    /// The fields that it makes, each with the header that it goes in unless a template places it.
    pub fn mints(&self) -> Vec<(&str, HeaderName, Template)> {
        match self {
            Self::Oauth(_) => {
                vec![(Oauth::ACCESS_TOKEN, AUTHORIZATION, Template::of_field("Bearer ", Oauth::ACCESS_TOKEN))]
            }
            Self::Login(login) => login.placements(),
            Self::Static | Self::Digest | Self::Helper(_) => Vec::new(),
        }
    }

    /// Whether only the agent may call this place, since credentials are made or ended there.
    pub fn reserves(&self, origin: &Origin, method: Method, path: &Path) -> bool {
        let is = |own: &Path| PathPattern::only(own).is_some_and(|own| own.matches_loosely(path));
        match self {
            Self::Oauth(oauth) => oauth.token_url.origin == *origin && is(oauth.token_url.url.path()),
            Self::Login(login) => {
                let logout = login.logout.iter().filter_map(|(_, url)| url.as_ref());
                // Redfish lists its sessions where it makes them.
                let only_reads = matches!(method, Method::Get | Method::Head) && login.method == Method::Post;
                logout.chain((!only_reads).then_some(&login.url)).any(|url| is(url.path()))
            }
            Self::Static | Self::Digest | Self::Helper(_) => false,
        }
    }
}
