//! Tests HTTP behaviour that real targets show, such as compression and closed sockets.

use std::io::Write;

use legate_tests::*;

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn calls_share_a_socket() {
    let rig = Rig::new().await;
    rig.origin.on("/chunked", |_| Reply::chunked(b"in pieces", 2));
    rig.origin.on("/head", |_| Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 5000000\r\n\r\n"));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.text(), "ok");
    assert_eq!(link.call(get("/chunked")).await.text(), "in pieces");
    assert_eq!(link.call(get("/head").method("HEAD")).await.http_header("content-length"), Some("5000000"));
    assert_eq!(link.call(get("/a")).await.text(), "ok");
    assert_eq!(rig.origin.sockets(), 1);
}

#[tokio::test]
async fn a_gzip_echo_is_decoded_redacted_and_its_length_corrected() {
    let rig = Rig::new().await;
    rig.origin.on("/gzip", |_| {
        Reply::new(200, &[("Content-Encoding", "gzip")], gzip(format!("<{SECRET}>").as_bytes()))
    });
    rig.origin.on("/bomb", |_| Reply::new(200, &[("Content-Encoding", "gzip")], gzip(&vec![0; 20 << 20])));
    rig.origin.on("/brotli", |_| Reply::new(200, &[("Content-Encoding", "br")], "opaque"));
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/gzip")).await;
    assert_eq!((result.text().as_str(), result.http_header("content-length")), ("<[REDACTED]>", Some("12")));
    assert_eq!(
        (result.http_header("content-encoding"), result.header["redactions"].as_u64()),
        (None, Some(1))
    );
    assert_eq!(link.call(get("/bomb")).await.outcome(), "size_exceeded/response yes");
    assert_eq!(link.call(get("/brotli")).await.outcome(), "fetch_failed/encoding yes");
}

#[tokio::test]
async fn when_a_pooled_socket_closes_under_a_request_only_a_get_is_tried_again_and_only_once() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.origin.on("/first", |seen| if seen.socket == 1 { Reply::hang_up() } else { Reply::ok("second try") });
    rig.origin.on("/always", |_| Reply::hang_up());
    let arrivals = |method, path| {
        rig.origin.requests().iter().filter(|seen| (seen.method(), seen.target()) == (method, path)).count()
    };
    let (_agent, mut link) = rig.start().await;

    link.call(get("/warm")).await;
    assert_eq!(link.call(get("/first")).await.text(), "second try");
    assert_eq!(link.call(post("/always", "x")).await.outcome(), "fetch_failed/closed maybe");
    link.call(get("/warm")).await;
    assert_eq!(link.call(get("/always")).await.outcome(), "fetch_failed/closed maybe");
    assert_eq!(
        [arrivals("GET", "/first"), arrivals("POST", "/always"), arrivals("GET", "/always")],
        [2, 1, 2]
    );
}

#[tokio::test]
async fn a_socket_that_closed_while_idle_costs_a_write_nothing() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.origin.on("/last", |_| Reply::ok("bye").then_close());
    let (_agent, mut link) = rig.start().await;
    link.call(get("/last")).await;
    rig.origin.wait_for_closed_sockets(1).await;
    assert_eq!(link.call(post("/a", "")).await.outcome(), "200");
    assert_eq!(rig.origin.last().headers("content-length"), ["0"]);
}

#[tokio::test]
async fn the_path_that_was_checked_is_the_path_that_is_sent() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/projects/*\"]", "");
    let (_agent, mut link) = rig.start().await;
    for (asked, sent) in [
        ("/projects/group%2Frepo", "/projects/group%2Frepo"),
        ("/projects/a b?q=é&r=%zz", "/projects/a%20b?q=%C3%A9&r=%zz"),
    ] {
        assert_eq!(link.call(get(asked)).await.outcome(), "200");
        assert_eq!(rig.origin.last().target(), sent);
    }
}

#[tokio::test]
async fn an_abrupt_close_is_harmless_after_a_whole_response_and_an_error_before() {
    let rig = Rig::new().await;
    rig.origin.on("/unsized", |_| Reply::raw("HTTP/1.0 200 OK\r\n\r\nto the end").then_close());
    rig.origin.on("/cut", |_| Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort").then_close());
    rig.origin.on("/garbage", |_| Reply::raw("SSH-2.0\r\n\r\n"));
    rig.origin.on("/upgrade", |_| Reply::raw("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n"));
    rig.origin.on("/headers", |_| Reply::new(200, &[("X-Padding", &"x".repeat(200_000))], ""));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/unsized")).await.text(), "to the end");
    assert_eq!(link.call(get("/cut")).await.outcome(), "fetch_failed/closed yes");
    assert_eq!(link.call(get("/garbage")).await.outcome(), "fetch_failed/protocol maybe");
    assert_eq!(link.call(get("/upgrade")).await.outcome(), "fetch_failed/protocol yes");
    assert_eq!(link.call(get("/headers")).await.outcome(), "size_exceeded/headers maybe");
}

#[tokio::test]
async fn plain_http_works_where_a_rule_says_so_and_a_closed_port_sends_nothing() {
    let rig = Rig::new().await;
    let plain = Origin::start(None).await;
    let closed = format!("http://127.0.0.9:{}", plain.address.port());
    rig.site.append("allowlist.toml", "plain_http = true");
    rig.site.replace("connections/api.toml", &rig.origin.url(), &format!("{}\", \"{closed}", plain.url()));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get(&plain.url())).await.outcome(), "200");
    assert_eq!(link.call(get(&closed)).await.outcome(), "fetch_failed/connect no");
}

#[tokio::test]
async fn a_model_is_not_shown_private_addresses() {
    let rig = Rig::new().await;
    rig.origin
        .on("/hosts", |_| Reply::new(200, &[("Link", "<https://10.1.2.3/next>")], "10.1.2.3 and 1.1.1.1"));
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/hosts").with("audience", "model")).await;
    let label = result.text().strip_suffix(" and 1.1.1.1").unwrap().to_owned();
    assert!(label.starts_with("[IP:") && label.len() == "[IP:01234567]".len(), "{label}");
    assert_eq!(result.http_header("link"), Some(format!("<https://{label}/next>").as_str()));
    assert_eq!(link.call(get("/hosts")).await.text(), "10.1.2.3 and 1.1.1.1");
}
