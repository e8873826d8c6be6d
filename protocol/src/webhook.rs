//! Makes and verifies version 1 signatures of the Standard Webhooks specification (LEGATE-SEC-024).

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use zeroize::Zeroizing;

const PREFIX: &str = "whsec_";
const TOLERANCE_SECONDS: u64 = 5 * 60;
const MAX_SIGNATURES: usize = 16;
const MAX_ID_BYTES: usize = 256;

/// A message that has arrived.
pub struct Message<'a> {
    /// The header `webhook-id`.
    pub id: &'a str,
    /// The header `webhook-timestamp`.
    pub timestamp: &'a str,
    /// The header `webhook-signature`.
    pub signatures: &'a str,
    /// The body, exactly as it arrived.
    pub body: &'a [u8],
}

/// Why a message is not accepted.
#[derive(Debug, PartialEq, Eq)]
pub enum Rejection {
    /// No signature is valid.
    Unsigned,
    /// The timestamp is too far from now. The signature is valid, so it is safe to tell the sender the
    /// reason.
    Stale,
    /// The id is empty, too long, or has a character that is not allowed.
    BadId,
}

/// Makes a random key.
pub fn new_key() -> Zeroizing<Vec<u8>> {
    Zeroizing::new(crate::random_bytes::<32>().into())
}

/// Decodes a secret such as `whsec_…`.
pub fn key_of(secret: &str) -> Option<Zeroizing<Vec<u8>>> {
    let key = Zeroizing::new(BASE64_STANDARD.decode(secret.strip_prefix(PREFIX).unwrap_or(secret)).ok()?);
    (24..=64).contains(&key.len()).then_some(key)
}

/// Writes a key as a secret that starts with `whsec_`.
pub fn secret_of(key: &[u8]) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
}

/// Returns the value of the header `webhook-signature`.
pub fn sign(key: &[u8], id: &str, timestamp: &str, body: &[u8]) -> String {
    format!("v1,{}", BASE64_STANDARD.encode(tag(key, id, timestamp, body)))
}

fn tag(key: &[u8], id: &str, timestamp: &str, body: &[u8]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body].iter().for_each(|part| context.update(part));
    context.sign()
}

impl Message<'_> {
    /// Compares every key with every signature without stopping early, so that timing does not reveal a
    /// match.
    pub fn verify(&self, keys: &[Zeroizing<Vec<u8>>], now: i64) -> Result<(), Rejection> {
        let given = self
            .signatures
            .split(' ')
            .take(MAX_SIGNATURES)
            .filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        let (given, mut is_signed): (Vec<_>, _) = (given.collect(), false);
        for key in keys {
            let expected = tag(key, self.id, self.timestamp, self.body);
            given.iter().for_each(|signature| {
                is_signed |= verify_slices_are_equal(expected.as_ref(), signature).is_ok()
            });
        }
        // With a dot in the id, one signed text could be split into another id, time and body.
        let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'.';
        match self.timestamp.parse::<i64>() {
            _ if !is_signed => Err(Rejection::Unsigned),
            _ if !(1..=MAX_ID_BYTES).contains(&self.id.len()) || !self.id.bytes().all(is_plain) => {
                Err(Rejection::BadId)
            }
            Ok(time) if time.abs_diff(now) <= TOLERANCE_SECONDS => Ok(()),
            _ => Err(Rejection::Stale),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that the Standard Webhooks project tests its own libraries with.
    #[test]
    fn the_specifications_example_verifies_within_five_minutes_and_not_once_changed() {
        const SENT: i64 = 1_614_265_330;
        let keys = [new_key(), key_of("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap()];
        let example = Message {
            id: "msg_p5jXN8AQM9LWM0D4loKWxJek",
            timestamp: "1614265330",
            signatures: "v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
            body: br#"{"test": 2432232314}"#,
        };
        let verdicts = [0, 300, -300, 301, -301].map(|later| example.verify(&keys, SENT + later));
        assert_eq!(verdicts, [Ok(()), Ok(()), Ok(()), Err(Rejection::Stale), Err(Rejection::Stale)]);
        assert_eq!(example.verify(&keys[..1], SENT), Err(Rejection::Unsigned));
        for changed in [
            Message { id: "other", ..example },
            Message { timestamp: "1614265331", ..example },
            Message { body: br#"{"test":2432232314}"#, ..example },
        ] {
            assert_eq!(changed.verify(&keys, SENT), Err(Rejection::Unsigned));
        }
    }
}
