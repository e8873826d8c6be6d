//! Sealing what is stored and must be read again: answers, and webhooks' secrets (LEGATE-SEC-024).

use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use zeroize::Zeroizing;

use crate::{Error, directory};

pub(crate) const FILE: &str = "sealing-key";
const FORMAT_VERSION: u8 = 1;

pub(crate) struct Seal(hmac::Key);

impl Seal {
    /// A missing key is made anew only while `is_needed` is false.
    pub(crate) fn read(dir: &Path, is_needed: bool) -> Result<Self, Error> {
        let (file, remedy) = (
            dir.join(FILE),
            "Restore it from the backup: Idempotency-Keys and the webhooks' secrets depend on it. \
                 With no backup, see \"The directory\" in the control plane's manual.",
        );
        if !file.exists() {
            if is_needed {
                return Err(Error::in_file(&file, "it is missing", remedy));
            }
            directory::create_private_files(&[(&file, &legate_protocol::random_secret())])?;
        }
        let mut key = Zeroizing::new([0; 32]);
        hex::decode_to_slice(directory::read_secret(&file)?.trim(), &mut *key)
            .map_err(|_| Error::in_file(&file, "this is not a key", remedy))?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &*key)))
    }

    /// Names `parts` in a way that cannot be guessed at without the key.
    pub(crate) fn fingerprint(&self, parts: &[&[u8]]) -> String {
        hex::encode(self.tag(b"fingerprint", parts))
    }

    /// It opens only for the same `place`, so a copy in another row or account is useless.
    pub(crate) fn seal(&self, place: &[&[u8]], plain: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut sealed) = (legate_protocol::random_bytes::<NONCE_LEN>(), plain.to_vec());
        self.key_for(place)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .ok()?;
        Some([&[FORMAT_VERSION], &nonce[..], &sealed].concat())
    }

    pub(crate) fn open(&self, place: &[&[u8]], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, rest) = sealed.strip_prefix(&[FORMAT_VERSION])?.split_first_chunk()?;
        let mut plain = Zeroizing::new(rest.to_vec());
        let length = self
            .key_for(place)?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut plain)
            .ok()?
            .len();
        plain.truncate(length);
        Some(plain)
    }

    fn key_for(&self, place: &[&[u8]]) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.tag(b"seal", place).as_ref()).ok().map(LessSafeKey::new)
    }

    fn tag(&self, purpose: &[u8], parts: &[&[u8]]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [purpose].iter().chain(parts) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        context.sign()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_whole_in_its_place_and_with_its_key() {
        let [ours, theirs] =
            [(); 2].map(|()| Seal::read(tempfile::tempdir().unwrap().path(), false).unwrap());
        let mut sealed = ours.seal(&[b"a", b"bc"], b"text").unwrap();
        assert_eq!(*ours.open(&[b"a", b"bc"], &sealed).unwrap(), b"text");
        assert!(
            ours.open(&[b"ab", b"c"], &sealed).is_none() && theirs.open(&[b"a", b"bc"], &sealed).is_none()
        );
        assert_ne!(ours.fingerprint(&[b"key"]), theirs.fingerprint(&[b"key"]));
        sealed[15] ^= 1;
        assert!(ours.open(&[b"a", b"bc"], &sealed).is_none());
    }
}
