//! The template language (LEGATE-SEC-020). The lab recomputes its signatures with OpenSSL.

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_tests::*;

fn with_tables(rig: &Rig, key: &str, tables: &str) {
    rig.site.write("secrets/key", key);
    rig.connection("api", &format!("kind = \"api_key\"\n[secrets]\nkey = \"file:key\"\n{tables}"));
}

/// The expected value is test case 2 of RFC 4231.
#[tokio::test]
async fn both_hmac_helpers_give_the_rfcs_value() {
    let tag = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    for (key, call, expected) in [
        ("Jefe", "hmac_sha256(key, 'what do ya want for nothing?')", tag.to_owned()),
        (
            "SmVmZQ==",
            "hmac_sha256_b64(key, 'what do ya ', 'want for nothing?')",
            BASE64_STANDARD.encode(hex::decode(tag).unwrap()),
        ),
    ] {
        let rig = Rig::new().await;
        with_tables(&rig, key, &format!("[headers]\nSign = \"{{{{{call}}}}}\""));
        let echoed = rig.site.legate(&["call", "api", "/echo"]).await.ok();
        assert_eq!(rig.origin.last().headers("sign"), [expected]);
        assert_contains(&echoed, "Sign: [REDACTED]\r\n");
    }
}

#[tokio::test]
async fn quoted_text_stays_text_and_the_request_is_given_as_it_is_sent() {
    let rig = Rig::new().await;
    let tables = r#"
        [query]
        k = "{{key}}"
        before = "{{request.pathAndQuery}}"
        [headers]
        Quoted = """{{base64('key')}} {{ "}}, '{{key" }} {{base64(key)}}"""
        Request = "{{request.method}} {{request.url}}"
        Times = "{{timestamp()}} {{request.timestamp}}"
    "#;
    with_tables(&rig, "canary", tables);
    rig.site.legate(&["call", "api", "/a?x=1&k=mine"]).await.ok();
    let seen = rig.origin.last();
    assert_eq!(seen.target(), "/a?x=1&before=%2Fa%3Fx%3D1&k=canary");
    assert_eq!(seen.headers("quoted"), ["a2V5 }}, '{{key Y2FuYXJ5"]);
    assert_eq!(seen.headers("request"), [format!("GET {}{}", rig.origin.url(), seen.target())]);
    let (first, second) = seen.headers("times")[0].split_once(' ').unwrap();
    assert!(
        first == second && (jiff::Timestamp::now().as_second() - first.parse::<i64>().unwrap()).abs() < 600
    );
}

#[tokio::test]
async fn a_template_that_could_mislead_or_sign_anything_does_not_load() {
    let rig = Rig::new().await;
    for (template, words) in [
        ("hmac_sha256(kye, request.timestamp)", "`kye` is not under"),
        ("hmac_sha256(key, request.body)", "only what the caller chooses"),
        (
            "hmac_sha256_b64(key, '', blank, request.method, request.pathAndQuery, request.body)",
            "only what the caller chooses",
        ),
        ("hmac_sha256(request.body, key)", "takes its key first"),
        ("hmac_sha256('key', key)", "takes its key first"),
        ("hmac_sha256(key, timestamp())", "cannot be an argument"),
        ("hmac_sha256(key)", "takes 2 arguments"),
        ("hmac_sha256_b64(key, key, key, key, key, key, key)", "takes 2 to 6 arguments"),
        ("hmac_sha265(key, 'a')", "hmac_sha256"),
        ("cdp_jwt('name', key)", "takes two fields"),
        ("cdp_jwt(request.body, key)", "takes two fields"),
        ("request.headers", "no such part"),
        ("base64('key)", "never closed"),
        ("base64(key,)", "write the name of a field"),
        ("key key", "never closed"),
    ] {
        with_tables(&rig, "k", &format!("[values]\nblank = \"\"\n[headers]\nSign = \"{{{{{template}}}}}\""));
        assert_contains(&rig.site.legate(&["check"]).await.stderr, words);
    }
}

#[tokio::test]
async fn a_copied_body_can_neither_add_a_header_nor_grow_without_bound() {
    let rig = Rig::new().await;
    with_tables(&rig, "canary", "[headers]\nKey = \"{{key}}\"\nCopy = \"{{request.body}}\"");
    rig.also_approve_posts();
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/a", "a\r\nSudo: root")).await.outcome(), "auth_failed/invalid no");
    assert_eq!(link.call(post("/a", vec![b'a'; 20_000])).await.outcome(), "size_exceeded/request no");
    assert_eq!(rig.origin.sockets(), 0);
}
