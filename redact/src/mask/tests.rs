//! What each mask finds, and what it leaves alone (LEGATE-SEC-027).

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use super::*;

fn masker<'p>() -> Masker<'p> {
    Masker::new(Mask::ALL, [], LabelKey::derive(b"key"))
}

/// Leaves the hashes out of the labels.
fn without_hashes(text: &str) -> String {
    Regex::new(r":[0-9a-f]{6,8}\]").unwrap().replace_all(text, "]").into_owned()
}

#[track_caller]
fn assert_masks(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(without_hashes(&masker().mask_line(text)), *expected, "{text}");
    }
}

#[test]
fn each_kind_is_found_in_the_ways_that_people_write_it() {
    assert_masks(&[
        ("Write to ann.o'neil+tag@mail.example.co.uk.", "Write to [EMAIL]."),
        ("<jörg@müller.example>, “ann@example.com”, 'bo@example.com'", "<[EMAIL]>, “[EMAIL]”, '[EMAIL]'"),
        ("用户@example.com nguyễn.văn@example.vn 田中1@example.jp", "[EMAIL] [EMAIL] [EMAIL]"),
        ("user@例え.jp ravi@डाटामेल.भारत 请联系ann@example.com谢谢", "[EMAIL] [EMAIL] 请联系[EMAIL]谢谢"),
        ("4111&nbsp;1111&nbsp;1111&nbsp;1111 415&#8209;555&#8209;0132", "[CARD] [PHONE]"),
        (
            "415-555-0132x12, +49 30/1234567, +33\u{202f}1\u{202f}23\u{202f}45\u{202f}67\u{202f}89",
            "[PHONE]x12, [PHONE], [PHONE]",
        ),
        ("phone1=4155550132&phone_home=4155550133", "phone1=[PHONE]&phone_home=[PHONE]"),
        ("4111111111111111, 4111 1111 1111 1111 123, 5500-0000-0000-0004", "[CARD], [CARD] 123, [CARD]"),
        (
            "3782 822463 10005 card4111111111111111 6011\u{a0}1111\u{a0}1111\u{a0}1117",
            "[CARD] card[CARD] [CARD]",
        ),
        ("order 2024 4111 1111 1111 1111", "order 2024 [CARD]"),
        ("DE89370400440532013000, GB82 WEST 1234 5698 7654 32 now", "[IBAN], [IBAN] now"),
        ("nl91abna0417164300 NO9386011117947 MT84MALT011000012345MTLCAST001S", "[IBAN] [IBAN] [IBAN]"),
        (
            "+14155550132, +44 (0)20 7946 0958; (415) 555-0132, 1-800-555-0199",
            "[PHONE], [PHONE]; [PHONE], [PHONE]",
        ),
        ("call 020 7946 0958 or phone_number=4155550132", "call [PHONE] or phone_number=[PHONE]"),
        ("078-05-1120, 078 05 1120, SSN: 078051120", "[US_SSN], [US_SSN], SSN: [US_SSN]"),
        ("key AKIAIOSFODNN7EXAMPLE.", "key [CREDENTIAL]."),
        ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl", "[CREDENTIAL]"),
        ("postgres://app:p%40ss@db/main", "postgres://app:[CREDENTIAL]@db/main"),
        ("Authorization: Basic dXNlcjpwdw==\r\nA: b", "Authorization: Basic [CREDENTIAL]\r\nA: b"),
        ("?api_key=abc&page=2 DB_PASSWORD='a b'", "?api_key=[CREDENTIAL]&page=2 DB_PASSWORD='[CREDENTIAL]'"),
        (
            "a\n-----BEGIN EC PRIVATE KEY-----\nMHcC\nAQEE\n-----END EC PRIVATE KEY-----\nb",
            "a\n[CREDENTIAL]\nb",
        ),
    ]);
}

#[test]
fn the_whole_value_of_a_credential_field_is_masked_in_each_format() {
    assert_masks(&[
        (
            "Authorization: ApiKey abc\nauthorization: Token abc",
            "Authorization: [CREDENTIAL]\nauthorization: Token [CREDENTIAL]",
        ),
        (
            "password: correct horse\npassword \t = a\"b c\nuser: b",
            "password: [CREDENTIAL]\npassword \t = [CREDENTIAL]\nuser: b",
        ),
        (
            r#""password" => "hunter2" <a:Password>b</a:Password>"#,
            r#""password" => "[CREDENTIAL]" <a:Password>[CREDENTIAL]</a:Password>"#,
        ),
        ("password: |\n  a\n\n  b\nuser: c", "password: |\n  [CREDENTIAL]\n\n  [CREDENTIAL]\nuser: c"),
        (
            r#"{"Authorization":["a","b"],"id_token"  : "c"}"#,
            r#"{"Authorization":["[CREDENTIAL]","[CREDENTIAL]"],"id_token"  : "[CREDENTIAL]"}"#,
        ),
        ("{\"password\":\n\"a\"}", "{\"password\":\n\"[CREDENTIAL]\"}"),
        (r#"{"name":"DB_PASSWORD","value":"a"}"#, r#"{"name":"DB_PASSWORD","value":"[CREDENTIAL]"}"#),
        (
            "- name: API_KEY\n  value: a\n- name: B\n  value: c",
            "- name: API_KEY\n  value: [CREDENTIAL]\n- name: B\n  value: c",
        ),
        (
            r#"{"q":"password='a","log":"password: a b\nc","x":1}"#,
            r#"{"q":"password='[CREDENTIAL]","log":"password: [CREDENTIAL]\nc","x":1}"#,
        ),
    ]);
}

#[test]
fn values_that_only_look_similar_are_left_alone() {
    for text in [
        "4111111111111112 DE89370400440532013001 000-12-3456 666-12-3456 900-12-3456 078051120",
        "logo@2x.png getty@tty1.service ASIA_PACIFIC_SOUTHEAST_1 hotel=12345678 use_password=1 </password>a<",
        "react@18.2.0 @handle root@localhost image@sha256:abc",
        "1767225600000 1767225600000008 0.4111111111111111 2026-12-31T04:19:53+01:00 01-02-2026 10:30",
        "9f4111111111111111ab77c0de 41111111-1111-4111-8111-111111111111 10.415.555.0132 1.2.3+20260101",
        r#"{"next_page_token":"abc","password":null,"secret":{"name":"db"},"hint":["Enter password:",12]}"#,
        "-----BEGIN CERTIFICATE----- task-0123456789012345678901234567890123456789 eyJwYWdlIjoyLCJzaXplIjoxMDAwMDB9",
    ] {
        assert_eq!(masker().mask_line(text), text);
    }
}

#[test]
fn one_value_has_one_label_however_it_is_written_and_another_key_gives_another() {
    let encoded = BASE64_STANDARD.encode("ann@example.com");
    let spellings: [&[&str]; 4] = [
        &[
            "ann@example.com",
            "Ann@Example.COM",
            r"\u0061nn\u0040example.com",
            "ann%2540example.com",
            "ann&#64;example.com",
            &encoded,
        ],
        &["4111111111111111", "4111-1111-1111-1111", "4111%201111%201111%201111"],
        &["GB82WEST12345698765432", "gb82 west 1234 5698 7654 32"],
        &["+1 415 555 0132", "(415) 555-0132"],
    ];
    let one_label = Regex::new(r"^\[[A-Z]+:[0-9a-f]{6}\]$").unwrap();
    for same in spellings {
        let label = masker().mask_line(same[0]);
        assert!(one_label.is_match(&label), "{label}");
        same.iter().for_each(|text| assert_eq!(masker().mask_line(text), label, "{text}"));
        assert_ne!(Masker::new(Mask::ALL, [], LabelKey::derive(b"other")).mask_line(same[0]), label);
    }
    let label = masker().mask_line("ann@example.com");
    assert_eq!(masker().mask_line(r#""to:\nann@example.com""#), format!(r#""to:\n{label}""#));
    assert_ne!(masker().mask_line("bo@example.com"), label);
    let digits = |text| masker().mask_line(text).rsplit(':').next().map(str::to_owned);
    assert_ne!(digits("password=123456789"), digits("ssn=123456789"));
}

#[test]
fn json_stays_valid() {
    assert_masks(&[
        (r#"{"n":4111111111111111,"m":-4111111111111111.0}"#, r#"{"n":"[CARD]","m":"[CARD]"}"#),
        (r#"data: {"ssn":123456789}"#, r#"data: {"ssn":"[US_SSN]"}"#),
        (r#"{"ann@example.com":"\t4111111111111111\""}"#, r#"{"[EMAIL]":"\t[CARD]\""}"#),
        (r#"{"password":"a\"b\\","x":1}"#, r#"{"password":"[CREDENTIAL]","x":1}"#),
        (
            r#"{"text":"{\"n\":4111111111111111,\"token\":\"t\"}"}"#,
            r#"{"text":"{\"n\":\"[CARD]\",\"token\":\"[CREDENTIAL]\"}"}"#,
        ),
        (r#"["100%4111111111111111"]"#, r#"["100%[CARD]"]"#),
    ]);
}

#[test]
fn a_pattern_applies_to_each_json_value_and_to_each_line_of_text() {
    let patterns =
        [Pattern::new("employee", r"^E-\d{4}$").unwrap(), Pattern::new("note", "note: .*").unwrap()];
    let masker = Masker::new([], &patterns, LabelKey::derive(b"key"));
    for (text, expected) in [
        (r#"["E\u002d1234","a note: \"b\"","E-12345"]"#, r#"["[EMPLOYEE]","a [NOTE]","E-12345"]"#),
        ("E-1234\r\nnote: a\nb", "[EMPLOYEE]\r\n[NOTE]\nb"),
    ] {
        assert_eq!(without_hashes(&masker.mask_line(text)), expected);
    }
    for (expression, cause) in [("a*", "empty text"), ("(a", "unclosed group"), ("\u{8}a", "single quotes")] {
        assert!(Pattern::new("a", expression).unwrap_err().contains(cause), "{expression}");
    }
}

#[test]
fn each_private_address_gets_a_label_of_its_own() {
    let key = LabelKey::derive(b"key");
    let masker = Masker::new([], [], key).with_addresses(Some(key));
    let text = "10.0.0.1:80, 8.8.8.8, ip=192.168.001.020. 1.3.6.10.7.2.1 [fd12:3456::1]:443 fe80::1: up 2606:4700::1 172.16%2E0.9 face:b00c";
    let expected =
        "[IP]:80, 8.8.8.8, ip=[IP]. 1.3.6.10.7.2.1 [[IP]]:443 [IP]: up 2606:4700::1 [IP] face:b00c";
    assert_eq!(without_hashes(&masker.mask_line(text)), expected);
    let labels = (0..2000).map(|host| masker.mask_line(&format!("10.0.{}.{}", host / 256, host % 256)));
    assert_eq!(std::collections::HashSet::<_>::from_iter(labels).len(), 2000);
}
