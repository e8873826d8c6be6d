//! Signatures on the plane's messages (LEGATE-SEC-001).
//!
//! Each covers the hello of its link and an implicit counter, so nothing in between can forge,
//! replay or reorder a message.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::sha256;
use crate::{Frame, FrameError, Frames, SUBPROTOCOL};

/// The length of the signature that starts each of the plane's messages.
pub const SIGNATURE_BYTES: usize = 64;

/// Bytes from the operating system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if aws_lc_rs::rand::fill(&mut bytes).is_err() {
        // A predictable nonce would let old messages be replayed.
        std::process::abort();
    }
    bytes
}

/// A control plane's public key, written `ed25519:BASE64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PlaneKey([u8; 32]);

/// The text or the bytes are not a key.
#[derive(Debug, thiserror::Error)]
#[error("a key is `ed25519:` and the 32 raw bytes of the public key in base64 (44 characters)")]
pub struct InvalidKey;

impl FromStr for PlaneKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let encoded = text.trim().strip_prefix("ed25519:").ok_or(InvalidKey)?;
        let raw = BASE64_STANDARD.decode(encoded).map_err(|_| InvalidKey)?;
        raw.try_into().map(Self).map_err(|_| InvalidKey)
    }
}

impl TryFrom<String> for PlaneKey {
    type Error = InvalidKey;

    fn try_from(text: String) -> Result<Self, InvalidKey> {
        text.parse()
    }
}

impl fmt::Display for PlaneKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ed25519:{}", BASE64_STANDARD.encode(self.0))
    }
}

impl From<PlaneKey> for String {
    fn from(key: PlaneKey) -> Self {
        key.to_string()
    }
}

/// A control plane's private key. Clones share it, and `Debug` shows only the public half.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<Ed25519KeyPair>,
    public: PlaneKey,
}

impl SigningKey {
    /// The key that a 32-byte Ed25519 seed stands for.
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, InvalidKey> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| InvalidKey)?;
        let public = pair.public_key().as_ref().try_into().map_err(|_| InvalidKey)?;
        Ok(Self { pair: Arc::new(pair), public: PlaneKey(public) })
    }

    /// The half that agents list in `keys`.
    pub fn public(&self) -> PlaneKey {
        self.public
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public)
    }
}

/// Where a link stands: what the next signature must cover besides its records.
#[derive(Debug)]
struct Transcript {
    hello_digest: [u8; 32],
    counter: u64,
}

impl Transcript {
    fn new(hello: &Frame) -> Self {
        Self { hello_digest: hello.digest(), counter: 0 }
    }

    fn next_signed_bytes(&mut self, records: &[u8]) -> Vec<u8> {
        let counter = self.counter.to_be_bytes();
        self.counter += 1;
        [SUBPROTOCOL.as_bytes(), &self.hello_digest, &counter, &sha256(records)].concat()
    }
}

/// Signs the plane's messages on one link.
#[derive(Debug)]
pub struct Signer {
    key: SigningKey,
    transcript: Transcript,
}

impl Signer {
    /// A signer for the link that `hello` opened.
    pub fn new(key: SigningKey, hello: &Frame) -> Self {
        Self { key, transcript: Transcript::new(hello) }
    }

    /// The next message: one signature, then `records`. Messages must be sent in this order.
    pub fn sign<R: AsRef<[u8]>>(&mut self, records: impl IntoIterator<Item = R>) -> Bytes {
        let mut message = vec![0; SIGNATURE_BYTES];
        for record in records {
            message.extend_from_slice(record.as_ref());
        }
        let (signature, records) = message.split_at_mut(SIGNATURE_BYTES);
        signature.copy_from_slice(self.key.pair.sign(&self.transcript.next_signed_bytes(records)).as_ref());
        message.into()
    }
}

/// Why a message from the plane ends the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    /// It is forged, replayed, out of order, or signed by a key that is not trusted.
    #[error("the signature is not by a trusted key, or the message is replayed or out of order")]
    BadSignature,
    /// It is signed, but its framing is broken.
    #[error(transparent)]
    Framing(#[from] FrameError),
}

/// Checks the plane's messages on one link.
#[derive(Debug)]
pub struct Verifier {
    keys: Vec<PlaneKey>,
    transcript: Transcript,
}

impl Verifier {
    /// A verifier for the link that `hello` opened.
    pub fn new(keys: Vec<PlaneKey>, hello: &Frame) -> Self {
        Self { keys, transcript: Transcript::new(hello) }
    }

    /// The records of the next message. After one error, every later message fails too.
    pub fn open(&mut self, message: Bytes) -> Result<Frames, MessageError> {
        let opened = self.verify(message).and_then(|records| Ok(Frames::parse(records)?));
        if opened.is_err() {
            self.keys.clear();
        }
        opened
    }

    fn verify(&mut self, mut message: Bytes) -> Result<Bytes, MessageError> {
        if message.len() < SIGNATURE_BYTES {
            return Err(MessageError::BadSignature);
        }
        let signature = message.split_to(SIGNATURE_BYTES);
        let signed = self.transcript.next_signed_bytes(&message);
        let signed_by =
            |key: &PlaneKey| UnparsedPublicKey::new(&ED25519, key.0).verify(&signed, &signature).is_ok();
        let used = self.keys.iter().position(signed_by).ok_or(MessageError::BadSignature)?;
        // The next message is likely by the same key, and each wrong guess costs a whole check.
        self.keys.swap(0, used);
        Ok(message)
    }
}
