//! Estimates how much memory JSON takes once it is parsed. This can be over a hundred times its length
//! (LEGATE-SEC-009).

use crate::numbers::after_string;
use crate::strict_json::RAW_VALUE_KEY;

/// Untrusted JSON whose parsed size would exceed this limit is never parsed whole.
pub const MAX_PARSED_BYTES: usize = 16 << 20;

/// The cost of one value: a slot in a list that may be half empty, plus the smallest allocation for its text.
/// An object's member counts as two values.
const VALUE_BYTES: usize = 96;
/// A list starts with capacity for four items.
const LIST_BYTES: usize = 176;
/// An object starts with capacity for eleven members.
const OBJECT_BYTES: usize = 672;

/// An upper estimate of the memory that `json` takes as a [`serde_json::Value`].
pub fn parsed_size(json: &[u8]) -> usize {
    let (mut rest, mut size) = (json, json.len());
    while let [first, tail @ ..] = rest {
        let beyond = if *first == b'"' { after_string(tail) } else { tail };
        size = size.saturating_add(match first {
            b'{' => OBJECT_BYTES,
            b'[' => LIST_BYTES,
            b',' | b':' => VALUE_BYTES,
            b'"' if is_raw_value_key(&rest[..rest.len() - beyond.len()], beyond) => MAX_PARSED_BYTES,
            _ => 0,
        });
        rest = beyond;
    }
    size
}

/// Whether the string `quoted` is serde_json's reserved key. Each letter of the key may be written as a
/// six-byte escape.
fn is_raw_value_key(quoted: &[u8], beyond: &[u8]) -> bool {
    (RAW_VALUE_KEY.len()..=6 * RAW_VALUE_KEY.len() + 2).contains(&quoted.len())
        && beyond.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<String>(quoted).is_ok_and(|key| key == RAW_VALUE_KEY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_counts_only_outside_of_strings() {
        let json = br#"{"{[\",:":["\\",{}]}"#;
        assert_eq!(parsed_size(json), json.len() + 2 * OBJECT_BYTES + LIST_BYTES + 2 * VALUE_BYTES);
    }

    #[test]
    fn a_key_that_hides_json_is_too_costly_however_it_is_spelt() {
        let escaped: String = RAW_VALUE_KEY.bytes().map(|letter| format!("\\u{letter:04x}")).collect();
        for key in [RAW_VALUE_KEY, &escaped] {
            let json = format!(r#"{{"{key}" : "[7]"}}"#);
            assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()[0], 7);
            assert!(parsed_size(json.as_bytes()) > MAX_PARSED_BYTES);
            assert_eq!(crate::parse_unambiguous(json.as_bytes()), None);
            assert!(parsed_size(format!(r#"["{key}"]"#).as_bytes()) < 1000);
        }
    }
}
