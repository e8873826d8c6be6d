//! The content of a request cannot turn it into a different request (LEGATE-SEC-004), or hide a write
//! (LEGATE-SEC-005). This file holds the connection and the request builders that the tests share.

mod graphql;
mod graphql_table;
mod multipart;
mod overrides;
mod unusual_bodies;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use legate_tests::*;
use serde_json::json;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";
const MULTIPART: &str = "multipart/form-data; boundary=b";
const OVERRIDE: &str = "invalid_request/method_override no";
const UNREADABLE: &str = "invalid_request/body no";
const UNAPPROVED: &str = "confirm_denied/unapproved no";

const KEYS: &str = r#"raw_http = true
request_headers = ["content-encoding"]
max_request_bytes = "8MiB""#;
const TABLES: &str = r#"
[[classify]]
methods = ["POST"]
paths = ["/search", "/graphql"]
class = "read"

[[standing]]
methods = ["POST"]
paths = ["/notes"]

[actions.search]
description = "Search."
method = "POST"
path = "/search"
class = "read"
input.additionalProperties = true

[actions.look_up]
description = "Look up."
method = "GET"
path = "/search"
class = "read"
query = ["query"]
input.properties.query = { type = "string" }
"#;

async fn rig() -> Rig {
    let rig = Rig::new().await;
    rig.api(KEYS, TABLES);
    rig
}

/// Builds a POST with this `Content-Type`. An empty `media_type` sends no header.
fn post_as(path: &str, media_type: &str, body: impl Into<Vec<u8>>) -> Job {
    let headers = [("Content-Type", media_type)];
    post(path, body).headers(if media_type.is_empty() { &[] } else { &headers })
}

fn part(headers: &str, value: &str) -> String {
    format!("--b\r\n{headers}\r\n\r\n{value}\r\n--b--\r\n")
}

fn field(name: &str, value: &str) -> String {
    part(&format!("Content-Disposition: form-data; {name}"), value)
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn gzipped(path: &str, media_type: &str, body: &[u8]) -> Job {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    post(path, encoder.finish().unwrap())
        .headers(&[("Content-Type", media_type), ("Content-Encoding", "gzip")])
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

async fn assert_outcomes(jobs: Vec<Job>, expected: &str) {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    for job in jobs {
        let shown = format!("{} {:?}", job.header, String::from_utf8_lossy(&job.body));
        assert_eq!(link.call(job).await.outcome(), expected, "{shown}");
    }
}

/// Returns one job for each way to send the GraphQL `document` to `path`.
fn jobs_carrying(path: &str, document: &str) -> Vec<Job> {
    let request = json!({ "query": document }).to_string();
    let batch = json!([{ "query": "{ a }" }, { "query": document }]).to_string();
    vec![
        post_as(path, JSON, request.as_str()),
        post_as(path, JSON, request.replace("query", "\\u0051uery").replace("mutation", "\\u006dutation")),
        post_as(path, JSON, request.replacen('{', r#"{"query": "{ a }", "#, 1)),
        post_as(path, JSON, batch.as_str()),
        post_as(path, "application/x-ndjson", format!("{{\"query\": \"{{ a }}\"}}\n{request}\n")),
        post_as(path, "text/plain", request.as_str()),
        post_as(path, "application/graphql", document),
        post_as(path, FORM, format!("a=1&query={}", encoded(document))),
        post_as(path, MULTIPART, field("name=\"query\"", document)),
        post_as(path, MULTIPART, field("name=\"operations\"", &batch)),
        gzipped(path, JSON, request.as_bytes()),
        get(&format!("{path}?query={}", encoded(document))),
        action("search", json!({ "query": document })),
        action("look_up", json!({ "query": document })),
    ]
}
