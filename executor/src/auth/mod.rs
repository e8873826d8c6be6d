//! From a connection's fields to what its target accepts (LEGATE-SEC-020).
//!
//! A kind that buys a token or opens a session is one module with a `mint` function, and one line of
//! [`mint`] here. The keeper shares, renews and ends what it makes.

mod authorization;
mod claim;
mod client;
pub(crate) mod digest;
pub(crate) mod login;
mod oauth;
pub(crate) mod render;
mod rotation;
mod signing;
mod token_cache;
mod token_state;

use std::time::Instant;

use legate_allowlist::Origin;
use legate_policy::{Credential, Flow};
use legate_protocol::Code;
use legate_resolvers::Secret;

pub use self::authorization::Authorization;
pub use self::claim::claim;
pub use self::client::AuthClient;
use self::login::Logout;
pub(crate) use self::token_cache::TokenCache;
pub(crate) use self::token_state::CachedToken;
use crate::refusal::Refusal;
use legate_redact::Redactor;

/// The reason when the provider said no to the credential.
const REFUSED: &str = "refused";
/// The reason when only linking again can help.
const RELINK: &str = "relink";

/// What a login or a token endpoint gave.
pub(crate) struct Token {
    fields: Vec<(String, Secret)>,
    /// When to get the next one, and when this one stops working.
    term: Option<(Instant, Instant)>,
    /// Ends the session.
    logout: Option<Logout>,
}

/// Whom a session is with.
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
    pub(crate) minted: Option<&'a Token>,
}

impl<'a> Fields<'a> {
    fn find(self, name: &str) -> Option<&'a [u8]> {
        let found =
            self.read_or_minted().find(|(field, _)| *field == name).map(|(_, secret)| secret.expose());
        found.or_else(|| self.credential.values.get(name).map(String::as_bytes))
    }

    pub(crate) fn get(self, name: &str) -> Result<&'a [u8], Refusal> {
        self.find(name)
            .ok_or_else(|| Refusal::plain(Code::Internal, format!("the field `{name}` has no value")))
    }

    fn all_secret(self) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        self.read_or_minted().filter(move |(name, _)| !self.credential.stored_values.contains(*name))
    }

    fn read_or_minted(self) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        let minted = self.minted.into_iter().flat_map(|minted| &minted.fields);
        let minted = minted.map(|(name, secret)| (name.as_str(), secret));
        self.secrets.iter().map(|(name, secret)| (*name, secret)).chain(minted)
    }

    pub(crate) fn teach(self, redactor: &mut Redactor) {
        self.all_secret().for_each(|(_, secret)| redactor.add(secret.expose()));
    }

    fn redactor(self) -> Redactor {
        let mut redactor = Redactor::new(false);
        self.teach(&mut redactor);
        redactor
    }
}

pub(crate) fn needs_minting(flow: &Flow) -> bool {
    matches!(flow, Flow::Oauth(_) | Flow::Login(_))
}

/// `rejected` is the one that the target has just turned down.
async fn mint(
    client: &AuthClient<'_>,
    fields: Fields<'_>,
    peer: &Peer,
    rejected: Option<&Token>,
) -> Result<Token, Refusal> {
    match &fields.credential.flow {
        Flow::Oauth(oauth) => oauth::mint(client, oauth, fields, rejected).await,
        Flow::Login(login) => login::mint(client, login, fields, peer).await,
        Flow::Static | Flow::Digest | Flow::Helper(_) => {
            Err(Refusal::plain(Code::Internal, "this kind mints nothing"))
        }
    }
}

fn invalid(detail: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthFailed, "invalid", detail)
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(bytes)
        .map_err(|_| invalid("a field is not UTF-8, which this kind needs; store it again as text"))
}
