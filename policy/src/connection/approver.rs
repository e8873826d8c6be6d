//! The SSH key of an approver, whose signature approves a waiting write (LEGATE-SEC-019).

use std::str::FromStr;

use aws_lc_rs::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use legate_protocol::{Challenge, sha256};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, PublicKey, SshSig};

use crate::toml_reader::from_text;

from_text!(Approver);

/// A security key sets this flag when the user has touched the key.
const USER_PRESENT: u8 = 1;
const MIN_RSA_BYTES: usize = 256;

/// One entry of `approvers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approver(PublicKey);

impl FromStr for Approver {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = PublicKey::from_openssh(text)
            .map_err(|_| "write the whole line of a .pub file, such as \"ssh-ed25519 AAAA… name\"")?;
        let is_usable = match key.key_data() {
            KeyData::Ed25519(_) | KeyData::SkEd25519(_) | KeyData::SkEcdsaSha2NistP256(_) => true,
            KeyData::Ecdsa(key) => key.curve() == EcdsaCurve::NistP256,
            KeyData::Rsa(key) => {
                key.n.as_positive_bytes().is_some_and(|modulus| modulus.len() >= MIN_RSA_BYTES)
            }
            _ => false,
        };
        is_usable
            .then_some(Self(key))
            .ok_or("use an Ed25519 or P-256 key, on a security key or not, or RSA of 2048 bits or more")
    }
}

impl Approver {
    /// Returns the key's fingerprint, as `ssh-keygen -l` prints it, and the key's comment.
    pub fn name(&self) -> String {
        format!("{} {}", self.0.fingerprint(HashAlg::Sha256), self.0.comment()).trim_end().into()
    }

    /// Whether both have the same key, whatever their comments say.
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.0.key_data() == other.0.key_data()
    }

    /// Returns the approver whose key made the signature `armoured` over `message`, if there is one.
    pub fn who_signed<'a>(approvers: &'a [Self], message: &[u8], armoured: &str) -> Option<&'a Self> {
        let signature = SshSig::from_pem(armoured.trim()).ok()?;
        let approver = approvers.iter().find(|approver| approver.0.key_data() == signature.public_key())?;
        let signed = SshSig::signed_data(Challenge::NAMESPACE, signature.hash_alg(), message).ok()?;
        approver.verify(&signed, signature.algorithm(), signature.signature_bytes()).map(|()| approver)
    }

    fn verify(&self, signed: &[u8], algorithm: Algorithm, bytes: &[u8]) -> Option<()> {
        match (self.0.key_data(), algorithm) {
            (KeyData::Ed25519(key), Algorithm::Ed25519) => ed25519(key.as_ref(), signed, bytes),
            (KeyData::Ecdsa(key), Algorithm::Ecdsa { .. }) => p256(key.as_sec1_bytes(), signed, bytes),
            (KeyData::SkEd25519(key), Algorithm::SkEd25519) => {
                let (signed, bytes) = security_key_message(key.application(), signed, bytes)?;
                ed25519(key.public_key().as_ref(), &signed, bytes)
            }
            (KeyData::SkEcdsaSha2NistP256(key), Algorithm::SkEcdsaSha2NistP256) => {
                let (signed, bytes) = security_key_message(key.application(), signed, bytes)?;
                p256(key.ec_point().as_bytes(), &signed, bytes)
            }
            (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) => {
                let scheme = match hash {
                    HashAlg::Sha256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    _ => &signature::RSA_PKCS1_2048_8192_SHA512,
                };
                let key =
                    RsaPublicKeyComponents { n: key.n.as_positive_bytes()?, e: key.e.as_positive_bytes()? };
                key.verify(scheme, signed, bytes).ok()
            }
            _ => None,
        }
    }
}

/// Returns the bytes that a security key signed, and the bare signature. Such a key also signs its flags and
/// its counter, which follow the signature in `bytes`.
fn security_key_message<'a>(
    application: &str,
    signed: &[u8],
    bytes: &'a [u8],
) -> Option<(Vec<u8>, &'a [u8])> {
    let (signature, trailer @ [flags, ..]) = bytes.split_last_chunk::<5>()?;
    let signed = [&sha256(application.as_bytes())[..], trailer, &sha256(signed)].concat();
    (flags & USER_PRESENT != 0).then_some((signed, signature))
}

fn ed25519(key: &[u8], signed: &[u8], bytes: &[u8]) -> Option<()> {
    UnparsedPublicKey::new(&signature::ED25519, key).verify(signed, bytes).ok()
}

/// SSH writes r and s each with its length, and with no more leading zeros than the sign needs.
fn p256(key: &[u8], signed: &[u8], mut bytes: &[u8]) -> Option<()> {
    let mut fixed = [0; 64];
    for half in fixed.chunks_mut(32) {
        let (length, rest) = bytes.split_first_chunk::<4>()?;
        let (number, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let number = number.strip_prefix(&[0]).unwrap_or(number);
        half.get_mut(32usize.checked_sub(number.len())?..)?.copy_from_slice(number);
        bytes = rest;
    }
    UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, key).verify(signed, &fixed).ok()
}
