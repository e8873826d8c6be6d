//! What a server may take a request's `Content-Type` to mean.
//!
//! Servers differ on which of several values counts, and on where a type ends. Some only search the header for a
//! word. So this module searches too, and one header can mean several types.

use super::text;

/// This is the limit in RFC 2046. Some servers truncate a longer boundary.
const MAX_BOUNDARY_BYTES: usize = 70;

pub(super) struct MediaType {
    written: String,
    lowercase: String,
}

impl MediaType {
    /// `header` is empty if none is sent.
    pub(super) fn new(header: &str) -> Self {
        Self { written: header.into(), lowercase: header.to_ascii_lowercase() }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.lowercase.as_bytes()
    }

    /// Rack also reads a form from a body with no type, and from a multipart body with no boundary.
    pub(super) fn is_form(&self) -> bool {
        let is_missing =
            self.lowercase.split(',').any(|value| value.trim().is_empty() || value.starts_with(';'));
        is_missing || self.lowercase.contains("urlencoded") || self.is_multipart() && !self.has_boundary()
    }

    pub(super) fn is_multipart(&self) -> bool {
        self.lowercase.contains("multipart/")
    }

    /// The boundary, if the header is so plain that every server finds the same one in it.
    pub(super) fn plain_boundary(&self) -> Option<&str> {
        let (essence, parameters) = self.written.split_once(';')?;
        let parameters: Option<Vec<_>> = parameters.split(';').map(plain_parameter).collect();
        let (_, boundary) = parameters?.into_iter().find(|(name, _)| *name == "boundary")?;

        // Some servers only search for the word `boundary`. Browsers repeat that word inside the value, which is
        // allowed.
        let mut mentions = text::after_each(self.as_bytes(), "boundary");
        let is_parameter = |rest: &[u8]| rest.starts_with(b"=");
        let is_named_once = mentions.next().is_some_and(is_parameter) && !mentions.any(is_parameter);
        let subtype = essence.trim_end().split_once('/').map(|(_, subtype)| subtype);
        let is_plain = self.has_boundary() && subtype.is_some_and(is_token) && is_named_once;
        (is_plain && boundary.len() <= MAX_BOUNDARY_BYTES).then_some(boundary)
    }

    pub(super) fn is_json(&self) -> bool {
        self.lowercase.contains("json")
    }

    pub(super) fn is_xml(&self) -> bool {
        self.lowercase.contains("/xml") || self.lowercase.contains("+xml")
    }

    pub(super) fn is_only_xml(&self) -> bool {
        self.is_xml() && !self.has_other_fields()
    }

    /// Whether frameworks parse a body of this type into fields.
    pub(super) fn may_hold_fields(&self) -> bool {
        self.is_xml() || self.has_other_fields()
    }

    fn has_other_fields(&self) -> bool {
        self.is_form() || self.is_multipart() || self.is_json() || self.lowercase.contains("graphql")
    }

    fn has_boundary(&self) -> bool {
        let value =
            self.lowercase.split_once("boundary=").map(|(_, value)| value.strip_prefix('"').unwrap_or(value));
        self.lowercase.starts_with("multipart/")
            && !self.lowercase.contains(',')
            && value.is_some_and(|value| value.starts_with(|first| !matches!(first, '"' | ';')))
    }
}

/// The name and value of a parameter that has no space, escape or comment in it.
fn plain_parameter(parameter: &str) -> Option<(&str, &str)> {
    let (name, value) = parameter.trim_start_matches(' ').split_once('=')?;
    let quoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
    let is_plain = match quoted {
        Some(value) => {
            !value.is_empty() && value.chars().all(|c| is_token_character(c) || "=:/<>@".contains(c))
        }
        None => is_token(value),
    };
    (is_token(name) && is_plain).then_some((name, quoted.unwrap_or(value)))
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_token_character)
}

fn is_token_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.+".contains(c)
}
