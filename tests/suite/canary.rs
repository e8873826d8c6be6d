//! The target echoes a secret in every encoding, and the secret must not appear anywhere (LEGATE-SEC-007).

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use legate_tests::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::http::gzip;

/// Returns each encoding of `secret`, paired with the part of that encoding that would reveal the secret.
fn encodings(secret: &str) -> Vec<(String, String)> {
    let percent = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
    let json = serde_json::to_string(secret).unwrap().trim_matches('"').to_owned();
    let whole = [
        secret.to_owned(),
        percent.to_lowercase(),
        secret.bytes().map(|byte| format!("%{byte:02X}")).collect(),
        json.replace('/', "\\/"),
        secret.chars().map(|character| format!("\\u{:04x}", u32::from(character))).collect(),
        hex::encode(secret),
        hex::encode_upper(secret),
        percent,
        json,
    ];
    let mut all: Vec<_> = whole.into_iter().map(|text| (text.clone(), text)).collect();
    for before in ["", "a", "ab"] {
        for text in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD]
            .map(|engine| engine.encode(format!("{before}{secret}!")))
        {
            all.push((text.clone(), text[4..12].to_owned()));
        }
    }
    all
}

#[track_caller]
pub(crate) fn assert_free_of(secret: &str, places: &[(&str, &str)]) {
    for (place, text) in places {
        assert!(!text.is_empty(), "{place} is empty");
        for (_, telling) in encodings(secret) {
            assert!(!text.contains(&telling), "{place} holds {telling}");
        }
    }
}

#[tokio::test]
async fn the_canary_is_not_in_the_link_the_audit_log_or_the_trace_log() {
    let mut rig = Rig::new().await;
    rig.site.set_env("RUST_LOG", "trace");
    rig.connection(
        "query",
        "kind = \"api_key\"\n[secrets]\napi_key = \"vault:kv/api#token\"\n[query]\nkey = \"{{api_key}}\"",
    );
    rig.connection(
        "basic",
        "kind = \"basic_auth\"\n[values]\nusername = \"svc\"\n[secrets]\npassword = \"vault:kv/api#token\"",
    );

    let echoes: Vec<_> = encodings(SECRET).into_iter().map(|(text, _)| text).collect();
    let (count, body) = (echoes.len() as u64, echoes.join(" "));
    let replies = [
        ("/plain", Reply::new(500, &[], &body)),
        ("/bytewise", Reply::chunked(body.as_bytes(), 1)),
        ("/gzip", Reply::new(200, &[("Content-Encoding", "gzip")], gzip(body.as_bytes()))),
        ("/header", Reply::new(200, &[("Link", &body), ("Set-Cookie", &body)], "")),
    ];
    let hostile = [
        (
            "/name",
            Reply::new(
                200,
                &[(&hex::encode(SECRET), "1"), (&format!("x-ratelimit-{}", hex::encode(SECRET)), "1")],
                "",
            ),
        ),
        ("/redirect", Reply::new(302, &[("Location", &body)], &body)),
        ("/coding", Reply::new(200, &[("Content-Encoding", &body)], &body)),
        ("/status", Reply::raw(format!("HTTP/1.1 200 {body}\r\nContent-Length: 0\r\n\r\n"))),
        ("/garbage", Reply::raw(format!("{body}\r\n\r\n"))),
        ("/reset", Reply::hang_up()),
    ];
    for (path, reply) in replies.iter().chain(&hostile).cloned() {
        rig.origin.on(path, move |_| reply.clone());
    }
    rig.origin.on("/encoded", |seen| Reply::ok(BASE64_STANDARD.encode(&seen.head)));

    let (agent, mut link) = rig.start().await;
    for connection in ["api", "query", "basic"] {
        for (path, _) in &replies {
            assert_eq!(
                link.call(get(path).on(connection)).await.header["redactions"],
                count,
                "{connection} {path}"
            );
        }
        for path in ["/echo", "/encoded"] {
            assert_eq!(
                link.call(get(path).on(connection)).await.header["redactions"],
                1,
                "{connection} {path}"
            );
        }
        for (path, _) in &hostile {
            link.call(get(path).on(connection)).await;
        }
    }

    let (log, audit, wire) = (agent.log(), rig.site.audit_text(), String::from_utf8_lossy(&link.received));
    assert_contains(&log, "DEBUG");
    for secret in [SECRET, "link-token-value", "vault-token-value"] {
        assert_free_of(secret, &[("the link", &wire), ("the audit record", &audit), ("the log", &log)]);
    }
}

#[tokio::test]
async fn a_short_password_is_redacted_and_counted_in_each_form() {
    let rig = Rig::new().await;
    rig.site.write("secrets/password", r#"p+ss/w"rd"#);
    rig.connection(
        "api",
        "kind = \"basic_auth\"\n[values]\nusername = \"svc\"\n[secrets]\npassword = \"file:password\"",
    );
    let echo = |seen: &ReceivedRequest| {
        format!(r#"svc p+ss/w"rd p%2Bss%2Fw%22rd p+ss/w\"rd {}"#, seen.headers("authorization")[0])
    };
    rig.origin.on("/", move |seen| Reply::chunked(echo(seen).as_bytes(), 3));
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/")).await;
    assert_eq!(result.text(), "svc [REDACTED] [REDACTED] [REDACTED] Basic [REDACTED]");
    assert_eq!(result.header["redactions"], 4);
}
