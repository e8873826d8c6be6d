//! Tests the redactor against independently written encoders (LEGATE-SEC-007).

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use proptest::prelude::*;

use crate::Redactor;
use crate::testing::{echo, escape, secret, seeded};

fn redact(secret: &str, text: impl Into<Vec<u8>>) -> String {
    let mut redactor = Redactor::default();
    redactor.add(secret.as_bytes());
    String::from_utf8_lossy(redactor.redact(text.into(), usize::MAX).unwrap().as_bytes()).into_owned()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn two_layers_of_any_escapes_are_seen_through(secret in secret(), schemes in [0..2u8, 0..2u8], choices: [u64; 2]) {
        let echoed = escape(schemes[1], &escape(schemes[0], &secret, choices[0]), choices[1]);
        prop_assert_eq!(redact(&secret, format!("%20\\n< {echoed} >\\t")), "%20\\n< [REDACTED] >\\t");
    }

    #[test]
    fn base64_is_found_at_any_alignment(secret in secret(), before in "[ -~]{0,7}", after in "[ -~]{0,7}", url_safe: bool) {
        let engine = if url_safe { BASE64_URL_SAFE } else { BASE64_STANDARD };
        let encoded = engine.encode(format!("{before}{secret}{after}"));
        let (head, tail) = ((before.len() * 8).div_ceil(6), (before.len() + secret.len()) * 8 / 6);
        let expected = format!("{}[REDACTED]{}", &encoded[..head], &encoded[tail..]);
        prop_assert_eq!(redact(&secret, encoded.clone()), expected);
        let in_a_url = escape(0, &encoded, u64::MAX);
        prop_assert_eq!(redact(&secret, in_a_url.clone()), format!("{}[REDACTED]{}", &in_a_url[..head * 3], &in_a_url[tail * 3..]));
    }

    #[test]
    fn encoded_utf_16_is_found_at_any_alignment(secret in "[ -~]{3,12}|[a-zé😀]{3,12}", lead in 0..6usize, big_endian: bool) {
        let to_bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        let mut bytes = vec![0xff; lead];
        bytes.extend(secret.encode_utf16().flat_map(to_bytes));
        for encoded in [BASE64_STANDARD.encode(&bytes), BASE64_URL_SAFE.encode(&bytes), hex::encode_upper(&bytes)] {
            let redacted = redact(&secret, encoded);
            prop_assert!(redacted.contains("[REDACTED]") && redacted.len() <= 2 * lead + 16, "{}", redacted);
        }
    }

    /// The secret is any range of the text, so it can span keys, numbers, escapes and characters.
    #[test]
    fn json_stays_valid_whatever_the_secret(
        words in prop::collection::vec("[a1\"\\\\\né😀]{0,6}", 3),
        number: i32,
        choices: u64,
        (start, length) in (any::<prop::sample::Index>(), 1..24usize),
    ) {
        let escaped = escape(1, &words[2].replace('\n', ""), choices);
        let value = serde_json::json!({ &words[0]: [number, f64::from(number) * 1e20, true, null, words[1]] });
        let text = format!("[{value}, \"{escaped}\"]").into_bytes();
        let start = start.index(text.len());
        let mut redactor = Redactor::default();
        redactor.add(&text[start..text.len().min(start + length)]);
        let redacted = redactor.redact(text, usize::MAX).unwrap().as_bytes().to_vec();
        let parsed = serde_json::from_slice::<serde_json::Value>(&redacted);
        prop_assert!(parsed.is_ok(), "{}", String::from_utf8_lossy(&redacted));
    }

    #[test]
    fn text_that_the_request_held_comes_back_whole((secret, echoed) in echo(), choices: u64) {
        let mut redactor = Redactor::new(crate::Labels::new(["Bearer"]));
        redactor.add(secret.as_bytes());
        redactor.note_request(format!("/?q={}", escape(0, &secret, choices)).as_bytes());
        let redacted = redactor.redact(format!("<{echoed}> bearer%20{secret}").into(), usize::MAX).unwrap();
        prop_assert_eq!(String::from_utf8(redacted.as_bytes().to_vec()).unwrap(), format!("<{echoed}> bearer%20[REDACTED]"));
    }

    #[test]
    fn text_without_the_secret_is_untouched(text in prop::collection::vec(prop::sample::select(&b"%\\&#;ux0aF1.:\n\0"[..]), 0..200)) {
        prop_assert_eq!(redact("not-in-the-text", text.clone()), String::from_utf8_lossy(&text));
    }
}

#[test]
fn the_shortest_and_the_longest_secrets_are_found_encoded() {
    for length in (4..12).chain([600, 5000]) {
        let secret = String::from_iter((0..length).map(|n| char::from(b'a' + (n % 23) as u8)));
        for encoded in [hex::encode(&secret), hex::encode_upper(&secret)] {
            assert_eq!(redact(&secret, format!("<{encoded}>")), "<[REDACTED]>");
        }
        for lead in ["", "-", "--"] {
            let redacted = redact(&secret, BASE64_STANDARD.encode(format!("{lead}{secret}")));
            assert!(redacted.contains("[REDACTED]") && redacted.len() <= 16, "{redacted}");
        }
    }
}

#[test]
fn matches_are_counted() {
    let mut redactor = Redactor::default();
    redactor.add(br#"p+ss/w"rd"#);
    let redacted =
        redactor.redact(br#"p+ss/w"rd p%2Bss%2Fw%22rd p+ss\/w\"rd p+ss/w&quot;rd"#.to_vec(), 100).unwrap();
    assert_eq!(
        (redacted.as_bytes().to_vec(), redacted.redactions()),
        (b"[REDACTED] [REDACTED] [REDACTED] [REDACTED]".to_vec(), 4)
    );
}

#[test]
fn forms_wide_text_wrapped_lines_and_latin_1_are_seen_through() {
    assert_eq!(redact("a b+c d", "q=a+b%2Bc+d&"), "q=[REDACTED]&");
    assert_eq!(
        redact("secret", "<secret>".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
        "<\0[REDACTED]\0>\0"
    );
    assert_eq!(redact("pässword", "pÃ¤ssword"), "[REDACTED]");
    let encoded = BASE64_STANDARD.encode(format!("{}long-enough!", "-".repeat(51)));
    for line_break in ["\r\n", "\n", "\\n", "\\r\\n", "\\r", "%0D%0A", "&#10;", "&#13;\n", "\r\\n", "\r&#10;"]
    {
        assert_eq!(
            redact("long-enough!", format!("{}{line_break}{}", &encoded[..76], &encoded[76..])),
            format!("{}[REDACTED]", &encoded[..68]),
            "{line_break:?}"
        );
    }
    assert_eq!(redact("two\nlines", r"<two\nlines>"), "<[REDACTED]>");
}

#[test]
fn wide_text_under_an_escape_is_seen_through() {
    for zero in ["\\u0000", "%00", "\\x00", "&#0;"] {
        let wide = ["s", "e", "c", "r", "e", "t"].join(zero);
        assert_eq!(redact("secret", format!("<{wide}>")), "<[REDACTED]>", "{zero}");
    }
}

#[test]
fn named_html_escapes_are_seen_through() {
    let echoed = "<a&lowbar;b&plus;&sol;&fjlig;&DiacriticalGrave;&equals;>";
    assert_eq!(redact("a_b+/fj`=", echoed), "<[REDACTED]>");
}

/// A layer is skipped when it seems to hide nothing, which must never change what is found.
#[test]
fn no_byte_can_be_escaped_to_hide_an_echo() {
    const SECRET: &str = "long/enough!";
    let encoded = BASE64_STANDARD.encode(format!("{}{SECRET}", "-".repeat(51)));
    let mut echoes = Vec::from([0, 1, 2].map(|scheme| escape(scheme, SECRET, 0b10001)));
    echoes.push(SECRET.chars().flat_map(|character| [character, '\0']).collect());
    echoes.extend(["\n", "\r", "\r\n"].map(|end| format!("{}{end}{}", &encoded[..76], &encoded[76..])));
    for echo in echoes {
        for character in echo.chars() {
            let byte = u32::from(character);
            for escaped in [format!("%{byte:02x}"), format!("\\u{byte:04x}"), format!("&#{byte};")] {
                // A second layer of the same kind of escape would also escape the first layer's opening symbol.
                let opener = escaped.chars().next().unwrap();
                if character == opener || !echo.contains(opener) {
                    let text = echo.replace(character, &escaped);
                    assert!(redact(SECRET, text.clone()).contains("[REDACTED]"), "{text:?}");
                }
            }
        }
    }
}

#[test]
fn header_names_are_searched_without_case() {
    let mut redactor = Redactor::default();
    redactor.add(b"ToKen/42");
    assert!(redactor.matches_header_name("x-token%2f42") && !redactor.matches_header_name("x-token-42"));
}

#[test]
fn a_short_secret_counts_only_as_a_whole_token() {
    for (secret, text, expected) in [
        (
            "admin",
            "admin admins sysadmin db_admin admin.",
            "[REDACTED] admins sysadmin db_[REDACTED] [REDACTED].",
        ),
        ("admin", r"a\nadmin a%3Dadmin 密码admin", r"a\n[REDACTED] a%3D[REDACTED] 密码[REDACTED]"),
        ("admin", "a%2520admin a%5Cnadmin a%41admin", "a%2520[REDACTED] a%5Cn[REDACTED] a%41admin"),
        ("123456", "0.123456 123456.0 v.123456", "0.123456 123456.0 v.[REDACTED]"),
        ("12345678", "9123456789 12345678", "9123456789 [REDACTED]"),
        ("a-a", "xa-a-a", "xa-[REDACTED]"),
        ("!pw!", "a!pw!b", "a[REDACTED]b"),
        ("eight-ch", "xeight-chx", "x[REDACTED]x"),
    ] {
        assert_eq!(redact(secret, text), expected);
    }
}

#[test]
fn lines_of_json_and_a_byte_order_mark_stay_valid() {
    assert_eq!(redact("123456", "{\"a\":123456}\n[123456]\n"), "{\"a\":\"[REDACTED]\"}\n[\"[REDACTED]\"]\n");
    assert_eq!(
        redact("123456", "\u{feff}[\"\\ud800 123456\",123456]"),
        "\u{feff}[\"\\ud800 [REDACTED]\",\"[REDACTED]\"]"
    );
    assert_eq!(redact("123456", "[INFO] 123456"), "[INFO] [REDACTED]");
}
