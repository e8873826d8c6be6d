//! The signatures that a template's helpers make.

use aws_lc_rs::hmac;
use aws_lc_rs::signature::Ed25519KeyPair;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use zeroize::Zeroizing;

use super::invalid;
use crate::refusal::Refusal;

const JWT_SECONDS: i64 = 120;

pub(super) fn hmac_sha256(key: &[u8], message: &[Zeroizing<Vec<u8>>]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    message.iter().for_each(|part| context.update(part));
    context.sign()
}

/// Decodes a key in standard or URL-safe base64, with or without PEM's header lines.
pub(super) fn decode_key(written: &[u8]) -> Result<Zeroizing<Vec<u8>>, Refusal> {
    let lines = written
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.starts_with(b"-----"));
    let digits: Zeroizing<Vec<u8>> =
        Zeroizing::new(lines.flatten().copied().filter(|&byte| byte != b'=').collect());
    let decoded = BASE64_STANDARD_NO_PAD.decode(&digits).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(&digits));
    let decoded = decoded.ok().filter(|key| !key.is_empty()).map(Zeroizing::new);
    decoded.ok_or_else(|| invalid("a signing key is not base64; store it as the provider shows it"))
}

pub(super) fn cdp_jwt(name: &str, key: &[u8], uri: &str, now: i64) -> Result<String, Refusal> {
    let key = decode_key(key)?;
    let pair = match key.len() {
        32 => Ed25519KeyPair::from_seed_unchecked(&key),
        64 => Ed25519KeyPair::from_seed_and_public_key(&key[..32], &key[32..]),
        _ => Ed25519KeyPair::from_pkcs8_maybe_unchecked(&key),
    };
    let pair = pair.map_err(|_| invalid("the key for `cdp_jwt` is not Ed25519; make a key of that type"))?;
    let nonce = hex::encode(legate_protocol::random_bytes::<16>());
    let header = json!({ "alg": "EdDSA", "kid": name, "typ": "JWT", "nonce": nonce });
    let claims = json!({ "iss": "cdp", "sub": name, "uri": uri, "nbf": now, "exp": now + JWT_SECONDS });
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(pair.sign(signed.as_bytes()))))
}
