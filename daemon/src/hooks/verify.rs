//! Verifies that a message comes from the holder of a hook's secret, and gives the message its id (LEGATE-SEC-031).

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use http::HeaderMap;
use jiff::Timestamp;
use legate_policy::{Hook, HookScheme};
use legate_protocol::webhook;

use super::rejection::Rejection;

/// Alertmanager sends no id, and repeats the same body as a reminder. So equal bodies are duplicates only for this long.
const SECONDS_OF_DUPLICATES: i64 = 300;

/// What is known of a message whose sender is verified.
pub(super) struct Verified {
    pub(super) message_id: String,
    pub(super) kind: Option<String>,
}

pub(super) fn verify(
    hook: &Hook,
    secret: &[u8],
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Verified, Rejection> {
    hook.check_secret(secret).map_err(|why| Rejection::unavailable("secret", why))?;
    let header =
        |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let key = Key::new(HMAC_SHA256, secret);
    // Comparing two MACs takes the same time whatever the lengths and the contents of the tokens.
    let check_token = |token: Option<&str>| {
        hmac::verify(&key, token.unwrap_or_default().as_bytes(), hmac::sign(&key, secret).as_ref())
            .map_err(|_| Rejection::Signature)
    };
    let now = Timestamp::now().as_second();
    let (identity, kind): ([&[u8]; 2], _) = match hook.scheme {
        HookScheme::Github | HookScheme::Gitea => {
            let signature = header("x-hub-signature-256")
                .and_then(|text| hex::decode(text.strip_prefix("sha256=")?).ok());
            hmac::verify(&key, body, &signature.unwrap_or_default()).map_err(|_| Rejection::Signature)?;
            // The header with the delivery's id is not signed, and Gitea changes it when it redelivers.
            ([b"body", body], header("x-gitea-event").or(header("x-github-event")))
        }
        HookScheme::Gitlab => {
            check_token(header("x-gitlab-token"))?;
            let id = header("idempotency-key").map(|id| [b"id", id.as_bytes()]);
            (id.unwrap_or([b"body", body]), header("x-gitlab-event"))
        }
        HookScheme::Bearer => {
            let credentials = header("authorization").and_then(|text| text.split_once(' '));
            check_token(
                credentials
                    .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                    .map(|(_, token)| token.trim()),
            )?;
            let id = header("idempotency-key").map(|id| [b"id", id.as_bytes()]);
            let period = (now / SECONDS_OF_DUPLICATES).to_be_bytes();
            return Ok(Verified { message_id: message_id(&key, id.unwrap_or([&period, body])), kind: None });
        }
        HookScheme::StandardWebhooks => {
            let keys = Vec::from_iter(str::from_utf8(secret).ok().and_then(webhook::key_of));
            let [id, timestamp, signatures] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
                .map(|name| header(name).unwrap_or_default());
            let verified = webhook::Message { id, timestamp, signatures, body }.verify(&keys, now);
            verified.map_err(|why| {
                if why == webhook::Rejection::Unsigned { Rejection::Signature } else { Rejection::Stale }
            })?;
            ([b"id", id.as_bytes()], None)
        }
    };
    Ok(Verified { message_id: message_id(&key, identity), kind: kind.and_then(plain_word) })
}

/// The id is keyed, because a plain hash of the body would let the platform test guesses at what a filter removed.
fn message_id(secret: &Key, parts: [&[u8]; 2]) -> String {
    let mut context =
        hmac::Context::with_key(&Key::new(HMAC_SHA256, hmac::sign(secret, b"legate message id").as_ref()));
    parts.iter().for_each(|part| context.update(part));
    hex::encode(&context.sign().as_ref()[..16])
}

pub(super) fn plain_word(text: &str) -> Option<String> {
    Hook::is_plain_word(text).then(|| text.to_owned())
}
