//! The token that an agent's replicas share (LEGATE-SEC-016).
//!
//! It holds a signing key. Each replica signs its own logins, so the token never crosses the network.

use zeroize::Zeroizing;

use crate::{InvalidKey, SigningKey, enrolment, random_secret};

const PREFIX: &str = "legate_link_1_";

/// What the text of an agent's `token_file` is.
#[derive(Debug)]
pub enum LinkToken {
    /// A key that signs logins.
    SharedKey(SigningKey),
    /// A plane's own kind of token, which is sent as it is.
    Bearer,
}

/// The text holds a private key, so it must not be sent, but it cannot sign a login either.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidLinkToken {
    /// It is an enrolment token.
    #[error("it is an enrolment token, which only `legate enroll` can use")]
    Enrolment,
    /// It is part of a shared key, or has other text around it.
    #[error("the token is cut short or mistyped; copy all of it again, and nothing else")]
    Damaged,
}

impl LinkToken {
    /// Makes the text of a new shared key for `agent`, and the key that it holds.
    pub fn generate(agent: &str) -> Result<(Zeroizing<String>, SigningKey), InvalidKey> {
        let seed = random_secret();
        Ok((Zeroizing::new([PREFIX, agent, ".", &seed].concat()), SigningKey::from_hex(&seed)?))
    }

    /// Tells a shared key from a bearer token.
    pub fn parse(text: &str) -> Result<Self, InvalidLinkToken> {
        // A prefix counts anywhere in the text, so that a key which was pasted with quotes is not sent.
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
