//! Takes a short, redacted excerpt from a provider's error, for a person to read (LEGATE-SEC-007).

use serde::de::IgnoredAny;

use crate::Redactor;
use crate::json_at::json_at;

const MAX_EXCERPT_CHARS: usize = 160;
/// A longer body is not quoted. The whole body must be redacted before it is cut, and that runs on the jobs' thread.
const MAX_BODY_BYTES: usize = 256 << 10;
/// Where OAuth servers, Redfish, UniFi and most other servers put their error message.
const MESSAGE_POINTERS: [&str; 7] = [
    "/error_description",
    "/error/@Message.ExtendedInfo/0/Message",
    "/error/message",
    "/error",
    "/message",
    "/detail",
    "/meta/msg",
];

impl Redactor {
    /// Returns the message in a JSON `body`. If `is_an_error` and the body is plain text, returns its first words.
    ///
    /// The text is redacted before it is cut, because half a secret would not be found. It is redacted again
    /// afterwards, because parsing JSON or collapsing whitespace can assemble a secret.
    pub fn excerpt(&self, body: &[u8], is_an_error: bool) -> Option<String> {
        let redact = |text: &[u8]| {
            Some(String::from_utf8_lossy(self.redact(text.into(), usize::MAX)?.as_bytes()).into_owned())
        };
        let body = Some(body).filter(|body| body.len() <= MAX_BODY_BYTES).and_then(redact)?;
        let text_at = |pointer| serde_json::from_str::<String>(json_at(body.as_bytes(), pointer)?.get()).ok();
        let message = match serde_json::from_str::<IgnoredAny>(&body) {
            Ok(_) => MESSAGE_POINTERS.into_iter().find_map(text_at)?,
            Err(_) if is_an_error && !body.contains(['<', '{']) => body,
            Err(_) => return None,
        };
        let words: Vec<_> = message
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty())
            .collect();
        let cut = |text: String| text.chars().take(MAX_EXCERPT_CHARS).collect::<String>();
        let short = cut(redact(redact(words.join(" ").as_bytes()).map(cut)?.as_bytes())?);
        (!short.is_empty()).then_some(short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_short_plain_and_holds_no_part_of_a_secret() {
        let mut redactor = Redactor::default();
        redactor.add(b"open sesame");
        let message = |body: &str, is_an_error| redactor.excerpt(body.as_bytes(), is_an_error);
        assert_eq!(
            message(r#"{"error":"x","error_description":"no \u006fpen sesame"}"#, true).unwrap(),
            "no [REDACTED]"
        );
        assert_eq!(message(r#"{"message":"open\n\u001b sesame"}"#, false).unwrap(), "[REDACTED]");
        assert_eq!(
            message(&format!("{} open sesame", "é".repeat(155)), true).unwrap(),
            format!("{} [RED", "é".repeat(155))
        );
        for silent in ["<html>no</html>", r#"{"token":"new"}"#, r#"{"error":"cut sh"#, ""] {
            assert_eq!(message(silent, true), None, "{silent}");
        }
        assert_eq!(message("a-new-token", false), None);
    }
}
