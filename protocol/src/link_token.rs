//! The token that an agent's replicas share (LEGATE-SEC-016).
//!
//! The token contains a signing key. Each replica signs its own logins, so the token never crosses the
//! network.

use zeroize::Zeroizing;

use crate::{InvalidKey, SigningKey, enrolment, random_secret};

const PREFIX: &str = "legate_link_1_";

/// The kind of token in an agent's `token_file`.
#[derive(Debug)]
pub enum LinkToken {
    /// A key that signs logins.
    SharedKey(SigningKey),
    /// A token in the control plane's own format, which is sent unchanged.
    Bearer,
}

/// The text cannot be used to log in. It contains a private key, so it must not be sent as a bearer token.
/// But it is not a valid shared key either.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidLinkToken {
    /// The text is an enrolment token.
    #[error("it is an enrolment token, which only `legate enroll` can use")]
    Enrolment,
    /// The text is only part of a shared key, or has other text around the key.
    #[error("the token is cut short or mistyped; copy all of it again, and nothing else")]
    Damaged,
}

impl LinkToken {
    /// Generates a shared key for `agent`. Returns the token's text and the key.
    pub fn generate(agent: &str) -> Result<(Zeroizing<String>, SigningKey), InvalidKey> {
        let seed = random_secret();
        Ok((Zeroizing::new([PREFIX, agent, ".", &seed].concat()), SigningKey::from_hex(&seed)?))
    }

    /// Decides whether the text is a shared key or a bearer token.
    pub fn parse(text: &str) -> Result<Self, InvalidLinkToken> {
        // The prefix is searched for anywhere in the text. Otherwise a key that was pasted with quotes would
        // be sent as a bearer token.
        if text.contains(PREFIX) {
            let seed = text.strip_prefix(PREFIX).and_then(|rest| Some(rest.rsplit_once('.')?.1));
            let key = seed.and_then(|seed| SigningKey::from_hex(seed.trim()).ok());
            key.map(Self::SharedKey).ok_or(InvalidLinkToken::Damaged)
        } else if text.contains(enrolment::PREFIX) {
            Err(InvalidLinkToken::Enrolment)
        } else {
            Ok(Self::Bearer)
        }
    }
}
