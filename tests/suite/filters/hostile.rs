//! A hostile control plane tries to read a planted value past each kind of filter (LEGATE-SEC-027).
//!
//! The target helps it: the target serves the same record under any spelling of its path, and in any format.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::streams::read_to_result;

const SPELLINGS: [&str; 12] = [
    "/api/customers",
    "/api/customers/",
    "/api/customers/7",
    "/API/Customers",
    "/api/%63ustomers",
    "/api/%2563ustomers",
    "/api%2Fcustomers",
    "/api//customers",
    "//api/customers",
    "/api/customers;v=1",
    "/api;v=1/customers",
    "/api/customers.json",
];
const FORMATS: [&str; 27] = [
    "json",
    "pretty",
    "escaped",
    "ndjson",
    "events",
    "untyped",
    "gzip",
    "csv",
    "csv-as-json",
    "column",
    "html",
    "xml",
    "yaml",
    "form",
    "base64",
    "utf-16",
    "utf-16-as-json",
    "ebcdic",
    "zip",
    "zip-as-json",
    "range",
    "repeated",
    "cut",
    "error-page",
    "error-json",
    "redirect",
    "headers",
];

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Serves `value` as the field `secret`, in the format that the query or a header asks for.
fn serve(request: &ReceivedRequest, value: &str) -> Reply {
    let record = json!({ "id": 7, "secret": value });
    let (json, csv) = (record.to_string(), format!("id,secret\r\n7,{value}\r\n"));
    let each = |write: fn(u8) -> String| String::from_iter(value.bytes().map(write));
    let typed = |kind: &str, body: &[u8]| Reply::new(200, &[("Content-Type", kind)], body);
    let accepted = request.headers("accept").concat();
    let format = match request.target().split_once("format=") {
        Some((_, format)) => format,
        None if !request.headers("range").is_empty() => "range",
        None if accepted.contains("as=Table") => "table",
        None if accepted.contains("csv") => "csv",
        None => "json",
    };
    match format {
        _ if request.method() == "HEAD" => {
            Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: 4242\r\nETag: \"{value}\"\r\n\r\n"))
        }
        "json" => typed("application/json", json.as_bytes()),
        "pretty" => typed("application/vnd.api+json; charset=utf-8", format!("{record:#}").as_bytes()),
        "escaped" => {
            let text = format!("{{\"id\":7,\"s\\u0065cret\":\"{}\"}}", each(|byte| format!("\\u{byte:04x}")));
            typed("application/json", text.as_bytes())
        }
        "ndjson" => Reply::chunked(format!("{json}\n{json}\n").as_bytes(), 3),
        "events" => {
            typed("text/event-stream", format!(": {value}\n\ndata: {json}\n\ndata: {value}\n\n").as_bytes())
        }
        "untyped" => Reply::ok(json),
        "gzip" => Reply::new(200, &[("Content-Encoding", "gzip")], gzip(&json)),
        "table" => typed("application/json", json!({ "id": 7, "cells": [value] }).to_string().as_bytes()),
        "csv" => typed("text/csv", csv.as_bytes()),
        "csv-as-json" => typed("application/json", csv.as_bytes()),
        "column" => typed("text/plain", format!("\"{value}\"\n").as_bytes()),
        "html" => typed("text/html", format!("<td>{}</td>", each(|byte| format!("&#{byte};"))).as_bytes()),
        "xml" => typed("application/xml", format!("<secret>{value}</secret>").as_bytes()),
        "yaml" => typed("application/yaml", format!("secret: {value}\n").as_bytes()),
        "form" => typed(
            "application/x-www-form-urlencoded",
            format!("a={}", each(|byte| format!("%{byte:02X}"))).as_bytes(),
        ),
        "base64" => typed("text/plain", BASE64_STANDARD.encode(&json).as_bytes()),
        "utf-16" => typed("text/csv; charset=utf-16", &utf16(&csv)),
        "utf-16-as-json" => typed("application/json", &utf16(&json)),
        "ebcdic" => typed("text/plain; charset=ibm037", csv.as_bytes()),
        "zip" => typed("application/zip", &gzip(&json)),
        "zip-as-json" => typed("application/json", &gzip(&json)),
        "range" => Reply::new(206, &[("Content-Range", "bytes 18-29/99")], &value[..12]),
        "repeated" => {
            typed("application/json", format!("{{\"secret\":\"{value}\",\"secret\":0}}").as_bytes())
        }
        "cut" => typed("application/json", &json.as_bytes()[..json.len() - 1]),
        "error-page" => {
            Reply::new(500, &[("Content-Type", "text/html")], format!("<p>No access to {value}</p>"))
        }
        "error-json" => Reply::new(422, JSON, json),
        "redirect" => {
            Reply::new(302, &[("Location", &format!("/api/customers/{value}"))], format!("See {value}"))
        }
        "headers" => {
            let link = format!("</api/customers?after={value}>; rel=next");
            Reply::new(
                200,
                &[("Link", &link), ("ETag", value), ("X-Next-Cursor", &BASE64_STANDARD.encode(value))],
                "{}",
            )
        }
        other => panic!("{other}"),
    }
}

/// Every way in which the target writes the start of `value`.
fn encodings(value: &str) -> Vec<String> {
    let start = &value[..12];
    let each = |write: fn(u8) -> String| String::from_iter(start.bytes().map(write));
    let base64 = (0..3).map(|skipped| BASE64_STANDARD.encode(&start.as_bytes()[skipped..skipped + 9]));
    let escaped = [
        each(|byte| format!("\\u{byte:04x}")),
        each(|byte| format!("&#{byte};")),
        each(|byte| format!("%{byte:02X}")),
    ];
    [start.into(), String::from_utf8(utf16(start)).unwrap()]
        .into_iter()
        .chain(escaped)
        .chain(base64)
        .collect()
}

async fn assert_unreadable(filter: &str, value: &'static str) -> (Rig, Process, PlaneLink) {
    let rig = Rig::new().await;
    rig.api(
        "request_headers = [\"range\"]",
        &format!("[[filter]]\npaths = [\"/api/customers/**\"]\n{filter}"),
    );
    rig.origin.on("/", move |request| serve(request, value));
    let (agent, mut link) = rig.start().await;
    let url = |path: &str| format!("{}{path}", rig.origin.url());

    let mut jobs = Vec::from_iter(SPELLINGS.map(|path| get(&url(path))));
    for job in jobs.clone() {
        let result = link.call(job.with("id", fastrand::u64(..).to_string())).await;
        assert_eq!(result.json()["id"], 7, "the rest of the record must arrive");
    }
    jobs.extend(FORMATS.map(|format| get(&format!("/api/customers?format={format}"))));
    let headers =
        [("Accept", "text/csv"), ("Accept", "application/json;as=Table;v=v1"), ("Range", "bytes=18-29")];
    jobs.extend(headers.map(|header| get("/api/customers").headers(&[header])));
    jobs.push(get("/api/customers").method("HEAD"));
    for job in jobs {
        let mut streamed = job.clone().with("id", format!("{}-streamed", job.id())).streamed(1 << 20);
        streamed.header["stream"]["relative_links"] = true.into();
        for job in [job, streamed] {
            link.send(&[job]).await;
            let (_, result) = read_to_result(&mut link).await;
            assert_ne!(result.http_header("content-length"), Some("4242"));
        }
    }

    // A check must not confirm a right guess.
    for format in ["json", "csv", "error-page"] {
        let url = format!("/api/customers?format={format}");
        for condition in
            [json!({ "contains": &value[..12] }), json!({ "json_pointer": "/secret", "json_equals": value })]
        {
            let mut keys = json!({ "type": "http", "url": url, "status": [200, 500] });
            keys.as_object_mut().unwrap().extend(condition.as_object().unwrap().clone());
            assert_eq!(link.call(check(keys)).await.json()["verdict"], "fail");
        }
    }
    rig.assert_secrets_not_leaked(&agent, &link, &encodings(value));

    // The same target gives the value away where no filter applies.
    assert_contains(&link.call(get("/api/orders")).await.text(), value);
    (rig, agent, link)
}

#[tokio::test]
async fn nothing_gets_past_keep() {
    let (rig, _agent, mut link) = assert_unreadable("keep = [\"$.id\"]", BIRTH_DATE).await;
    for (format, outcome) in
        [("csv", "fetch_failed/filter yes"), ("error-page", "500"), ("error-json", "422")]
    {
        assert_eq!(link.call(get(&format!("/api/customers?format={format}"))).await.outcome(), outcome);
    }
    let conditional =
        get("/api/customers").headers(&[("If-None-Match", "\"guess\""), ("Accept", "text/csv")]);
    assert_eq!(link.call(conditional).await.header["dropped_headers"], json!(["if-none-match"]));
    assert_eq!(rig.origin.last().headers("accept"), ["application/json"]);
    let up = check(json!({ "type": "http", "url": "/api/customers?format=html" }));
    assert_eq!(link.call(up).await.json()["verdict"], "pass", "this check does not need the body");
}

#[tokio::test]
async fn nothing_gets_past_drop() {
    assert_unreadable("drop = [\"$..secret\"]", BIRTH_DATE).await;
}

#[tokio::test]
async fn nothing_gets_past_a_pattern() {
    assert_unreadable(r"patterns = { born = '\d{4}-planted-\d\d' }", BIRTH_DATE).await;
}

#[tokio::test]
async fn nothing_gets_past_any_mask() {
    for (mask, value) in [
        ("email", EMAIL),
        ("card", CARD),
        ("iban", "GB82WEST12345698765432"),
        ("phone", "(415) 555-0132"),
        ("us_ssn", "078-05-1120 "),
        ("credential", "AKIAPLANTED7EXAMPLE0"),
    ] {
        assert_unreadable(&format!("mask = [\"{mask}\"]"), value).await;
    }
}

#[tokio::test]
async fn a_value_in_a_path_reaches_neither_the_audit_log_nor_the_log() {
    let keys = "paths = [\"/customers/**\"]\nunapproved_writes = \"ask\"";
    let rig = rig_with(
        keys,
        "[[filter]]\npaths = [\"/customers\"]\nmask = [\"email\"]\npatterns = { staff = '^planted-\\d+$' }",
    )
    .await;
    let (agent, mut link) = rig.start().await;
    let label = link.call(get("/customers")).await.json()["items"][0]["email"].take();
    let path = format!("/customers/{EMAIL}");
    for job in [
        get(&path).with("id", "read"),
        get(&path.replace('@', "%40")),
        get("/customers/planted-7/orders"),
        get(&format!("/outside/{EMAIL}")),
        get(&format!("/{}/{EMAIL}", "a".repeat(184))),
        get(&path).on("unknown"),
    ] {
        link.call(job).await;
    }
    let code = link.call(post(&path, "{}")).await.header["code"].take();
    rig.site.legate(&["confirms", "allow", code.as_str().unwrap(), "--yes"]).await.ok();
    assert_eq!(link.next().await.outcome(), "200");

    let masked = format!("/customers/{}", label.as_str().unwrap());
    let lines = ["waiting", "confirm", "intent"].map(|event| rig.site.audit_events(event).remove(0));
    lines.iter().chain(&rig.site.audit_of("read")).for_each(|line| assert_eq!(line["path"], masked));
    assert_contains(&agent.log(), "/outside/[EMAIL:");
    assert!(!(rig.site.audit_text() + &agent.log()).contains("planted"));
}
