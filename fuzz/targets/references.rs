//! A parsed secret reference prints back unchanged, and never holds a dot segment.
#![no_main]

use legate_policy::SecretRef;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(reference) = text.parse::<SecretRef>() {
        assert_eq!(reference.to_string(), text);
        assert!(reference.location().path().split('/').all(|segment| segment != ".." && segment != "."));
    }
});
