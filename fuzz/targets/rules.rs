//! A rule's values mean the same after they are printed and parsed again. A path that matches a pattern
//! exactly also matches it loosely. Imports never panic.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use legate_allowlist::{HostPattern, Network, Origin, PathPattern, PortRange, RequestUrl};
use legate_authoring::{EntryKind, Import};

fn survives_printing<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, second) = text.split_once('\n').unwrap_or((text, text));
    survives_printing::<Network>(first);
    survives_printing::<HostPattern>(first);
    survives_printing::<PortRange>(first);
    survives_printing::<PathPattern>(first);
    survives_printing::<Origin>(first);
    if let (Ok(pattern), Ok(url)) = (first.parse::<PathPattern>(), RequestUrl::parse(second)) {
        assert!(pattern.matches_loosely(url.path()) || !pattern.matches(url.path()));
    }
    let _ = Import::read(text.as_bytes(), None, &Default::default(), EntryKind::Allow);
});
