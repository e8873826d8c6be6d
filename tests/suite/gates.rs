//! Tests what each gate refuses, and that a refused job reaches nothing beyond that gate.
//!
//! Pins LEGATE-SEC-002, LEGATE-SEC-003, LEGATE-SEC-004, LEGATE-SEC-005, LEGATE-SEC-008 and LEGATE-SEC-010.

use legate_tests::*;
use serde_json::json;

/// Starts an agent and asserts that it refuses each job. No job may reach the target or the store, and no
/// error may reveal their addresses to the platform.
async fn assert_refused(rig: &Rig, cases: impl IntoIterator<Item = (Job, &str)>) {
    let (_agent, mut link) = rig.start().await;
    for (job, expected) in cases {
        let result = link.call(job.clone()).await;
        assert_eq!(result.outcome(), format!("{expected} no"), "{}", job.header);
        assert!(!result.header["error"].to_string().contains(['/', '1']), "{result:?}");
        let code = serde_json::from_value(result.header["error"]["code"].clone()).unwrap();
        let fixed = legate_protocol::Failure::new(code, legate_protocol::Sent::No);
        assert_eq!(result.header["error"]["message"], fixed.message());
        assert_eq!(rig.site.audit_of(job.id())[0]["outcome"], expected.split('/').next().unwrap());
    }
    rig.assert_untouched();
}

#[tokio::test]
async fn gate_1_refuses_misshapen_requests() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let origin = rig.origin.address;
    let mut cases = vec![
        (get("/a").method("TRACE"), "invalid_request/method"),
        (get("/a").method("get"), "invalid_request/method"),
        (post("/a", "body").method("GET"), "invalid_request/body"),
        (get(&format!("https://user@{origin}/a")), "invalid_request/userinfo"),
        (get("/a#b"), "invalid_request/fragment"),
        (get("/a?_method=DELETE"), "invalid_request/method_override"),
        (get(&format!("//{origin}/a")), "invalid_request/url"),
        (get("/a\r\nHost: b"), "invalid_request/url"),
        (get("/a").headers(&[("accept", "a\r\nHost: b")]), "invalid_request/header"),
        (get("/a").headers(&[("a b", "c")]), "invalid_request/header"),
        (get("/a").with("consumer", "a\nb"), "invalid_request/consumer"),
        (get("/a").without("connection"), "invalid_request/connection"),
    ];
    let dot_segments = ["/a/../b", "/a/%2e%2E/b", "/a/..;x/b", "/a%2F..%2Fb", "/a%5C..%5Cb", "/a\\b", "/./a"];
    cases.extend(dot_segments.map(|path| (get(path), "invalid_request/path")));
    assert_refused(&rig, cases).await;
}

#[tokio::test]
async fn gate_2_needs_exactly_one_approved_connection() {
    let rig = Rig::new().await;
    rig.bearer("twin", "vault:kv/api#token");
    rig.connection("old", "kind = \"none\"\nexpires = 2020-01-01");
    rig.connection("gone", "kind = \"none\"\nrevoked_at = 2020-01-01T00:00:00Z");
    rig.site.write(
        "connections/two.toml",
        "kind = \"none\"\norigins = [\"https://127.0.0.2\", \"https://127.0.0.3\"]",
    );
    let cases = [
        (get("/a").on("absent"), "not_approved/unknown"),
        (get("/a").on("../agent"), "not_approved/unknown"),
        (get("/a").on("old"), "not_approved/expired"),
        (get("/a").on("gone"), "not_approved/revoked"),
        (get("https://127.0.0.4/a").without("connection"), "not_approved/unknown"),
        (get(&format!("{}/a", rig.origin.url())).without("connection"), "ambiguous_connection/connection"),
        (get("/a").on("two"), "ambiguous_connection/origin"),
    ];
    assert_refused(&rig, cases).await;
}

#[tokio::test]
async fn gate_2_finds_the_one_serving_connection_by_its_origin() {
    let rig = Rig::new().await;
    rig.connection("old", "kind = \"none\"\nexpires = 2020-01-01");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get(&rig.origin.url()).without("connection")).await.outcome(), "200");
    assert_eq!(rig.origin.last().headers("authorization"), [format!("Bearer {SECRET}")]);
}

#[tokio::test]
async fn gate_3_binds_a_connection_to_its_consumers() {
    let rig = Rig::new().await;
    rig.api("consumers = [\"billing\"]", "");
    assert_refused(
        &rig,
        [
            (get("/a"), "not_approved/consumer"),
            (get("/a").with("consumer", "Billing"), "not_approved/consumer"),
        ],
    )
    .await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a").with("consumer", "billing")).await.outcome(), "200");
}

#[tokio::test]
async fn gate_4_holds_a_job_to_its_connection() {
    let rig = Rig::new().await;
    let elsewhere = Origin::start(Some(rig.pki.for_loopback().server())).await;
    let standing = "[[standing]]\nmethods = [\"POST\", \"DELETE\"]\npaths = [\"/**\"]";
    rig.api("methods = [\"GET\", \"POST\"]\npaths = [\"/api/*\"]\nquery_keys = [\"page\"]", standing);
    let cases = [
        (get(&format!("{}/api/a", elsewhere.url())), "outside_connection/origin"),
        (get(&format!("http://{}/api/a", rig.origin.address)), "outside_connection/origin"),
        (get("/api/a").method("DELETE"), "outside_connection/method"),
        (get("/admin"), "outside_connection/path"),
        (get("/api/a/b"), "outside_connection/path"),
        (get("/api/a?page=1&sudo=1"), "outside_connection/query"),
        (get("/api/a?page=1;sudo=1"), "outside_connection/query"),
        (get("/api/a").with("device", "pdu"), "outside_connection/device"),
        (post("/api/a", vec![0; (256 << 10) + 1]), "size_exceeded/request"),
    ];
    assert_refused(&rig, cases).await;
    assert_eq!(elsewhere.sockets(), 0);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/api/a?page=2", vec![7; 256 << 10])).await.outcome(), "200");
    assert_eq!(rig.origin.last().body, vec![7; 256 << 10]);
}

#[tokio::test]
async fn gate_4_caps_a_connections_calls() {
    let rig = Rig::new().await;
    rig.api("limit = \"2/1h\"", "");
    let (_agent, mut link) = rig.start().await;
    assert_eq!([link.call(get("/")).await.outcome(), link.call(get("/")).await.outcome()], ["200", "200"]);
    let third = link.call(get("/")).await;
    assert_eq!(third.outcome(), "busy/limit no");
    assert!((3_000_000..=3_600_000).contains(&third.header["error"]["retry_after_ms"].as_u64().unwrap()));
    assert_eq!((rig.origin.requests().len(), rig.store.count("/v1/kv/")), (2, 2));
}

#[tokio::test]
async fn gate_5_refuses_what_the_allowlist_does_not_admit() {
    let rig = Rig::new().await;
    let (address, port) = (rig.origin.address, rig.origin.address.port());
    let origins = format!("[\"https://{address}\", \"http://{address}\", \"https://localhost:{port}\"]");
    rig.site.replace("connections/api.toml", &format!("[\"{}\"]", rig.origin.url()), &origins);
    let rules = format!(
        r#"allow = [
            {{ name = "api", networks = ["127.0.0.1"], ports = [{port}], methods = ["GET"], paths = ["/api/**"] }},
            {{ name = "public-only", hosts = ["localhost"], ports = [{port}] }},
            {{ name = "everything-else", networks = ["0.0.0.0/0", "::/0"], ports = [{port}] }},
        ]
        deny = [{{ name = "keys", networks = ["127.0.0.0/8"], paths = ["/api/keys/**"] }}]"#
    );
    rig.site.write("allowlist.toml", rules);
    let urls = [
        format!("https://{address}/other"),
        format!("http://{address}/api/a"),
        format!("https://localhost:{port}/other"),
        format!("https://localhost:{port}/api/keys/1"),
        format!("https://{address}/api//KEYS;x/1"),
        format!("https://0x7f.1:{port}/api/%6beys"),
    ];
    let head = get(&format!("https://{address}/api/a")).method("HEAD");
    assert_refused(&rig, urls.iter().map(|url| get(url)).chain([head]).map(|job| (job, "network_blocked")))
        .await;
    assert_eq!(rig.site.audit().iter().filter(|line| line["rule"] == "keys").count(), 3);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get(&format!("https://localhost:{port}/api/a"))).await.outcome(), "200");
    assert_eq!(rig.origin.last().headers("host"), [format!("localhost:{port}")]);
}

#[tokio::test]
async fn gate_6_refuses_writes_that_have_no_approval() {
    let rig = Rig::new().await;
    let tables = r#"
        [[classify]]
        methods = ["GET"]
        paths = ["/reboot"]
        class = "write_reversible"
        [[classify]]
        methods = ["POST"]
        paths = ["/query", "/notes/purge"]
        class = "read"
        [[classify]]
        paths = ["/notes/purge"]
        class = "write_irreversible"
        [[standing]]
        methods = ["POST"]
        paths = ["/notes/**"]"#;
    rig.api("", tables);
    let cases = [
        (post("/other", ""), "confirm_denied/unapproved"),
        (post("/notes/1", "").method("DELETE"), "confirm_denied/unapproved"),
        (post("/NOTES/1", ""), "confirm_denied/unapproved"),
        (post("/Query", ""), "confirm_denied/unapproved"),
        (get("/reboot"), "confirm_denied/unapproved"),
        (get("/Re%62oot/"), "confirm_denied/unapproved"),
        (get("/reboot").method("HEAD"), "confirm_denied/unapproved"),
        (post("/notes/purge", ""), "confirm_denied/irreversible"),
        (post("/notes//PURGE;x", ""), "confirm_denied/irreversible"),
    ];
    assert_refused(&rig, cases).await;

    let (_agent, mut link) = rig.start().await;
    let (read, write) = (link.call(post("/query", "q")).await, link.call(post("/notes/1", "n")).await);
    assert_eq!((read.outcome(), &read.header["kept"]), ("200".into(), &json!(null)));
    assert_eq!((write.outcome(), &write.header["kept"]), ("200".into(), &json!(true)));
}

#[tokio::test]
async fn gate_6_holds_concurrent_writes_to_the_standing_limit() {
    let rig = Rig::new().await;
    rig.api("", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/notes\"]\nlimit = \"3/1h\"\n[[standing]]\nmethods = \"POST\"\npaths = \"/**\"");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..10).map(|_| post("/notes", "n")))).await;
    let mut outcomes: Vec<_> = link.next_records(10).await.iter().map(ReceivedRecord::outcome).collect();
    outcomes.sort();
    assert_eq!(outcomes, [vec!["200"; 3], vec!["confirm_denied/limit no"; 7]].concat());
    for respelt in ["/%6eotes", "/Notes", "/notes/", "/notes%3Fx", "/notes%20"] {
        assert_eq!(link.call(post(respelt, "n")).await.outcome(), "confirm_denied/limit no", "{respelt}");
    }
    assert_eq!(rig.origin.requests().len(), 3);
}

#[tokio::test]
async fn gate_7_forwards_only_listed_headers_and_nothing_that_it_injects() {
    let rig = Rig::new().await;
    rig.api(
        "request_headers = [\"X-Trace\", \"X-Org\", \"X_Org\"]",
        "[headers]\nX-Org = \"7\"\n[query]\napp_id = \"ours\"",
    );
    let (_agent, mut link) = rig.start().await;
    let headers = [
        ("Accept", "text/csv"),
        ("X-Trace", "t"),
        ("Authorization", "Bearer theirs"),
        ("Cookie", "a=b"),
        ("Host", "evil.test"),
        ("X-Org", "8"),
        ("X_Org", "8"),
        ("X-HTTP-Method-Override", "DELETE"),
        ("Range", "bytes=0-3"),
        ("Transfer-Encoding", "chunked"),
    ];
    let result = link
        .call(get("/a?q=1&app_id=x&APP%5Fid=y&app.id[]=z&[app_id]=z&app_id%00=z&r=2").headers(&headers))
        .await;

    let mut sent: Vec<_> = rig.origin.last().head.trim_end().lines().map(str::to_owned).collect();
    assert_eq!(sent.remove(0), "GET /a?q=1&r=2&app_id=ours HTTP/1.1");
    sent.sort();
    let (authorization, host) =
        (format!("Authorization: Bearer {SECRET}"), format!("Host: {}", rig.origin.address));
    let agent = concat!("User-Agent: legate/", env!("CARGO_PKG_VERSION"));
    assert_eq!(
        sent,
        [
            "Accept-Encoding: identity",
            "Accept: text/csv",
            &authorization,
            &host,
            agent,
            "X-Org: 7",
            "X-Trace: t"
        ]
    );
    let dropped = [
        "authorization",
        "cookie",
        "host",
        "range",
        "transfer-encoding",
        "x-http-method-override",
        "x-org",
        "x_org",
    ];
    assert_eq!(result.header["dropped_headers"], json!(dropped));
    assert_eq!(
        link.call(get(&format!("/a?{}", "x&".repeat(1000)))).await.outcome(),
        "outside_connection/query no"
    );
}

#[tokio::test]
async fn gate_8_sends_nothing_without_a_usable_secret() {
    let rig = Rig::new().await;
    let (agent, mut link) = rig.start().await;
    for (reply, expected) in [
        (Reply::new(404, &[], "{\"errors\":[]}"), "secret_unavailable/not_found no"),
        (Reply::new(403, &[], "{\"errors\":[\"store text\"]}"), "secret_unavailable/denied no"),
        (Reply::ok("store text"), "secret_unavailable/invalid no"),
        (Rig::vault_reply(""), "secret_unavailable/invalid no"),
        (Rig::vault_reply("store text\r\nHost: evil.test"), "auth_failed/invalid no"),
    ] {
        rig.store.on("/v1/kv/data/api", move |_| reply.clone());
        assert_eq!(link.call(get("/a")).await.outcome(), expected);
    }
    assert_eq!(rig.origin.sockets(), 0);
    assert!(
        !agent.log().contains("store text")
            && !String::from_utf8_lossy(&link.received).contains("store text")
    );
}

#[tokio::test]
async fn gate_9_follows_no_redirect() {
    let rig = Rig::new().await;
    let elsewhere = Origin::start(Some(rig.pki.for_loopback().server())).await;
    let location = elsewhere.url();
    rig.origin.on("/3", move |seen| {
        Reply::new(seen.target()[1..].parse().unwrap(), &[("Location", &location)], "")
    });
    let (_agent, mut link) = rig.start().await;
    for status in [300, 301, 302, 303, 307, 308] {
        assert_eq!(link.call(get(&format!("/{status}"))).await.outcome(), "redirect_blocked yes");
    }
    assert_eq!(link.call(get("/304")).await.outcome(), "304");
    assert_eq!(elsewhere.sockets(), 0);
}

#[tokio::test]
async fn gate_9_sends_nothing_to_a_peer_that_is_not_trusted() {
    let rig = Rig::new().await;
    let stranger = Origin::start(Some(Pki::new("Stranger CA").for_loopback().server())).await;
    let misnamed = Origin::start(Some(rig.pki.issue(&["other.test"]).server())).await;
    let origins = format!("{}\", \"{}", stranger.url(), misnamed.url());
    rig.site.replace("connections/api.toml", &rig.origin.url(), &origins);
    let (agent, mut link) = rig.start().await;
    for origin in [&stranger, &misnamed] {
        assert_eq!(link.call(get(&origin.url())).await.outcome(), "tls_failed no");
        assert_eq!((origin.sockets(), origin.requests().len()), (1, 0));
    }
    assert_contains(&agent.log(), "CN=Stranger CA");
}

#[tokio::test]
async fn gate_9_sends_nothing_under_a_connection_that_expired_while_the_job_waited() {
    let rig = Rig::new().await;
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET).held());
    let expires = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    rig.api(&format!("expires = \"{expires}\""), "");
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/a")]).await;
    until("the connection to expire", async || (jiff::Timestamp::now() > expires).then_some(())).await;
    rig.store.release();
    assert_eq!(link.next().await.outcome(), "not_approved/expired no");
    assert!(rig.origin.requests().is_empty());
}

#[tokio::test]
async fn gate_10_reads_within_the_limit() {
    let rig = Rig::new().await;
    rig.connection("big", "kind = \"none\"\nmax_response_bytes = \"8MiB\"");
    let length = |seen: &ReceivedRequest| seen.target().split('?').nth(1).unwrap().parse().unwrap();
    rig.origin.on("/sized", move |seen| Reply::ok(vec![b'-'; length(seen)]));
    rig.origin.on("/chunked", move |seen| Reply::chunked(&vec![b'-'; length(seen)], 50_000));
    let (_agent, mut link) = rig.start().await;
    for (connection, limit) in [("api", 1 << 20), ("big", 8 << 20)] {
        for path in ["/sized", "/chunked"] {
            assert_eq!(link.call(get(&format!("{path}?{limit}")).on(connection)).await.body.len(), limit);
            let over = link.call(get(&format!("{path}?{}", limit + 1)).on(connection)).await;
            assert_eq!((over.outcome().as_str(), over.body.len()), ("size_exceeded/response yes", 0));
        }
    }
}

#[tokio::test]
async fn gate_10_keeps_only_listed_headers() {
    let rig = Rig::new().await;
    rig.api("response_headers = [\"X-Request-Id\"]", "");
    let headers = [
        ("ETag", "1"),
        ("Set-Cookie", "s=1"),
        ("Server", "x"),
        ("X-RateLimit-Remaining", "9"),
        ("X-Request-Id", "r"),
    ];
    rig.origin.on("/a", move |_| Reply::new(201, &headers, "made"));
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/a")).await;
    let kept = json!([
        ["etag", "1"],
        ["x-ratelimit-remaining", "9"],
        ["x-request-id", "r"],
        ["content-length", "4"]
    ]);
    assert_eq!(result.header["http"], json!({ "status": 201, "headers": kept }));
    assert_eq!(result.header["dropped_headers"], json!(["server", "set-cookie"]));
}

#[tokio::test]
async fn gate_4_refuses_a_name_before_it_is_looked_up() {
    let rig = Rig::new().await;
    let job = get(&format!("https://localhost:{}/a", rig.origin.address.port()));
    assert_refused(&rig, [(job.clone(), "outside_connection/origin")]).await;
    assert!(rig.site.audit_of(job.id())[0]["address"].is_null());
}
