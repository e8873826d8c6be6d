//! The short-lived JWT by which an agent shows that it holds a key (LEGATE-SEC-016).

use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{InvalidKey, JobId, KeyShare, PublicKey, SigningKey};

/// The response header in which a plane says why it refused a login.
pub const REFUSAL_HEADER: &str = "legate-refusal";
/// The close code of a link whose login has been revoked.
pub const CLOSE_REVOKED: u16 = 4001;

const LIFETIME_SECONDS: u64 = 60;
const SKEW_SECONDS: u64 = 300;
const LONGEST_ID: usize = 128;

/// What a JWT is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Opening one link. With a key share, the link must be authenticated by that share.
    Link(Option<KeyShare>),
    /// Registering this key.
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

/// A JWT that is signed by the key that it names. Whether that key is the agent's is for the plane to say.
#[derive(Debug, PartialEq, Eq)]
pub struct Proof {
    /// The agent that it speaks for.
    pub agent: String,
    /// The key that signed it.
    pub signer: PublicKey,
    /// What it asks for.
    pub purpose: Purpose,
    /// Names it, so that it can be taken only once.
    pub id: String,
    issued_at: u64,
    expires_at: u64,
}

impl Proof {
    /// A JWT for `agent`, made at `now` in Unix seconds.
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

    /// Reads a JWT and checks its signature. Its times are judged by [`Proof::is_current`].
    pub fn open(jwt: &str) -> Option<Self> {
        let signer: PublicKey = jsonwebtoken::decode_header(jwt).ok()?.kid?.parse().ok()?;
        let mut checks = Validation::new(Algorithm::EdDSA);
        // `Claims` admits only our audiences, and the time is the caller's.
        (checks.validate_aud, checks.validate_exp) = (false, false);
        let Claims { sub, aud, iat, exp, jti, key, key_share } =
            jsonwebtoken::decode(jwt, &DecodingKey::from_ed_der(signer.as_bytes()), &checks).ok()?.claims;
        let purpose = match aud {
            Audience::Link => Purpose::Link(key_share),
            Audience::Enrol => Purpose::Enrol(key?),
        };
        let is_short_lived = exp.checked_sub(iat).is_some_and(|lifetime| lifetime <= SKEW_SECONDS);
        (is_short_lived && jti.len() <= LONGEST_ID).then_some(Self {
            agent: sub,
            signer,
            purpose,
            id: jti,
            issued_at: iat,
            expires_at: exp,
        })
    }

    /// Whether it holds at `now`, given that two clocks may differ by five minutes.
    pub fn is_current(&self, now: u64) -> bool {
        (self.issued_at.saturating_sub(SKEW_SECONDS)..=self.expires_at.saturating_add(SKEW_SECONDS))
            .contains(&now)
    }
}

/// Why a plane refused a login or an enrolment. It is not signed, so it only ever chooses words and waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginRefusal {
    /// The plane does not know the token or the key.
    Unknown,
    /// It was withdrawn.
    Revoked,
    /// The JWT's times do not fit the plane's clock.
    Clock,
    /// The enrolment token is too old.
    Expired,
    /// The enrolment token has registered another key, or the JWT was shown before.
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

    /// The refusal that a header's value names, if this release knows it.
    pub fn from_header(value: &[u8]) -> Option<Self> {
        let all = [Self::Unknown, Self::Revoked, Self::Clock, Self::Expired, Self::Used];
        all.into_iter().find(|refusal| refusal.as_str().as_bytes() == value)
    }
}
