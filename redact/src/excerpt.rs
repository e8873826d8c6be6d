//! A few words of a provider's error, fit for a person to read (LEGATE-SEC-007).

use serde::de::IgnoredAny;

use crate::Redactor;
use crate::json_at::json_at;

const LONGEST_CHARS: usize = 160;
/// A longer text is not quoted: it cannot be cut before it is redacted, and this runs on the jobs' thread.
const LARGEST_BODY: usize = 256 << 10;
/// Where OAuth servers, Redfish, UniFi and most others put their words.
const NAMED: [&str; 7] = [
    "/error_description",
    "/error/@Message.ExtendedInfo/0/Message",
    "/error/message",
    "/error",
    "/message",
    "/detail",
    "/meta/msg",
];

impl Redactor {
    /// A named field of `body` or, if it `is_an_error` and has no structure, its first words.
    ///
    /// It is redacted before it is cut, since half a secret is not found. It is redacted again because
    /// reading JSON, or closing up spaces, can put one together.
    pub fn excerpt(&self, body: &[u8], is_an_error: bool) -> Option<String> {
        let clean = |text: &[u8]| {
            Some(String::from_utf8_lossy(self.redact(text.into(), usize::MAX)?.as_bytes()).into_owned())
        };
        let body = Some(body).filter(|body| body.len() <= LARGEST_BODY).and_then(clean)?;
        let text_at = |place| serde_json::from_str::<String>(json_at(body.as_bytes(), place)?.get()).ok();
        let said = match serde_json::from_str::<IgnoredAny>(&body) {
            Ok(_) => NAMED.into_iter().find_map(text_at)?,
            Err(_) if is_an_error && !body.contains(['<', '{']) => body,
            Err(_) => return None,
        };
        let words: Vec<_> = said
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty())
            .collect();
        let cut = |text: String| text.chars().take(LONGEST_CHARS).collect::<String>();
        let short = cut(clean(clean(words.join(" ").as_bytes()).map(cut)?.as_bytes())?);
        (!short.is_empty()).then_some(short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_short_plain_and_holds_no_part_of_a_secret() {
        let mut redactor = Redactor::new(false);
        redactor.add(b"open sesame");
        let said = |body: &str, is_an_error| redactor.excerpt(body.as_bytes(), is_an_error);
        assert_eq!(
            said(r#"{"error":"x","error_description":"no \u006fpen sesame"}"#, true).unwrap(),
            "no [REDACTED]"
        );
        assert_eq!(said(r#"{"message":"open\n\u001b sesame"}"#, false).unwrap(), "[REDACTED]");
        assert_eq!(
            said(&format!("{} open sesame", "é".repeat(155)), true).unwrap(),
            format!("{} [RED", "é".repeat(155))
        );
        for silent in ["<html>no</html>", r#"{"token":"new"}"#, r#"{"error":"cut sh"#, ""] {
            assert_eq!(said(silent, true), None, "{silent}");
        }
        assert_eq!(said("a-new-token", false), None);
    }
}
