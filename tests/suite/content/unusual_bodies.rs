//! Tests bodies that are ambiguous, malformed or very large (LEGATE-SEC-004, LEGATE-SEC-005).

use legate_tests::*;
use serde_json::json;

use super::{
    FORM, JSON, MULTIPART, OVERRIDE, UNAPPROVED, assert_outcomes, encoded, field, jobs_carrying, post_as,
    rig, utf16,
};

/// Returns `text` in UTF-16 and UTF-32, in each byte order, with and without a byte order mark.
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

#[tokio::test]
async fn text_that_is_valid_in_two_languages_is_read_in_both() {
    // This GraphQL document is also a sequence of JSON strings.
    let described = r##"""" " """ mutation{a} #""##;
    let mut jobs = jobs_carrying("/search", described);
    jobs.extend(jobs_carrying("/graphql", described));
    jobs.extend([
        post_as("/graphql", FORM, format!("document=%7Ba%7D&query={}", encoded(described))),
        // These bodies look like GraphQL queries, but a lenient parser also reads them as JSON.
        post_as("/search", "text/plain", r#"{a(:1, query: "mutation{a}", b):c}"#),
        post_as("/graphql", JSON, "{id: stored}"),
        // The mutation is in a comment only for a server that decodes `%u0022`.
        post_as("/search", FORM, r##"query={a(b:"%u0022)}#")}%6dutation{a}"##),
        post_as("/graphql", "text/plain", r#"{"query": "{a}", "b": 1e999, "id": "7"}"#),
        post_as("/search", JSON, json!({ "operations": r#"{"query": "mutation{a}"}"# }).to_string()),
        post_as("/search", JSON, "{query: 'muta\\\ntion{a}'}"),
        post_as("/search", JSON, "{extensions: {persistedQuery: {}}}"),
        post_as("/search", MULTIPART, field("name=\"batch[0][query]\"", "mutation{a}")),
        get("/search?extensions%5BpersistedQuery%5D%5Bsha256Hash%5D=ab"),
    ]);
    assert_outcomes(jobs, UNAPPROVED).await;

    let not_compressed = [("Content-Type", "text/plain"), ("Content-Encoding", "br")];
    let jobs = vec![
        post_as("/search", JSON, "{_method: DELETE}"),
        post("/search", r#"{"_method": "DELETE"}"#).headers(&not_compressed),
        post("/search?%u005Fmethod=DELETE", ""),
    ];
    assert_outcomes(jobs, OVERRIDE).await;
}

#[tokio::test]
async fn wide_or_malformed_json_is_checked_under_any_type() {
    let under_other_types = |bodies: Vec<Vec<u8>>| {
        let send =
            |body: Vec<u8>| ["text/plain", "image/png"].map(|kind| post_as("/search", kind, body.clone()));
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

/// If the work were quadratic in the size of the body, each of these cases would take hours.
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
        assert_eq!(link.call(post_as("/search", media_type, body)).await.outcome(), expected, "{repeated}");
    }
}
