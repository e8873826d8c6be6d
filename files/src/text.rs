//! Turns a file's bytes into text.

/// The bytes are not valid in their encoding.
#[derive(Debug, thiserror::Error)]
#[error("this line is not UTF-8; save the file as UTF-8")]
pub struct NotText {
    /// The first line that could not be decoded, counted from 1.
    pub line: usize,
}

/// Decodes UTF-8, or UTF-16 if the bytes start with its byte-order mark. The mark is removed.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            Err(NotText { line: valid.matches('\n').count() + 1 })
        }
    }
}

/// Decodes as [`decode`] does, but puts U+FFFD in place of each invalid sequence.
pub fn decode_lossy(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}
