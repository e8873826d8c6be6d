//! The kinds of credential, and what each needs besides its fields.

mod assertion;
mod aws;
mod github_app;
mod login;
mod oauth;

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::HeaderName;
use http::header::AUTHORIZATION;
use legate_allowlist::{Method, Origin, Path, PathPattern};
use legate_dial::ServiceName;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::assertion::{Assertion, Thumbprint};
pub use self::aws::Aws;
pub(super) use self::aws::AwsTable;
pub use self::github_app::GithubApp;
pub(super) use self::github_app::GithubAppTable;
pub(super) use self::login::LoginFile;
pub use self::login::{Capture, JsonTemplate, Login, LoginBody};
pub(super) use self::oauth::OauthFile;
pub use self::oauth::{ClientAuth, Endpoint, Oauth};
use super::Class;
use crate::toml_reader::{ConfigPath, ParseError, Text, WithLine};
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
    Oauth2JwtBearer,
    GithubApp,
    AwsSigv4,
    Negotiate,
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
    /// The fields are exchanged for the token of a GitHub App's installation.
    GithubApp(Box<GithubApp>),
    /// Each request is signed with the agent's AWS identity.
    Aws(Box<Aws>),
    /// Each request carries a Kerberos ticket for this service, or else for the usual service of its host.
    Negotiate(Option<ServiceName>),
    /// The fields are used to open a session.
    Login(Box<Login>),
    /// The fields are placed in the request unchanged, and the target is the helper at this Unix socket.
    Helper(PathBuf),
}

/// The settings of the kind `negotiate`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NegotiateTable {
    /// The target's service principal name. The default is `HTTP/` followed by the host in the request's
    /// origin.
    spn: Option<Text<ServiceName>>,
}

/// The keys of a connection file that some kinds depend on, but that do not belong to them.
pub(super) struct FlowContext<'a> {
    pub(super) first_origin: Option<&'a Origin>,
    pub(super) installation_id: Option<&'a str>,
    pub(super) has_paths: bool,
    pub(super) has_protocol: bool,
}

/// The keys of a connection file that only certain kinds may have.
pub(super) struct FlowKeys {
    pub(super) github_app: Option<WithLine<GithubAppTable>>,
    pub(super) aws: Option<WithLine<AwsTable>>,
    pub(super) negotiate: Option<WithLine<NegotiateTable>>,
    pub(super) oauth: Option<WithLine<OauthFile>>,
    pub(super) login: Option<WithLine<LoginFile>>,
    pub(super) socket: Option<WithLine<ConfigPath>>,
}

impl FlowKeys {
    pub(super) fn validate(
        mut self,
        kind: &WithLine<Kind>,
        context: &FlowContext<'_>,
    ) -> Result<Flow, ParseError> {
        let missing = |what: &str| kind.error(format!("this kind needs {what}; add it"));
        let flow = match kind.value {
            Kind::None | Kind::ApiKey | Kind::BearerToken | Kind::BasicAuth => Flow::Static,
            Kind::DigestAuth => Flow::Digest,
            Kind::Oauth2ClientCreds | Kind::Oauth2AuthCode | Kind::Oauth2JwtBearer => {
                let WithLine { line, value } =
                    self.oauth.take().ok_or_else(|| missing("[oauth], with a `token_url`"))?;
                let oauth = value.validate(kind.value);
                Flow::Oauth(oauth.map_err(|why| ParseError::at(line, why))?.into())
            }
            Kind::GithubApp => {
                let (line, table) =
                    self.github_app.take().map_or((kind.line, Default::default()), |at| (at.line, at.value));
                let app = table.validate(context.first_origin, context.installation_id);
                Flow::GithubApp(app.map_err(|why| ParseError::at(line, why))?.into())
            }
            Kind::AwsSigv4 if context.has_protocol => {
                return Err(kind.error("this kind is only for plain HTTP; remove `protocol`"));
            }
            Kind::AwsSigv4 => {
                let WithLine { line, value } =
                    self.aws.take().ok_or_else(|| missing("[aws], with a `service` and a `region`"))?;
                Flow::Aws(
                    value
                        .validate(context.has_paths, context.first_origin)
                        .map_err(|why| ParseError::at(line, why))?
                        .into(),
                )
            }
            Kind::Negotiate => {
                Flow::Negotiate(self.negotiate.take().and_then(|at| at.value.spn).map(|name| name.0))
            }
            Kind::Login => {
                let WithLine { line, value } = self.login.take().ok_or_else(|| missing("[login]"))?;
                Flow::Login(value.validate().map_err(|why| ParseError::at(line, why))?.into())
            }
            Kind::LinkedDevice => {
                Flow::Helper(self.socket.take().ok_or_else(|| missing("`socket`"))?.value.to_path_buf())
            }
        };
        let left = [
            self.oauth.map(|at| at.line),
            self.login.map(|at| at.line),
            self.socket.map(|at| at.line),
            self.github_app.map(|at| at.line),
            self.aws.map(|at| at.line),
            self.negotiate.map(|at| at.line),
        ];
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
            Self::None
            | Self::DigestAuth
            | Self::Oauth2ClientCreds
            | Self::Oauth2AuthCode
            | Self::Oauth2JwtBearer
            | Self::GithubApp
            | Self::AwsSigv4
            | Self::Negotiate
            | Self::Login => None,
        }
    }
}

impl Flow {
    /// Returns the fields that the file must define for this flow.
    pub fn required_fields(&self) -> Vec<&str> {
        match self {
            Self::Static | Self::Helper(_) | Self::Aws(_) | Self::Negotiate(_) => Vec::new(),
            Self::Digest => vec!["username", "password"],
            Self::Oauth(oauth) => oauth.required_fields(),
            Self::GithubApp(_) => vec![GithubApp::APP_ID, GithubApp::INSTALLATION_ID, Oauth::PRIVATE_KEY],
            Self::Login(login) => login.templates().into_iter().flat_map(Template::fields).collect(),
        }
    }

    /// Returns whether `field` is a secret that only the flow may use, so that no template may place it.
    pub fn is_private_to_flow(&self, field: &str) -> bool {
        match self {
            Self::Digest => field == "password",
            Self::Oauth(oauth) => oauth.is_private(field),
            Self::GithubApp(_) => field == Oauth::PRIVATE_KEY,
            Self::Static | Self::Helper(_) | Self::Login(_) | Self::Aws(_) | Self::Negotiate(_) => false,
        }
    }

    /// Returns whether the flow sends `field` if the file defines it.
    pub(super) fn is_optional(&self, field: &str) -> bool {
        matches!(self, Self::Oauth(_)) && field == Oauth::CLIENT_ID
    }

    /// Returns whether the flow sets the header `name` on each request, without a template.
    pub(super) fn sets_header(&self, name: &HeaderName) -> bool {
        matches!(self, Self::Digest | Self::Aws(_) | Self::Negotiate(_)) && name == AUTHORIZATION
    }

    /// Returns the URL at which the agent requests access tokens, if the flow has one.
    pub fn token_url(&self) -> Option<&Endpoint> {
        match self {
            Self::Oauth(oauth) => Some(&oauth.token_url),
            Self::GithubApp(app) => Some(&app.token_url),
            _ => None,
        }
    }

    /// Returns the AWS operations that a job may run, if the flow lists them.
    pub fn aws_operations(&self) -> Option<&BTreeMap<String, Class>> {
        if let Self::Aws(aws) = self { aws.operations.as_ref() } else { None }
    }

    /// Returns whether the flow signs a JWT, or uses an identity of the agent's own. A proposal must not be able to
    /// decide what is signed, or where that identity is used.
    pub fn is_machine_identity(&self) -> bool {
        match self {
            Self::Static | Self::Digest | Self::Login(_) | Self::Helper(_) => false,
            Self::Oauth(oauth) => {
                oauth.assertion.is_some() || oauth.client_auth == ClientAuth::FederatedToken
            }
            Self::GithubApp(_) | Self::Aws(_) | Self::Negotiate(_) => true,
        }
    }

    /// Returns the fields that the flow obtains. Each comes with the header that carries it by default.
    pub fn obtained_fields(&self) -> Vec<(&str, HeaderName, Template)> {
        match self {
            Self::Oauth(_) | Self::GithubApp(_) => {
                vec![(Oauth::ACCESS_TOKEN, AUTHORIZATION, Template::of_field("Bearer ", Oauth::ACCESS_TOKEN))]
            }
            Self::Login(login) => login.placements(),
            Self::Static | Self::Digest | Self::Helper(_) | Self::Aws(_) | Self::Negotiate(_) => Vec::new(),
        }
    }

    /// Returns whether this is a token, login or logout endpoint. Only the agent may call those, and no job
    /// may.
    pub fn reserves(&self, origin: &Origin, method: Method, path: &Path) -> bool {
        let is = |own: &Path| PathPattern::only(own).is_some_and(|own| own.matches_loosely(path));
        match self {
            Self::Oauth(oauth) => oauth.token_url.origin == *origin && is(oauth.token_url.url.path()),
            Self::GithubApp(app) => is(app.token_url.url.path()) || GithubApp::revokes_token(method, path),
            Self::Login(login) => {
                let logout = login.logout.iter().filter_map(|(_, url)| url.as_ref());
                // Redfish lists its sessions at the path where it creates them, so reading that path is
                // allowed.
                let only_reads = matches!(method, Method::Get | Method::Head) && login.method == Method::Post;
                logout.chain((!only_reads).then_some(&login.url)).any(|url| is(url.path()))
            }
            Self::Static | Self::Digest | Self::Helper(_) | Self::Aws(_) | Self::Negotiate(_) => false,
        }
    }
}
