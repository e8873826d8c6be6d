//! Turns a connection's fields into the credential that its target accepts (LEGATE-SEC-020).
//!
//! Each kind of credential that needs a token or a session has one module with an `obtain_token` function, and one
//! line in [`obtain_token`] here. [`TokenCache`] shares, renews and ends the tokens.

mod assertion;
mod authorization;
mod aws;
mod claim;
mod client;
pub(crate) mod digest;
mod github_app;
pub(crate) mod login;
mod negotiate;
mod oauth;
mod prepared;
pub(crate) mod render;
mod rotation;
mod signing;
mod token_cache;
mod token_state;

use std::time::Duration;

use legate_allowlist::Origin;
use legate_egress::ServiceTicket;
use legate_policy::{Credential, Flow};
use legate_protocol::Code;
use legate_redact::Redactor;
use legate_resolvers::{AwsSigner, Secret};
use tokio::time::Instant;

pub use self::authorization::Authorization;
pub use self::claim::claim_setup_token;
pub use self::client::AuthClient;
use self::login::Logout;
pub(crate) use self::prepared::{CredentialSource, PreparedCredential, PreparedCredentials};
pub(crate) use self::token_cache::TokenCache;
pub(crate) use self::token_state::CachedToken;
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;

/// A token is renewed this long before it expires, or halfway through a shorter lifetime.
const RENEW_EARLY: Duration = Duration::from_secs(300);

/// The failure reason when the provider has refused the credential.
const REFUSED: &str = "refused";
/// The failure reason when the only fix is to link the connection again.
const RELINK: &str = "relink";

/// The failure reason when a login or a token request was redirected before the credential was checked.
const REDIRECT: &str = "redirect";

/// An access token from a token endpoint, or the session from a login.
pub(crate) struct Token {
    fields: Vec<(String, Secret)>,
    /// When to renew the token, and when it expires. A session may have no known lifetime.
    lifetime: Option<(Instant, Instant)>,
    /// The request that ends the session, if there is one.
    logout: Option<Logout>,
    /// What makes a new credential for each request, if the token is not sent as it is.
    signer: Option<Signer>,
}

enum Signer {
    Aws(Box<AwsSigner>),
    Kerberos(Box<ServiceTicket>),
}

impl Token {
    fn lasting(lifetime: Duration, fields: Vec<(String, Secret)>, signer: Option<Signer>) -> Self {
        let expires_at = Instant::now() + lifetime;
        let lifetime = Some((expires_at - RENEW_EARLY.min(lifetime / 2), expires_at));
        Self { fields, lifetime, logout: None, signer }
    }
}

/// The origin and the device that a session is with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub(crate) origin: Origin,
    pub(crate) device: Option<String>,
}

/// The values that a connection's templates can name.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub(crate) credential: &'a Credential,
    pub(crate) secrets: &'a [(&'a str, Secret)],
    pub(crate) token: Option<&'a Token>,
}

impl<'a> Fields<'a> {
    fn find(self, name: &str) -> Option<&'a [u8]> {
        let found =
            self.stored_and_obtained().find(|(field, _)| *field == name).map(|(_, secret)| secret.expose());
        found.or_else(|| self.credential.values.get(name).map(String::as_bytes))
    }

    pub(crate) fn get(self, name: &str) -> Result<&'a [u8], Refusal> {
        self.find(name)
            .ok_or_else(|| Refusal::plain(Code::Internal, format!("the field `{name}` has no value")))
    }

    fn all_secret(self) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        self.stored_and_obtained().filter(move |(name, _)| !self.credential.stored_values.contains(*name))
    }

    fn stored_and_obtained(self) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        let token = self.token.into_iter().flat_map(|token| &token.fields);
        let token = token.map(|(name, secret)| (name.as_str(), secret));
        self.secrets.iter().map(|(name, secret)| (*name, secret)).chain(token)
    }

    pub(crate) fn add_secrets_to(self, redactor: &mut Redactor) {
        self.all_secret().for_each(|(_, secret)| redactor.add(secret.expose()));
    }

    fn redactor(self) -> Redactor {
        let mut redactor = Redactor::default();
        self.add_secrets_to(&mut redactor);
        redactor
    }
}

/// Whether the credential needs a token, a ticket or a session.
pub fn needs_token(flow: &Flow) -> bool {
    !matches!(flow, Flow::Static | Flow::Digest | Flow::Helper(_))
}

/// Whether one token serves all of a connection's origins. A session or a Kerberos ticket is valid for only one.
pub fn has_one_token(flow: &Flow) -> bool {
    matches!(flow, Flow::Oauth(_) | Flow::GithubApp(_) | Flow::Aws(_))
}

/// Adds the part of a credential that depends on the finished request.
fn authorize(
    request: &mut OutgoingRequest,
    origin: &Origin,
    fields: Fields<'_>,
    redactor: &mut Redactor,
) -> Result<(), Refusal> {
    match (&fields.credential.flow, fields.token.and_then(|token| token.signer.as_ref())) {
        (Flow::Aws(aws), Some(Signer::Aws(signer))) => aws::authorize(signer, aws, origin, request, redactor),
        (_, Some(Signer::Kerberos(ticket))) => negotiate::authorize(ticket, request, redactor),
        (Flow::GithubApp(_), _) => github_app::authorize_git(request, fields, redactor),
        _ => Ok(()),
    }
}

/// Obtains a new token or session. `rejected` is the token that the target has just rejected, if any.
async fn obtain_token(
    auth_client: &AuthClient<'_>,
    fields: Fields<'_>,
    peer: &Peer,
    rejected: Option<&Token>,
) -> Result<Token, Refusal> {
    match &fields.credential.flow {
        Flow::Oauth(oauth) => oauth::obtain_token(auth_client, oauth, fields, rejected).await,
        Flow::GithubApp(app) => github_app::obtain_token(auth_client, app, fields).await,
        Flow::Aws(aws) => aws::obtain_token(auth_client, aws).await,
        Flow::Negotiate(service) => negotiate::obtain_token(auth_client, service.as_ref(), peer).await,
        Flow::Login(login) => login::obtain_token(auth_client, login, fields, peer).await,
        Flow::Static | Flow::Digest | Flow::Helper(_) => {
            Err(Refusal::plain(Code::Internal, "this kind of credential uses no token"))
        }
    }
}

impl AuthClient<'_> {
    /// Obtains a token or a session as a job would, and closes the session again. The text says what worked.
    pub async fn try_login(&self, origin: &Origin, device: Option<&str>) -> Result<String, LoginFailure> {
        let credential = &self.connection.credential;
        let peer = Peer { origin: origin.clone(), device: device.map(str::to_owned) };
        let attempt = async {
            let secrets = self.stores.resolve(&credential.secrets, std::time::Instant::now()).await?;
            let token =
                obtain_token(self, Fields { credential, secrets: &secrets, token: None }, &peer, None)
                    .await?;
            Ok::<_, Refusal>(match (&token.logout, &credential.flow) {
                (Some(logout), _) => logout.run(self, &token).await.map(|()| "logged in and out")?.into(),
                (None, Flow::Aws(_)) => "found AWS credentials, which a call will prove".to_owned(),
                (None, Flow::Negotiate(_)) => "got a Kerberos ticket, which a call will prove".to_owned(),
                (None, flow) => {
                    flow.token_url().map_or("logged in".into(), |url| format!("got a token from {url}"))
                }
            })
        };
        attempt.await.map_err(|refusal| LoginFailure {
            is_refused: matches!(refusal.failure.reason(), Some(REFUSED | REDIRECT)),
            detail: refusal.detail,
        })
    }
}

/// Why [`AuthClient::try_login`] failed.
pub struct LoginFailure {
    /// Whether the credential was refused. More attempts could then lock the account.
    pub is_refused: bool,
    /// The cause and the remedy.
    pub detail: String,
}

/// The refusal when the agent's own identity in AWS or Kerberos cannot be used.
fn no_identity(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthFailed, "identity", detail)
}

fn invalid(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthFailed, "invalid", detail)
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(bytes)
        .map_err(|_| invalid("a field is not UTF-8, which this kind needs; store it again as text"))
}
