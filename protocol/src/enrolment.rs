//! The enrolment token, with which an agent registers its key once (LEGATE-SEC-016).
//!
//! The token contains the control plane's public keys, so that an admin delivers them to the agent and the
//! network does not. The token's secret is a signing key, so the secret never crosses the network either.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use zeroize::Zeroizing;

use crate::{InvalidKey, PublicKey, SigningKey, random_bytes, sha256};

pub(crate) const PREFIX: &str = "legate_enroll_1_";
const CHECKSUM_BYTES: usize = 4;

/// An enrolment token.
pub struct EnrolmentToken {
    /// The id of the agent that the token was made for.
    pub agent: String,
    /// The control plane's keys, which the agent will trust.
    pub plane_keys: Vec<PublicKey>,
    /// The key that signs the enrolment request.
    pub key: SigningKey,
    seed: Zeroizing<[u8; 32]>,
}

/// The text is not an [`EnrolmentToken`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidToken {
    /// The text does not start with the prefix of an enrolment token.
    #[error("this is not an enrolment token, which starts with `{PREFIX}`")]
    Other,
    /// The text has the right prefix, but the rest is truncated or mistyped.
    #[error("the enrolment token is cut short or mistyped; copy all of it again")]
    Damaged,
}

impl EnrolmentToken {
    /// Creates a token with a new secret. `plane_keys` must have 1 to 255 keys.
    pub fn new(agent: &str, plane_keys: Vec<PublicKey>) -> Result<Self, InvalidKey> {
        if !(1..=usize::from(u8::MAX)).contains(&plane_keys.len()) {
            return Err(InvalidKey);
        }
        let seed = Zeroizing::new(random_bytes());
        Ok(Self { agent: agent.into(), plane_keys, key: SigningKey::from_seed(&seed)?, seed })
    }

    /// Returns the text that is given to the agent's admin. The text is a secret.
    pub fn expose(&self) -> Zeroizing<String> {
        let keys: Vec<u8> = self.plane_keys.iter().flat_map(|key| *key.as_bytes()).collect();
        let count = [self.plane_keys.len() as u8];
        let content = Zeroizing::new([&self.seed[..], &count, &keys, self.agent.as_bytes()].concat());
        let bytes = Zeroizing::new([&content, &sha256(&content)[..CHECKSUM_BYTES]].concat());
        Zeroizing::new([PREFIX, &Zeroizing::new(BASE64_URL_SAFE_NO_PAD.encode(&*bytes))].concat())
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
        let (seed, rest) = content.split_first_chunk::<32>()?;
        let (&count, rest) = rest.split_first()?;
        let (keys, agent) = rest.split_at_checked(32 * usize::from(count))?;
        if !sha256(content).starts_with(checksum) || count == 0 {
            return None;
        }
        Some(Self {
            agent: str::from_utf8(agent).ok()?.into(),
            plane_keys: keys.as_chunks().0.iter().copied().map(PublicKey::from_bytes).collect(),
            key: SigningKey::from_seed(seed).ok()?,
            seed: Zeroizing::new(*seed),
        })
    }
}

impl FromStr for EnrolmentToken {
    type Err = InvalidToken;

    /// White space is ignored, because mail programs and terminals wrap long lines.
    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let mut joined = Zeroizing::new(String::with_capacity(text.len()));
        joined.extend(text.split_whitespace());
        let encoded = joined.strip_prefix(PREFIX).ok_or(InvalidToken::Other)?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().map(Zeroizing::new);
        bytes.and_then(|bytes| Self::from_bytes(&bytes)).ok_or(InvalidToken::Damaged)
    }
}

impl fmt::Debug for EnrolmentToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnrolmentToken").field("agent", &self.agent).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_wrapping_and_no_cut_or_slip_reads_as_another() {
        let keys = [1, 2].map(|byte| PublicKey::from_bytes([byte; 32])).to_vec();
        let token = EnrolmentToken::new("acme.dc-1", keys.clone()).unwrap();
        let text = token.expose();
        let read: EnrolmentToken = format!(" {}\r\n  {}\n", &text[..60], &text[60..]).parse().unwrap();
        assert_eq!((read.agent, read.plane_keys, read.key.public()), (token.agent, keys, token.key.public()));

        for at in PREFIX.len()..text.len() {
            let slip = if &text[at..=at] == "A" { "B" } else { "A" };
            for wrong in [text[..at].to_owned(), [&text[..at], slip, &text[at + 1..]].concat()] {
                assert_eq!(wrong.parse::<EnrolmentToken>().err(), Some(InvalidToken::Damaged));
            }
        }
    }
}
