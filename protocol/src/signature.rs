//! Signatures on the control plane's messages (LEGATE-SEC-001).
//!
//! Each signature also covers the link's hello and an implicit message counter. So an intermediary cannot
//! forge, replay or reorder a message.

use bytes::Bytes;

use crate::frame::{SIGNATURE_BYTES, sha256};
use crate::{Frame, FrameError, Frames, PublicKey, SUBPROTOCOL, SigningKey};

/// The state of a link that the next signature must cover, besides the message's records.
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

/// Signs the control plane's messages on one link.
#[derive(Debug)]
pub struct Signer {
    key: SigningKey,
    transcript: Transcript,
}

impl Signer {
    /// Creates a signer for the link that `hello` opened.
    pub fn new(key: SigningKey, hello: &Frame) -> Self {
        Self { key, transcript: Transcript::new(hello) }
    }

    /// Signs the later messages with `key`, which the hello must also have listed.
    pub fn change_key(&mut self, key: SigningKey) {
        self.key = key;
    }

    /// Builds the next message, which is one signature followed by `records`. Messages must be sent in the
    /// order in which they were signed.
    pub fn sign<R: AsRef<[u8]>>(&mut self, records: impl IntoIterator<Item = R>) -> Bytes {
        let mut message = vec![0; SIGNATURE_BYTES];
        for record in records {
            message.extend_from_slice(record.as_ref());
        }
        let (signature, records) = message.split_at_mut(SIGNATURE_BYTES);
        signature.copy_from_slice(self.key.sign(&self.transcript.next_signed_bytes(records)).as_ref());
        message.into()
    }
}

/// Why a message from the control plane ends the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    /// The message is forged, replayed, out of order, or signed by a key that is not trusted.
    #[error("the signature is not by a trusted key, or the message is replayed or out of order")]
    BadSignature,
    /// The message has a valid signature, but its framing is broken.
    #[error(transparent)]
    Framing(#[from] FrameError),
}

/// Verifies the control plane's messages on one link.
#[derive(Debug)]
pub struct Verifier {
    keys: Vec<PublicKey>,
    transcript: Transcript,
}

impl Verifier {
    /// Creates a verifier for the link that `hello` opened.
    pub fn new(keys: Vec<PublicKey>, hello: &Frame) -> Self {
        Self { keys, transcript: Transcript::new(hello) }
    }

    /// Verifies the next message, and returns its records. After one error, every later message fails too.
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
        let signed_by = |key: &PublicKey| key.verifies(&signed, &signature);
        let used = self.keys.iter().position(signed_by).ok_or(MessageError::BadSignature)?;
        // Try this key first next time. The next message is probably signed by the same key, and each wrong
        // key costs a full signature check.
        self.keys.swap(0, used);
        Ok(message)
    }
}
