//! A read that carries a GraphQL mutation counts as a write, and other reads do not (LEGATE-SEC-005).

use legate_tests::*;
use serde_json::json;

use super::{
    FORM, JSON, MULTIPART, UNAPPROVED, assert_outcomes, encoded, field, jobs_carrying, post_as, rig, utf16,
};
use crate::mcp;

#[tokio::test]
async fn a_read_that_carries_a_graphql_mutation_is_a_write() {
    let rig = rig().await;
    let (agent, mut link) = rig.start().await;
    let mut jobs = jobs_carrying("/search", "mutation { wipe }");
    jobs.extend(jobs_carrying("/graphql", "# Tidy up.\nquery A { a } mutation B($id: ID) { wipe(id: $id) }"));
    let stored = json!({ "persistedQuery": { "version": 1, "sha256Hash": "ab" } });
    jobs.extend([
        post_as("/search", JSON, "{query: 'mutation { wipe }'}"),
        post_as("/search", JSON, json!({ "extensions": stored }).to_string()),
        get(&format!("/search?extensions={}", encoded(&stored.to_string()))),
        get("/graphql?documentId=7"),
        post_as("/graphql", JSON, r#"{"id": "7", "query": "{ a }"}"#),
        post_as("/graphql", "application/msgpack", *b"\x81\xa5query\xa3{a}"),
        post_as(
            "/search",
            MULTIPART,
            field("name=query\r\nContent-Transfer-Encoding: base64", "bXV0YXRpb257YX0="),
        ),
        post_as("/search", MULTIPART, field("name=query", "{ a(b: \"\"\"\r\n--c\"\"\") } mutation { wipe }")),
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
    let send = |document: &str| post_as("/graphql", JSON, json!({ "query": document }).to_string());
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
        jobs_carrying("/graphql", "# mutation { a }\n{ search(text: \"mutation { a }\") { mutation } }");
    for text in ["mutation{job=\"api\"} > 0", "SELECT 'mutation { a }' FROM mutation", "mutation testing"] {
        jobs.extend(jobs_carrying("/search", text));
    }
    let variables = json!({ "query": "mutation { a }", "id": 7, "_method": "DELETE" });
    jobs.extend([
        post_as("/graphql", JSON, json!({ "query": "query { a }", "variables": variables }).to_string()),
        post_as("/search", JSON, r#"{"id":7,"text":"/a?b&_method=PUT","filter":{"_method":"x"}}"#),
        post_as("/search", FORM, "payment_method=card&method=a&b=_method&filter[_method]=x"),
        post_as("/search", MULTIPART, field("name=\"file\"; filename=\"_method\"", "a&_method=PUT")),
        post_as("/search", "text/plain", "// Source code.\nsend({ _method: 'PUT' }, 'a&_method=PUT');"),
        post_as("/search", "application/soap+xml; charset=UTF-16", utf16("<a><_methods/></a>")),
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
async fn searches_in_languages_with_braces_stay_reads() {
    let mut jobs = Vec::new();
    for text in [
        r#"{app="gql"} |= "mutation CreateUser(" | line_format "{{.msg}}""#,
        r#"{app!~"graphql"} |= "mutation CreateUser { a }""#,
        r#"{ span.name = "mutation CreateUser { a }" }"#,
    ] {
        jobs.extend(jobs_carrying("/search", text));
    }
    let term = r#"{"query":{"term":{"persistedQuery":true}}}"#;
    jobs.extend([
        post_as("/search", JSON, term),
        get(&format!("/search?persistedQuery=true&query={}", encoded(term))),
        post_as(
            "/search",
            "application/x-ndjson",
            "{}\n{\"query\":{\"match\":{\"log\":\"mutation { a }\"}}}\n",
        ),
        post_as("/graphql", "application/graphql", "{ user(id: 1) { name } }"),
    ]);
    assert_outcomes(jobs, "200").await;
}
