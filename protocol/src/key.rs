//! Ed25519 keys, and the secure random bytes that they are made from.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, Signature, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::EncodingKey;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// Bytes from the operating system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if aws_lc_rs::rand::fill(&mut bytes).is_err() {
        // A predictable nonce would let old messages be replayed.
        std::process::abort();
    }
    bytes
}

/// Returns 256 random bits in hex, for use as a bearer token or as the seed of a [`SigningKey`].
pub fn random_secret() -> Zeroizing<String> {
    Zeroizing::new(hex::encode(Zeroizing::new(random_bytes::<32>()).as_slice()))
}

/// The public key of a control plane or of an agent, written `ed25519:BASE64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey([u8; 32]);

/// The text or the bytes are not a key.
#[derive(Debug, thiserror::Error)]
#[error("a key is `ed25519:` and the 32 raw bytes of the public key in base64 (44 characters)")]
pub struct InvalidKey;

impl PublicKey {
    pub(crate) fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let encoded = text.trim().strip_prefix("ed25519:").ok_or(InvalidKey)?;
        let raw = BASE64_STANDARD.decode(encoded).map_err(|_| InvalidKey)?;
        raw.try_into().map(Self).map_err(|_| InvalidKey)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = InvalidKey;

    fn try_from(text: String) -> Result<Self, InvalidKey> {
        text.parse()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ed25519:{}", BASE64_STANDARD.encode(self.0))
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

/// A private key. Clones share the key, and `Debug` shows only the public key.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<Ed25519KeyPair>,
    public: PublicKey,
}

impl SigningKey {
    /// Derives the key from a 32-byte Ed25519 seed.
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, InvalidKey> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| InvalidKey)?;
        let public = pair.public_key().as_ref().try_into().map_err(|_| InvalidKey)?;
        Ok(Self { pair: Arc::new(pair), public: PublicKey(public) })
    }

    /// Derives the key from a seed that is written as 64 hex digits.
    pub fn from_hex(digits: &str) -> Result<Self, InvalidKey> {
        let mut seed = Zeroizing::new([0; 32]);
        hex::decode_to_slice(digits, seed.as_mut_slice()).map_err(|_| InvalidKey)?;
        Self::from_seed(&seed)
    }

    /// The public key, which the other end of the link knows.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.pair.sign(message)
    }

    pub(crate) fn for_jwt(&self) -> Result<EncodingKey, InvalidKey> {
        Ok(EncodingKey::from_ed_der(self.pair.to_pkcs8v1().map_err(|_| InvalidKey)?.as_ref()))
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public)
    }
}
