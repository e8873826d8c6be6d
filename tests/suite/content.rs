//! What a request carries cannot make it another request (LEGATE-SEC-004), or hide a write (LEGATE-SEC-005).

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use legate_tests::*;
use serde_json::json;

use crate::mcp;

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

/// An empty `media_type` sends no header.
fn typed(path: &str, media_type: &str, body: impl Into<Vec<u8>>) -> Job {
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

/// `text` in UTF-16 and UTF-32, in each byte order, with and without a byte order mark.
fn wide_encodings(text: &str) -> Vec<Vec<u8>> {
    let encode = |text: String| {
        [
            utf16(&text),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
        ]
    };
    [text.to_owned(), format!("\u{feff}{text}")].into_iter().flat_map(encode).collect()
}

async fn assert_outcomes(jobs: Vec<Job>, expected: &str) {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    for job in jobs {
        let shown = format!("{} {:?}", job.header, String::from_utf8_lossy(&job.body));
        assert_eq!(link.call(job).await.outcome(), expected, "{shown}");
    }
}

#[tokio::test]
async fn a_method_override_is_refused_in_every_kind_of_body() {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    let mut bodies: Vec<(&str, String)> = [
        (FORM, "_method=DELETE"),
        (FORM, "a=b c&_METHOD=DELETE"),
        (FORM, "a=1; %5Fm%65thod=DELETE"),
        (FORM, "+.method=DELETE"),
        (FORM, "_method%00x=DELETE"),
        (FORM, "[_method]=DELETE"),
        (FORM, "_method[]=DELETE"),
        (FORM, "%u005Fmethod=DELETE"),
        (FORM, "X-HTTP-Method-Override=DELETE"),
        (FORM, r#"{"a": "&_method=DELETE&"}"#),
        ("", "a=b c&_method=DELETE"),
        ("text/plain", "_method=DELETE"),
        ("text/plain, Application/X-WWW-Form-Urlencoded", "a=b c&_method=DELETE"),
        ("multipart/form-data", "a=b c&_method=DELETE"),
        (JSON, "_method=DELETE"),
        (JSON, r#"{"a": [1, {}], "_method": "DELETE"}"#),
        (JSON, "\u{feff} {\"\\u005f\\u006dethod\": \"DELETE\"}"),
        (JSON, r#"{"a": 1e999, "b": "\ud800", "_method": "DELETE"}"#),
        (JSON, r#"/* lenient */ {"_\method": "DELETE",}"#),
        ("application/vnd.api+json", r#"{"_METHOD": "DELETE"} trailing"#),
        ("text/plain", r#"{"_method": "DELETE"}"#),
        ("application/xml", "<a><_METHOD>DELETE</_METHOD></a>"),
    ]
    .map(|(media_type, body)| (media_type, body.into()))
    .into();
    for name in ["name=\"_method\"", "NAME = '.method'", "name=\"_\\method\"", "name=\"_met\r\nhod\""] {
        bodies.push((MULTIPART, field(name, "DELETE")));
    }
    bodies.push((MULTIPART, field("name=_method", "DELETE").replace("\r\n", "\n")));
    bodies.push(("multipart/related; boundary=b", part("Content-ID: _method", "DELETE")));
    bodies.push((JSON, format!(r#"{{"a": {}{}, "_method": "PUT"}}"#, "[".repeat(200), "]".repeat(200))));
    bodies.push((FORM, "a=1&".repeat(100_000) + "_method=DELETE"));

    for path in ["/search", "/notes"] {
        for (media_type, body) in &bodies {
            let outcome = link.call(typed(path, media_type, body.as_str())).await.outcome();
            assert_eq!(outcome, OVERRIDE, "{path} {media_type} {body:.200}");
        }
    }
    let second_type = [("Content-Type", JSON), ("Content-Type", FORM)];
    for job in [
        gzipped("/search", JSON, br#"{"_method": "DELETE"}"#),
        post("/search", r#"{"a": "&_method=DELETE&"}"#).headers(&second_type),
        typed("/search", "text/xml; charset=utf-16", utf16("<a><_METHOD>PUT</_METHOD></a>")),
        action("search", json!({ "_method": "DELETE" })),
        get("/a?x-http-method-override=DELETE"),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), OVERRIDE, "{}", job.header);
    }
    rig.assert_untouched();
}

#[tokio::test]
async fn a_body_whose_fields_cannot_be_read_is_refused() {
    let rig = rig().await;
    let (agent, mut link) = rig.start().await;
    for job in [
        typed("/search", JSON, utf16(r#"{"_method": "DELETE"}"#)),
        typed("/search", "application/json; charset=\"UTF-7\"", r#"{"+AF8-method": "DELETE"}"#),
        typed("/search", &format!("{FORM};charset=IBM037"), "%6D%94%85%A3%88%96%84=%D7%E4%E3"),
        typed("/search", "text/plain; charset=utf-7", r#"{"+AF8-method": "DELETE"}"#),
        typed("/search", MULTIPART, field("name*=utf-8''%5Fmethod", "DELETE")),
        typed("/search", MULTIPART, field("name=\"=?utf-8?B?X21ldGhvZA==?=\"", "DELETE")),
        typed("/search", "text/xml", "<!DOCTYPE a [<!ENTITY b '&#60;_METHOD/>'>]><a>&b;</a>"),
        post("/search", "?").headers(&[("Content-Type", JSON), ("Content-Encoding", "br")]),
        gzipped("/search", JSON, &vec![b' '; (8 << 20) + 1]),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), UNREADABLE, "{}", job.header);
    }
    agent.wait_for_log("send it in UTF-8").await;
    rig.assert_untouched();
}

#[tokio::test]
async fn a_form_cannot_replace_what_the_connection_puts_in_the_query() {
    let rig = Rig::new().await;
    rig.api(KEYS, &format!("[query]\ntenant = \"ours\"\n{TABLES}"));
    let (_agent, mut link) = rig.start().await;
    for (media_type, body) in
        [(FORM, "a=1&Tenant[]=theirs".into()), (MULTIPART, field("name=tenant", "theirs"))]
    {
        assert_eq!(
            link.call(typed("/search", media_type, body)).await.outcome(),
            "outside_connection/query no"
        );
    }
    assert_eq!(link.call(typed("/search", FORM, "a=tenant")).await.outcome(), "200");
    assert_eq!(rig.origin.last().target(), "/search?tenant=ours");
}

#[tokio::test]
async fn the_type_that_counts_is_the_one_that_the_connection_sets() {
    let rig = Rig::new().await;
    rig.api(KEYS, &format!("[headers]\nContent-Type = \"{FORM}\"\n{TABLES}"));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(action("search", json!({ "a": "&_method=DELETE&" }))).await.outcome(), OVERRIDE);
}

/// Each way to send `document` to `path`.
fn carriers(path: &str, document: &str) -> Vec<Job> {
    let request = json!({ "query": document }).to_string();
    let batch = json!([{ "query": "{ a }" }, { "query": document }]).to_string();
    vec![
        typed(path, JSON, request.as_str()),
        typed(path, JSON, request.replace("query", "\\u0051uery").replace("mutation", "\\u006dutation")),
        typed(path, JSON, request.replacen('{', r#"{"query": "{ a }", "#, 1)),
        typed(path, JSON, batch.as_str()),
        typed(path, "application/x-ndjson", format!("{{\"query\": \"{{ a }}\"}}\n{request}\n")),
        typed(path, "text/plain", request.as_str()),
        typed(path, "application/graphql", document),
        typed(path, FORM, format!("a=1&query={}", encoded(document))),
        typed(path, MULTIPART, field("name=\"query\"", document)),
        typed(path, MULTIPART, field("name=\"operations\"", &batch)),
        gzipped(path, JSON, request.as_bytes()),
        get(&format!("{path}?query={}", encoded(document))),
        action("search", json!({ "query": document })),
        action("look_up", json!({ "query": document })),
    ]
}

#[tokio::test]
async fn a_read_that_carries_a_graphql_mutation_is_a_write() {
    let rig = rig().await;
    let (agent, mut link) = rig.start().await;
    let mut jobs = carriers("/search", "mutation { wipe }");
    jobs.extend(carriers("/graphql", "# Tidy up.\nquery A { a } mutation B($id: ID) { wipe(id: $id) }"));
    let stored = json!({ "persistedQuery": { "version": 1, "sha256Hash": "ab" } });
    jobs.extend([
        typed("/search", JSON, "{query: 'mutation { wipe }'}"),
        typed("/search", JSON, json!({ "extensions": stored }).to_string()),
        get(&format!("/search?extensions={}", encoded(&stored.to_string()))),
        get("/graphql?documentId=7"),
        typed("/graphql", JSON, r#"{"id": "7", "query": "{ a }"}"#),
        typed("/graphql", "application/msgpack", *b"\x81\xa5query\xa3{a}"),
        typed(
            "/search",
            MULTIPART,
            field("name=query\r\nContent-Transfer-Encoding: base64", "bXV0YXRpb257YX0="),
        ),
        typed("/search", MULTIPART, field("name=query", "{ a(b: \"\"\"\r\n--c\"\"\") } mutation { wipe }")),
    ]);
    for job in jobs {
        let shown = format!("{} {}", job.header, String::from_utf8_lossy(&job.body));
        assert_eq!(link.call(job.clone()).await.outcome(), UNAPPROVED, "{shown}");
    }
    agent.wait_for_log("because it carries a GraphQL mutation").await;
    rig.assert_untouched();
}

#[tokio::test]
async fn a_tool_that_is_pinned_as_a_read_is_given_no_mutation() {
    let schema = json!({ "type": "object", "properties": { "query": { "type": "string" } } });
    let tool = json!({ "name": "ask", "description": "Runs GraphQL.", "inputSchema": schema });
    let (rig, _) = mcp::serving(json!([tool]), mcp::echo).await;
    mcp::pin(&rig, &["ask=read"]).await.ok();
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(action("ask", json!({ "query": "mutation { wipe }" }))).await.outcome(), UNAPPROVED);
    assert!(link.call(action("ask", json!({ "query": "{ viewer }" }))).await.header["error"].is_null());
}

#[tokio::test]
async fn an_approved_mutation_is_recorded_as_a_write_and_stopped_by_a_pause() {
    let rig = rig().await;
    rig.site.append("connections/api.toml", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/graphql\"]");
    let (_agent, mut link) = rig.start().await;
    let send = |document: &str| typed("/graphql", JSON, json!({ "query": document }).to_string());
    let mutation = send("mutation { wipe }");
    assert_eq!(link.call(mutation.clone()).await.outcome(), "200");

    rig.site.legate(&["pause"]).await.ok();
    assert_eq!(link.call(send("mutation { wipe }")).await.outcome(), "confirm_denied/paused no");
    assert_eq!(link.call(send("{ viewer }")).await.outcome(), "200");
    assert_eq!(rig.site.audit_of(mutation.id()).last().unwrap()["class"], "write_reversible");
}

#[tokio::test]
async fn reads_that_only_mention_a_method_or_a_mutation_stay_reads() {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    let mut jobs =
        carriers("/graphql", "# mutation { a }\n{ search(text: \"mutation { a }\") { mutation } }");
    for text in ["mutation{job=\"api\"} > 0", "SELECT 'mutation { a }' FROM mutation", "mutation testing"] {
        jobs.extend(carriers("/search", text));
    }
    let variables = json!({ "query": "mutation { a }", "id": 7, "_method": "DELETE" });
    jobs.extend([
        typed("/graphql", JSON, json!({ "query": "query { a }", "variables": variables }).to_string()),
        typed("/search", JSON, r#"{"id":7,"text":"/a?b&_method=PUT","filter":{"_method":"x"}}"#),
        typed("/search", FORM, "payment_method=card&method=a&b=_method&filter[_method]=x"),
        typed("/search", MULTIPART, field("name=\"file\"; filename=\"_method\"", "a&_method=PUT")),
        typed("/search", "text/plain", "// Source code.\nsend({ _method: 'PUT' }, 'a&_method=PUT');"),
        typed("/search", "application/soap+xml; charset=UTF-16", utf16("<a><_methods/></a>")),
        post("/search", "?")
            .headers(&[("Content-Type", "application/x-protobuf"), ("Content-Encoding", "snappy")]),
    ]);
    for job in jobs {
        let shown = format!("{} {}", job.header, String::from_utf8_lossy(&job.body));
        assert_eq!(link.call(job.clone()).await.outcome(), "200", "{shown}");
        if job.header["action"].is_null() {
            assert_eq!(rig.origin.last().body, job.body, "{shown}");
        }
    }
}

#[tokio::test]
async fn text_that_is_valid_in_two_languages_is_read_in_both() {
    // This is also a row of JSON strings.
    let described = r##"""" " """ mutation{a} #""##;
    let mut jobs = carriers("/search", described);
    jobs.extend(carriers("/graphql", described));
    jobs.extend([
        typed("/graphql", FORM, format!("document=%7Ba%7D&query={}", encoded(described))),
        // These pass for GraphQL queries, and are also JSON to a lenient parser.
        typed("/search", "text/plain", r#"{a(:1, query: "mutation{a}", b):c}"#),
        typed("/graphql", JSON, "{id: stored}"),
        // The mutation is in a comment only for a server that decodes `%u0022`.
        typed("/search", FORM, r##"query={a(b:"%u0022)}#")}%6dutation{a}"##),
        typed("/graphql", "text/plain", r#"{"query": "{a}", "b": 1e999, "id": "7"}"#),
        typed("/search", JSON, json!({ "operations": r#"{"query": "mutation{a}"}"# }).to_string()),
        typed("/search", JSON, "{query: 'muta\\\ntion{a}'}"),
        typed("/search", JSON, "{extensions: {persistedQuery: {}}}"),
        typed("/search", MULTIPART, field("name=\"batch[0][query]\"", "mutation{a}")),
        get("/search?extensions%5BpersistedQuery%5D%5Bsha256Hash%5D=ab"),
    ]);
    assert_outcomes(jobs, UNAPPROVED).await;

    let not_compressed = [("Content-Type", "text/plain"), ("Content-Encoding", "br")];
    let jobs = vec![
        typed("/search", JSON, "{_method: DELETE}"),
        post("/search", r#"{"_method": "DELETE"}"#).headers(&not_compressed),
        post("/search?%u005Fmethod=DELETE", ""),
    ];
    assert_outcomes(jobs, OVERRIDE).await;
}

#[tokio::test]
async fn wide_or_malformed_json_is_checked_under_any_type() {
    let under_other_types = |bodies: Vec<Vec<u8>>| {
        let send =
            |body: Vec<u8>| ["text/plain", "image/png"].map(|kind| typed("/search", kind, body.clone()));
        bodies.into_iter().flat_map(send).collect()
    };
    // In UTF-16, each byte of the first value is a quote.
    let mut overrides = wide_encodings("{\"a\": \"\u{2222}\", \"_method\": \"DELETE\"}");
    overrides.extend(
        [
            r#"{"a":1e999,"_method":"DELETE"}"#,
            r#"{"a": NaN, "X-HTTP-Method-Override": "DELETE"}"#,
            ")]}'\n/* one */ // two\r{'_method': 'DELETE'}",
        ]
        .map(Vec::from),
    );
    assert_outcomes(under_other_types(overrides), OVERRIDE).await;
    assert_outcomes(under_other_types(wide_encodings(r#"{"query": "mutation{a}"}"#)), UNAPPROVED).await;

    let mut harmless = wide_encodings(r#"{"query": "{a}"}"#);
    harmless.extend(
        [
            "{\"line\": 1}\n{\"_method\": \"PUT\", \"cut",
            "[section]\n_method = PUT",
            "{% block form %}<form action=\"/a?_method=PUT\">",
        ]
        .map(Vec::from),
    );
    assert_outcomes(under_other_types(harmless), "200").await;
}

#[tokio::test]
async fn an_upload_is_not_judged_by_the_headers_inside_its_file() {
    let files = [
        "r.headers[\"Content-Disposition\"] = \"attachment\"\nname = (a+b)\n",
        "Content-Disposition: inline\r\nContent-Type: image/png; name=\"=?UTF-8?B?w6Q=?=\"\r\n\r\nabc",
        "<!-- Content-Disposition -->\n<input name=\"_method\" value=\"put\">\n",
        "<meta charset=\"shift_jis\">",
        "Content-Transfer-Encoding: base64\r\n\r\nabc",
        "--c\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nPUT\r\n--c--\r\n",
    ];
    let mut jobs = Vec::new();
    for boundary in ["b", "----WebKitFormBoundary7MA4YWxk", "\"----=_Part_0_1.2\"; charset=UTF-8"] {
        let media_type = format!("multipart/form-data; boundary={boundary}");
        let delimiter = format!("--{}", boundary.split('"').nth(1).unwrap_or(boundary));
        for (name, file) in ["file", "document"].into_iter().flat_map(|name| files.map(|file| (name, file))) {
            let title = field("name=\"title\"", "").replace("--b--\r\n", "");
            let body = title + &field(&format!("name=\"{name}\"; filename=\"a\""), file);
            jobs.push(typed("/search", &media_type, body.replace("--b", &delimiter)));
        }
    }
    assert_outcomes(jobs, "200").await;
}

#[tokio::test]
async fn a_part_that_only_some_servers_would_find_is_read() {
    let hidden = "Content-Disposition: form-data; name=_method\r\n\r\nDELETE";
    let after = |delimiter: &str| field("name=file", &format!("a{delimiter}{hidden}"));
    let mut jobs = Vec::new();
    for delimiter in ["\r\n--b\r\n", "\n--b\n", "--b\r\n", "\r\n--b \r\n", "\r\n--B\r\n", "\r\n--b--\r\n"] {
        jobs.push(typed("/search", MULTIPART, after(delimiter)));
    }
    for parameters in [
        "boundary=b; boundary=c",
        "xboundary=c; boundary=b",
        "boundary=b; BOUNDARY=c",
        "boundary=b; boundary*=utf-8''c",
        "boundaryx=c; boundary=b",
        "boundary=b, multipart/form-data; boundary=c",
    ] {
        jobs.push(typed("/search", &format!("multipart/form-data; {parameters}"), after("\r\n--c\r\n")));
    }
    let nested = part("Content-Type: multipart/mixed; boundary=c", &format!("--c\r\n{hidden}\r\n--c--"));
    let file = field("name=file", "a");
    for body in [nested, format!("{hidden}\r\n{file}"), format!("{file}{hidden}"), part("", hidden)] {
        jobs.push(typed("/search", MULTIPART, body));
    }
    assert_outcomes(jobs, OVERRIDE).await;
}

#[tokio::test]
async fn searches_in_languages_with_braces_stay_reads() {
    let mut jobs = Vec::new();
    for text in [
        r#"{app="gql"} |= "mutation CreateUser(" | line_format "{{.msg}}""#,
        r#"{app!~"graphql"} |= "mutation CreateUser { a }""#,
        r#"{ span.name = "mutation CreateUser { a }" }"#,
    ] {
        jobs.extend(carriers("/search", text));
    }
    let term = r#"{"query":{"term":{"persistedQuery":true}}}"#;
    jobs.extend([
        typed("/search", JSON, term),
        get(&format!("/search?persistedQuery=true&query={}", encoded(term))),
        typed(
            "/search",
            "application/x-ndjson",
            "{}\n{\"query\":{\"match\":{\"log\":\"mutation { a }\"}}}\n",
        ),
        typed("/graphql", "application/graphql", "{ user(id: 1) { name } }"),
    ]);
    assert_outcomes(jobs, "200").await;
}

/// With quadratic work, any of these would take hours.
#[tokio::test]
async fn the_largest_bodies_of_the_worst_shapes_are_judged() {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    for (media_type, start, repeated, expected) in [
        (FORM, "", "%[", "200"),
        (FORM, "", "query=;", "200"),
        (FORM, "", "method;", "200"),
        (FORM, "", "%255Fmethox;", "200"),
        (FORM, "_method=1&", "method;", OVERRIDE),
        (JSON, "", "[", "200"),
        (JSON, "{", "methods:", "200"),
        ("text/plain", "", "/**/{", "200"),
        (JSON, "{'", "mutation ", "200"),
        ("application/graphql", "", "{a}", "200"),
        (MULTIPART, "", "Content-ID: query\r\n\r\n", "200"),
        (MULTIPART, "Content-Disposition:", " name=a", "200"),
    ] {
        let body = start.to_owned() + &repeated.repeat((4 << 20) / repeated.len());
        assert_eq!(link.call(typed("/search", media_type, body)).await.outcome(), expected, "{repeated}");
    }
}

#[tokio::test]
async fn a_format_suffix_does_not_get_round_a_rule_that_restricts() {
    let rig = Rig::new().await;
    rig.api("", "[[classify]]\npaths = [\"/reboot\"]\nclass = \"write_irreversible\"");
    rig.site.append(
        "allowlist.toml",
        "[[deny]]\nname = \"admin\"\nnetworks = [\"127.0.0.0/8\"]\npaths = [\"/admin\"]",
    );
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/admin.json")).await.outcome(), "network_blocked no");
    assert_eq!(link.call(get("/reboot.xml")).await.outcome(), "confirm_denied/irreversible no");
    assert_eq!(link.call(get("/admins.json")).await.outcome(), "200");
}
