//! The MAC on the agent's messages, and the key agreement that produces the MAC's key (LEGATE-SEC-001).
//!
//! The agent's login signs the agent's key share, and the welcome signs the control plane's key share. So a
//! proxy that terminates TLS can read the agent's messages, but cannot forge, drop, repeat or reorder them.

use std::fmt;

use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Frame, random_bytes};

const KEY_LABEL: &[u8] = b"legate.v1 agent mac";
/// The two lengths and the header of the `mac` record. The record's body is the tag.
const RECORD_START: &[u8] = b"\0\0\0\x0e\0\0\0\x20{\"type\":\"mac\"}";

// Every record leaves space in its message for a signature. A MAC is no larger, so a MAC fits too.
const _: () = assert!(LinkMac::RECORD_BYTES <= crate::SIGNATURE_BYTES);

/// An X25519 public key that is made for one link, written in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KeyShare([u8; 32]);

/// No key can be agreed with this key share.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a key share is an X25519 public key in base64")]
pub struct InvalidKeyShare;

impl TryFrom<String> for KeyShare {
    type Error = InvalidKeyShare;

    fn try_from(text: String) -> Result<Self, InvalidKeyShare> {
        let raw = BASE64_STANDARD.decode(text).map_err(|_| InvalidKeyShare)?;
        raw.try_into().map(Self).map_err(|_| InvalidKeyShare)
    }
}

impl From<KeyShare> for String {
    fn from(share: KeyShare) -> Self {
        BASE64_STANDARD.encode(share.0)
    }
}

/// One side of a link's key agreement. [`KeyAgreement::finish`] consumes it, so it is used only once.
pub struct KeyAgreement {
    private: PrivateKey,
    share: KeyShare,
}

impl KeyAgreement {
    /// Makes a fresh private key.
    pub fn generate() -> Result<Self, InvalidKeyShare> {
        Self::from_private_key(&Zeroizing::new(random_bytes()))
    }

    /// Uses a known private key. Test vectors need this.
    pub fn from_private_key(bytes: &[u8; 32]) -> Result<Self, InvalidKeyShare> {
        let private = PrivateKey::from_private_key(&X25519, bytes).map_err(|_| InvalidKeyShare)?;
        let public = private.compute_public_key().map_err(|_| InvalidKeyShare)?;
        Ok(Self { private, share: KeyShare(public.as_ref().try_into().map_err(|_| InvalidKeyShare)?) })
    }

    /// The public key, which is sent to the other end.
    pub fn share(&self) -> KeyShare {
        self.share
    }

    /// Derives the MAC of the link that `hello` and `welcome` opened.
    pub fn finish(self, peer: KeyShare, hello: &Frame, welcome: &Frame) -> Result<LinkMac, InvalidKeyShare> {
        let salt = Salt::new(HKDF_SHA256, &[hello.digest(), welcome.digest()].concat());
        agree(&self.private, UnparsedPublicKey::new(&X25519, peer.0), InvalidKeyShare, |secret| {
            let extracted = salt.extract(secret);
            let key = extracted.expand(&[KEY_LABEL], hmac::HMAC_SHA256).map_err(|_| InvalidKeyShare)?;
            Ok(LinkMac { key: key.into(), counter: 0, has_failed: false })
        })
    }
}

impl fmt::Debug for KeyAgreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyAgreement").field("share", &self.share).finish_non_exhaustive()
    }
}

/// A message from the agent is forged, altered or out of order. This error ends the link.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a message's MAC is wrong, so something between the agent and the control plane has altered, dropped or reordered messages"
)]
pub struct BadMac;

/// Authenticates the agent's messages on one link. The agent tags them, and the control plane verifies them.
pub struct LinkMac {
    key: hmac::Key,
    counter: u64,
    has_failed: bool,
}

impl LinkMac {
    /// The length of a `mac` record.
    pub const RECORD_BYTES: usize = RECORD_START.len() + 32;

    /// Returns the `mac` record that follows `records` in the next message. Messages must be sent in the
    /// order in which they were tagged.
    pub fn tag(&mut self, records: &[u8]) -> Vec<u8> {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&self.counter.to_be_bytes());
        context.update(records);
        self.counter += 1;
        [RECORD_START, context.sign().as_ref()].concat()
    }

    /// Verifies the next message, and returns its records without the `mac` record. After one error, every
    /// later message fails too.
    pub fn verify(&mut self, mut message: Bytes) -> Result<Bytes, BadMac> {
        let records = message.split_to(message.len().saturating_sub(Self::RECORD_BYTES));
        self.has_failed |= verify_slices_are_equal(&self.tag(&records), &message).is_err();
        if self.has_failed { Err(BadMac) } else { Ok(records) }
    }
}

impl fmt::Debug for LinkMac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LinkMac").field("counter", &self.counter).finish_non_exhaustive()
    }
}
