//! Any bytes are either refused or parsed as an enrolment token that prints back unchanged. No input is
//! accepted as a JWT. A shared key never counts as a bearer token, whatever text surrounds it.
#![no_main]

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use legate_protocol::{EnrolmentToken, LinkToken, LoginProof, sha256};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The checksum and the encodings are hard to guess, so they are supplied.
    let summed = BASE64_URL_SAFE_NO_PAD.encode([bytes, &sha256(bytes)[..4]].concat());
    let text = format!("legate_enroll_1_{summed}");
    if let Ok(token) = text.parse::<EnrolmentToken>() {
        assert_eq!(*token.expose(), text);
    }
    let parts: Vec<_> =
        bytes.splitn(3, |&byte| byte == 0).map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).collect();
    for text in [parts.join("."), String::from_utf8_lossy(bytes).into_owned()] {
        let _ = text.parse::<EnrolmentToken>();
        let pasted = LinkToken::parse(&format!("{text}legate_link_1_{text}"));
        assert!(!matches!(pasted, Ok(LinkToken::Bearer)), "a shared key would be sent");
        assert!(LoginProof::open(&text).is_none());
    }
});
