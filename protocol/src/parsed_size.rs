//! What JSON takes in memory once it is parsed, which can be over a hundred times its length (LEGATE-SEC-009).

use crate::numbers::after_string;

/// JSON from outside that would take more than this is never parsed whole.
pub const MAX_PARSED_BYTES: usize = 16 << 20;

/// A place in a list that may be half empty, and the smallest allocation for its text. A member has two.
const VALUE_BYTES: usize = 96;
/// A list starts with room for four items.
const LIST_BYTES: usize = 176;
/// An object starts with room for eleven members.
const OBJECT_BYTES: usize = 672;

/// An upper estimate of what `json` takes as a [`serde_json::Value`]. It allocates nothing.
pub fn parsed_size(json: &[u8]) -> usize {
    let (mut rest, mut size) = (json, json.len());
    while let [first, tail @ ..] = rest {
        size = size.saturating_add(match first {
            b'{' => OBJECT_BYTES,
            b'[' => LIST_BYTES,
            b',' | b':' => VALUE_BYTES,
            _ => 0,
        });
        rest = if *first == b'"' { after_string(tail) } else { tail };
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_counts_only_outside_of_strings() {
        let json = br#"{"{[\",:":["\\",{}]}"#;
        assert_eq!(parsed_size(json), json.len() + 2 * OBJECT_BYTES + LIST_BYTES + 2 * VALUE_BYTES);
    }
}
