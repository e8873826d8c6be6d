//! The short-lived JWT with which an agent proves that it holds a key (LEGATE-SEC-016).

use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{InvalidKey, JobId, KeyShare, PublicKey, SigningKey};

/// The response header in which a control plane says why it refused a login.
pub const REFUSAL_HEADER: &str = "legate-refusal";
/// The close code of a link whose login has been revoked.
pub const CLOSE_REVOKED: u16 = 4001;

const LIFETIME_SECONDS: u64 = 60;
const SKEW_SECONDS: u64 = 300;
const MAX_ID_BYTES: usize = 128;

/// What a JWT may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The JWT opens one link. If it has a key share, the link must be authenticated with that share.
    Link(Option<KeyShare>),
    /// The JWT registers this key.
    Enrol(PublicKey),
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    aud: Audience,
    iat: u64,
    exp: u64,
    jti: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<PublicKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key_share: Option<KeyShare>,
}

#[derive(Serialize, Deserialize)]
enum Audience {
    #[serde(rename = "legate.v1/link")]
    Link,
    #[serde(rename = "legate.v1/enroll")]
    Enrol,
}

/// A JWT whose signature matches the key that it names. The control plane must still check that this key
/// belongs to the agent.
#[derive(Debug, PartialEq, Eq)]
pub struct LoginProof {
    /// The id of the agent that the JWT claims to come from.
    pub agent: String,
    /// The key that signed the JWT.
    pub signer: PublicKey,
    /// What the JWT may be used for.
    pub purpose: Purpose,
    /// The JWT's unique id, which lets the control plane accept the JWT only once.
    pub id: String,
    issued_at: u64,
    expires_at: u64,
}

impl LoginProof {
    /// Signs a JWT for `agent`. `now` is in Unix seconds.
    pub fn sign(
        key: &SigningKey,
        agent: &str,
        purpose: Purpose,
        now: u64,
    ) -> Result<Zeroizing<String>, InvalidKey> {
        let (aud, new_key, key_share) = match purpose {
            Purpose::Link(share) => (Audience::Link, None, share),
            Purpose::Enrol(key) => (Audience::Enrol, Some(key), None),
        };
        let (exp, jti) = (now.saturating_add(LIFETIME_SECONDS), JobId::random().to_string());
        let claims = Claims { sub: agent.into(), aud, iat: now, exp, jti, key: new_key, key_share };
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(key.public().to_string());
        jsonwebtoken::encode(&header, &claims, &key.for_jwt()?).map(Zeroizing::new).map_err(|_| InvalidKey)
    }

    /// Parses a JWT and checks its signature. Use [`LoginProof::is_current`] to check its timestamps.
    pub fn open(jwt: &str) -> Option<Self> {
        let signer: PublicKey = jsonwebtoken::decode_header(jwt).ok()?.kid?.parse().ok()?;
        let mut checks = Validation::new(Algorithm::EdDSA);
        // `Claims` accepts only Legate's audiences, and the caller checks the time.
        (checks.validate_aud, checks.validate_exp) = (false, false);
        let Claims { sub, aud, iat, exp, jti, key, key_share } =
            jsonwebtoken::decode(jwt, &DecodingKey::from_ed_der(signer.as_bytes()), &checks).ok()?.claims;
        let purpose = match aud {
            Audience::Link => Purpose::Link(key_share),
            Audience::Enrol => Purpose::Enrol(key?),
        };
        let is_short_lived = exp.checked_sub(iat).is_some_and(|lifetime| lifetime <= SKEW_SECONDS);
        (is_short_lived && jti.len() <= MAX_ID_BYTES).then_some(Self {
            agent: sub,
            signer,
            purpose,
            id: jti,
            issued_at: iat,
            expires_at: exp,
        })
    }

    /// Whether the JWT is valid at `now`. The two clocks may differ by five minutes.
    pub fn is_current(&self, now: u64) -> bool {
        (self.issued_at.saturating_sub(SKEW_SECONDS)..=self.expires_at.saturating_add(SKEW_SECONDS))
            .contains(&now)
    }
}

/// Why a control plane refused a login or an enrolment. The refusal is not signed, so the agent uses it only
/// to choose a message and a retry delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginRefusal {
    /// The control plane does not know the token or the key.
    Unknown,
    /// The token or the key was revoked.
    Revoked,
    /// The JWT's timestamps are too far from the control plane's clock.
    Clock,
    /// The enrolment token is too old.
    Expired,
    /// The enrolment token has already registered another key, or the JWT was used before.
    Used,
}

impl LoginRefusal {
    /// The value of [`REFUSAL_HEADER`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Revoked => "revoked",
            Self::Clock => "clock",
            Self::Expired => "expired",
            Self::Used => "used",
        }
    }

    /// Parses the value of [`REFUSAL_HEADER`]. Returns `None` for a value that this release does not know.
    pub fn from_header(value: &[u8]) -> Option<Self> {
        let all = [Self::Unknown, Self::Revoked, Self::Clock, Self::Expired, Self::Used];
        all.into_iter().find(|refusal| refusal.as_str().as_bytes() == value)
    }
}
