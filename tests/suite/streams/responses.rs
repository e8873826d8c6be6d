//! Streamed responses (LEGATE-SEC-007, LEGATE-SEC-011).

use std::io::Write;

use legate_tests::*;
use serde_json::json;

use super::{BINARY, EVENTS, LARGE, noise, open, read_bytes, read_to_result};

#[tokio::test]
async fn a_large_body_arrives_whole_and_never_ahead_of_its_credit() {
    let (rig, body) = (Rig::new().await, noise(12 << 20));
    rig.api(LARGE, "");
    let reply = Reply::new(200, BINARY, &body);
    rig.origin.on("/file", move |_| reply.clone());
    let (_agent, mut link) = rig.start().await;
    assert!(link.hello["features"].as_array().unwrap().contains(&json!("stream")));
    assert_eq!(link.call(get("/file")).await.outcome(), "size_exceeded/response yes");

    let job = get("/file").streamed(100_000);
    link.send(std::slice::from_ref(&job)).await;
    assert_eq!(link.expect("head").await.http_header("content-length"), Some("12582912"));
    let start = read_bytes(&mut link, 100_000).await;
    assert_eq!(start.len(), 100_000);
    // The stream has no credit left, so the next record belongs to another job.
    assert_eq!(link.call(get("/")).await.outcome(), "200");
    assert_eq!(rig.site.audit_of(job.id())[0]["event"], "stream");

    link.credit(&job, u32::MAX).await;
    let (rest, result) = read_to_result(&mut link).await;
    assert!([start, rest].concat() == body);
    assert_eq!((result.outcome(), &result.header["streamed_bytes"]), ("200".into(), &json!(body.len())));
    assert_eq!(rig.site.audit_of(job.id())[1]["response_bytes"], body.len());
    rig.site.legate(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_small_response_is_an_ordinary_result() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    for _ in 0..2 {
        let result = link.call(get("/echo").streamed(65_536)).await;
        assert_eq!((&result.header["type"], result.header.get("streamed_bytes")), (&json!("result"), None));
        assert_contains(&result.text(), "Bearer [REDACTED]");
        assert_eq!(result.http_header("content-length").unwrap(), result.body.len().to_string());
    }
    assert_eq!(rig.origin.sockets(), 1);
    let head = link.call(get("/").method("HEAD").streamed(65_536)).await;
    assert_eq!((head.http_header("content-length"), head.body.len()), (Some("2"), 0));
}

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent_and_a_split_secret_is_redacted() {
    let rig = Rig::new().await;
    let events = rig.origin.live("/events", EVENTS);
    let (_agent, mut link) = rig.start().await;
    let job = open(&mut link, "/events", 65_536).await;
    let (first, second) = SECRET.split_at(15);
    events.send(format!("data: one\n\ndata: {first}"));
    assert_eq!(link.expect("data").await.text(), "data: one\n\n");
    events.send(format!("{second}\n\n"));
    assert_eq!(link.expect("data").await.text(), "data: [REDACTED]\n\n");
    events.send("no line end");
    events.end();
    let (rest, result) = read_to_result(&mut link).await;
    assert_eq!((&rest[..], &result.header["redactions"]), (&b"no line end"[..], &json!(1)));
    assert_eq!(rig.site.audit_of(job.id())[1]["redactions"], 1);
}

#[tokio::test]
async fn compressed_events_arrive_one_by_one() {
    let rig = Rig::new().await;
    let events = rig.origin.live("/events", &[EVENTS[0], ("Content-Encoding", "gzip")]);
    let (_agent, mut link) = rig.start().await;
    open(&mut link, "/events", 65_536).await;
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    for (sent, received) in [("one", "one\n"), (SECRET, "[REDACTED]\n")] {
        writeln!(encoder, "{sent}").and_then(|()| encoder.flush()).unwrap();
        events.send(std::mem::take(encoder.get_mut()));
        assert_eq!(link.expect("data").await.text(), received);
    }
    // The HTTP body ends properly, but the compressed data does not.
    events.end();
    assert_eq!(link.next().await.outcome(), "fetch_failed/encoding yes");
}

#[tokio::test]
async fn a_secret_in_an_archive_ends_the_stream_instead_of_altering_it() {
    let rig = Rig::new().await;
    rig.api(LARGE, "");
    let (agent, mut link) = rig.start().await;
    for before in [10, 1 << 20] {
        let body = [&noise(before), SECRET.as_bytes(), &noise(100)].concat();
        let reply = Reply::new(200, BINARY, &body);
        rig.origin.on("/backup", move |_| reply.clone());
        let job = get("/backup").streamed(65_536);
        link.send(std::slice::from_ref(&job)).await;
        link.credit(&job, u32::MAX).await;
        let (received, result) = read_to_result(&mut link).await;
        assert_eq!(result.outcome(), "fetch_failed/redaction yes");
        assert!(body[..before].starts_with(&received));
    }
    agent.wait_for_log("redacting it would corrupt it").await;
}

#[tokio::test]
async fn a_file_without_new_keys_keeps_its_size_limit() {
    let rig = Rig::new().await;
    rig.origin.on("/declared", |_| Reply::ok(vec![b'a'; (1 << 20) + 1]));
    rig.origin.on("/endless", |_| Reply::endless(EVENTS, "data: more\n\n".repeat(1000)));
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/declared").streamed(u32::MAX)).await.outcome(), "size_exceeded/response yes");
    let job = open(&mut link, "/endless", u32::MAX).await;
    let (body, result) = read_to_result(&mut link).await;
    assert!(result.outcome() == "size_exceeded/response yes" && body.len() <= 1 << 20);
    assert_eq!(rig.site.audit_of(job.id())[1]["response_bytes"], body.len());
    agent.wait_for_log("raise the connection's `max_response_bytes`").await;
}

#[tokio::test]
async fn links_are_reduced_to_paths_only_if_the_job_asks() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/api/**\"]\ndeny_paths = [\"/api/secrets/**\"]", "");
    rig.origin.on("/api/go?", |seen| {
        let to = percent_encoding::percent_decode_str(&seen.target()["/api/go?".len()..]).decode_utf8_lossy();
        Reply::new(302, &[("Location", &to)], format!("see {to}"))
    });
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/api/go?/api/x").streamed(1000)).await.outcome(), "redirect_blocked yes");

    let own = rig.origin.url();
    for (to, expected) in [
        (format!("{own}/api/x?page=2"), Some("/api/x?page=2")),
        ("next/../y".into(), Some("/api/y")),
        (format!("{own}/login"), None),
        ("/api/Secrets/a".into(), None),
        ("https://elsewhere.test/api/x?signature=1".into(), None),
        ("//elsewhere.test/api/x".into(), None),
    ] {
        let job =
            get(&format!("/api/go?{to}")).with("stream", json!({ "credit": 1000, "relative_links": true }));
        let result = link.call(job).await;
        assert_eq!((result.outcome().as_str(), result.http_header("location")), ("302", expected), "{to}");
        assert_eq!(result.body.is_empty(), expected.is_none(), "{to}");
    }
    assert_eq!(rig.origin.count("/"), rig.origin.count("/api/go?"));
}

#[tokio::test]
async fn an_action_cannot_ask_for_relative_links() {
    let rig = Rig::new().await;
    rig.api(
        "",
        "[actions.go]\ndescription = \"Follows a link.\"\nmethod = \"GET\"\npath = \"/go\"\nclass = \"read\"",
    );
    rig.origin.on("/go", |_| Reply::new(302, &[("Location", "/next")], ""));
    let (_agent, mut link) = rig.start().await;
    let job = action("go", json!({})).with("stream", json!({ "credit": 1000, "relative_links": true }));
    assert_eq!(link.call(job).await.outcome(), "redirect_blocked yes");
}

#[tokio::test]
async fn a_link_is_redacted_before_it_is_parsed() {
    let (rig, secret) = (Rig::new().await, r"corp\hunter2-hunter2");
    rig.site.write("secrets/login", secret);
    rig.connection(
        "login",
        "kind = \"api_key\"\n[secrets]\nkey = \"file:login\"\n[headers]\nX-Key = \"{{key}}\"",
    );
    rig.origin.on("/echo", move |_| Reply::new(302, &[("Location", &format!("/for/{secret}"))], ""));
    // The URL parser removes a tab, which would turn this guess into the secret.
    let guess = secret.replace('-', "\t-");
    rig.origin.on("/guess", move |_| Reply::new(302, &[("Location", &format!("/for?{guess}"))], ""));
    let (_agent, mut link) = rig.start().await;
    for (path, expected) in [("/echo", "/for/[REDACTED]".to_owned()), ("/guess", format!("/for?{secret}"))] {
        let job = get(path).on("login").with("stream", json!({ "credit": 1000, "relative_links": true }));
        assert_eq!(link.call(job).await.http_header("location"), Some(expected.as_str()));
    }
}

#[tokio::test]
async fn deny_paths_match_every_spelling() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/ns/*\"]\ndeny_paths = [\"/ns/*/secrets/**\", \"/ns/admin\"]", "");
    let (_agent, mut link) = rig.start().await;
    for path in ["/ns/a%2Fsecrets", "/ns/a%2fSecrets%2Fb", "/ns/admin", "/ns/%61dmin"] {
        assert_eq!(link.call(get(path)).await.outcome(), "outside_connection/deny_paths no", "{path}");
    }
    rig.assert_untouched();
    assert_eq!(link.call(get("/ns/a")).await.outcome(), "200");
}

#[tokio::test]
async fn a_long_secret_that_is_escaped_twice_is_redacted_across_pieces() {
    let (rig, secret) = (Rig::new().await, hex::encode(noise(2048)));
    rig.site.write("secrets/long", &secret);
    rig.bearer("long", "file:long");
    let escape = |text: &str| String::from_iter(text.bytes().map(|byte| format!("\\u{byte:04x}")));
    let body = format!("<{}>", escape(&escape(&secret)));
    rig.origin.on("/echo", move |_| Reply::chunked(body.as_bytes(), 1000));
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/echo").on("long").streamed(1 << 20)]).await;
    let (pieces, result) = read_to_result(&mut link).await;
    assert_eq!(result.outcome(), "200");
    assert!([&pieces[..], &result.body].concat() == b"<[REDACTED]>");
}
