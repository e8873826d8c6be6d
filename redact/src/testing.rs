//! Generates secrets and the ways in which a server may echo them, for this crate's tests and its users' tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A configuration with a fixed seed, so that every run tests the same cases.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// Escapes the characters that the scheme requires, and any other character whose bit in `choices` is set.
pub(crate) fn escape(scheme: u8, text: &str, choices: u64) -> String {
    let each = |(index, character): (usize, char)| {
        let chosen = choices >> (index % 64) & 1 == 1;
        match scheme {
            0 if chosen => character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
            0 if character == '%' => "%25".to_owned(),
            1 if chosen => {
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
            }
            1 if "\\\"/".contains(character) => format!("\\{character}"),
            2 if chosen || character == '&' => format!("&#{};", u32::from(character)),
            3 => hex::encode(character.to_string()),
            _ => character.to_string(),
        }
    };
    text.chars().enumerate().map(each).collect()
}

pub(crate) fn secret() -> impl Strategy<Value = String> {
    "[a-zA-Z0-9+/\"\\\\%&é😀=]{8,24}"
}

/// Generates a secret, and one encoding in which a server might echo it.
pub fn echo() -> impl Strategy<Value = (String, String)> {
    (secret(), 0..5u8, any::<u64>())
        .prop_map(|(secret, scheme, choices)| (secret.clone(), escape(scheme, &secret, choices)))
}
