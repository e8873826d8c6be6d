//! What a server may take a request's `Content-Type` to mean.
//!
//! Servers differ on which of several values counts and on where a type ends, and some only search for a
//! word. So this searches too, and one header can mean several types.

pub(super) struct MediaType(String);

impl MediaType {
    /// `header` is in lower case, and empty if none is sent.
    pub(super) fn new(header: &str) -> Self {
        Self(header.into())
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Rack also reads a form from a body with no type, and from a multipart body with no boundary.
    pub(super) fn is_form(&self) -> bool {
        let is_missing = self.0.split(',').any(|value| value.trim().is_empty() || value.starts_with(';'));
        is_missing || self.0.contains("urlencoded") || self.is_multipart() && !self.has_boundary()
    }

    pub(super) fn is_multipart(&self) -> bool {
        self.0.contains("multipart/")
    }

    pub(super) fn is_xml(&self) -> bool {
        self.0.contains("/xml") || self.0.contains("+xml")
    }

    pub(super) fn is_only_xml(&self) -> bool {
        self.is_xml() && !self.has_other_fields()
    }

    /// Whether frameworks parse a body of this type into fields.
    pub(super) fn may_hold_fields(&self) -> bool {
        self.is_xml() || self.has_other_fields()
    }

    fn has_other_fields(&self) -> bool {
        self.is_form() || self.is_multipart() || self.0.contains("json") || self.0.contains("graphql")
    }

    fn has_boundary(&self) -> bool {
        let value = self.0.split_once("boundary=").map(|(_, value)| value.strip_prefix('"').unwrap_or(value));
        self.0.starts_with("multipart/")
            && !self.0.contains(',')
            && value.is_some_and(|value| value.starts_with(|first| !matches!(first, '"' | ';')))
    }
}
