//! Filters and redaction never panic, and never return the secret, whether a body is read whole or in pieces.
#![no_main]

use std::sync::Arc;

use legate_protocol::Budget;
use legate_redact::{BodyType, FilterRule, FilteredStream, Format, LabelKey, Mask, Redactor, ResponseFilter};

const SECRET: &[u8] = b"Zq7-the-secret-Xk2";
const FORMATS: [(Format, BodyType); 5] = [
    (Format::Json, BodyType::Json),
    (Format::ToolResult, BodyType::Json),
    (Format::Events, BodyType::Text),
    (Format::Plain, BodyType::Text),
    (Format::OtherText, BodyType::Text),
];

fn assert_has_no_secret(returned: &[u8]) {
    assert!(!returned.windows(SECRET.len()).any(|window| window == SECRET));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choices, piece_bytes, body @ ..] = input else { return };
    let paths = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| path.parse().unwrap()));
    let mut rule = FilterRule {
        keep: (choices & 1 != 0).then(|| paths(&["$.a[*].b", "$..c"])),
        drop: if choices & 2 != 0 { paths(&["$..b", "$.a[?@.c == 1]"]) } else { Vec::new() },
        masks: if choices & 4 != 0 { Mask::ALL.into() } else { Vec::new() },
        patterns: Vec::new(),
    };
    // An admin writes these paths, so only the parser gets arbitrary ones.
    rule.drop
        .extend(str::from_utf8(body).ok().and_then(|path| path.parse().ok()).filter(|_| body.len() < 40));
    let key = LabelKey::derive(b"key");
    let address_key = (choices & 8 != 0).then_some(key);
    let filter = Arc::new(ResponseFilter { rules: vec![rule.into()], key, address_key, removals: None });
    let (format, body_type) = FORMATS[usize::from(choices >> 4) % FORMATS.len()];
    let (mut redactor, memory) = (Redactor::default(), || Budget::new(64 << 20).empty_reservation());
    redactor.add(SECRET);

    if let Ok(whole) = filter.apply(body.into(), format, &redactor, 1 << 20, memory()) {
        assert_has_no_secret(whole.as_bytes());
    }
    if format == Format::ToolResult {
        return;
    }
    let mut stream = FilteredStream::new(redactor, body_type).with_filter(filter, format, memory());
    let mut returned = Vec::new();
    for piece in body.chunks(usize::from(*piece_bytes) + 1).chain([&[][..]]) {
        stream.push(piece);
        let Ok(released) = stream.release(piece.is_empty()) else { break };
        returned.extend(released.as_bytes());
    }
    assert_has_no_secret(&returned);
});
