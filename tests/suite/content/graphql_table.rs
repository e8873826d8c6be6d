//! `[graphql]` classes a request by its operation and its root fields, or refuses it (LEGATE-SEC-028).
//!
//! `lab/graphql.rs` tries other spellings of a mutation against real servers.

use legate_tests::*;
use serde_json::{Value, json};

const TABLES: &str = r#"[graphql]
paths = ["/graphql"]
queries = ["viewer", "ticks"]
mutations = { addComment = "write_reversible" }
persisted_queries = { known = "read", comment = "write_reversible" }
max_depth = 3

[[standing]]
methods = ["POST"]
paths = ["/graphql"]
limit = "4/1h"
"#;
const IRREVERSIBLE: &str = "confirm_denied/irreversible no";
const NOT_ALLOWED: &str = "outside_connection/graphql no";
const UNJUDGEABLE: &str = "invalid_request/graphql no";
const TOO_LARGE: &str = "size_exceeded/graphql no";

fn request(body: Value) -> Job {
    post("/graphql", body.to_string()).headers(&[("Content-Type", "application/json")])
}

fn document(text: &str) -> Job {
    request(json!({ "query": text }))
}

async fn assert_outcomes(tables: &str, cases: impl IntoIterator<Item = (Job, &str)>) -> Rig {
    let rig = Rig::new().await;
    rig.api("", tables);
    rig.origin.on("/", |_| Reply::ok("{}"));
    let (_agent, mut link) = rig.start().await;
    for (job, expected) in cases {
        let shown = format!("{} {:.200}", job.header["http"], String::from_utf8_lossy(&job.body));
        assert_eq!(link.call(job).await.outcome(), expected, "{shown}");
    }
    rig
}

#[tokio::test]
async fn only_the_listed_root_fields_can_be_read() {
    let two = "query A { viewer { id } } query B { salaries }";
    let rig = assert_outcomes(
        TABLES,
        [
            (document("{ me: viewer { salaries } __typename }"), "200"),
            (document("query($a: In = {b: [1]}) { ...F } fragment F on Query { ... on Query { viewer(a: $a) } }"), "200"),
            (document("subscription { ticks }"), "200"),
            (request(json!({ "query": two, "operationName": "A", "variables": { "query": "mutation { a }" } })), "200"),
            (request(json!([{ "query": "{ viewer }", "operationName": null }, { "documentId": "known" }])), "200"),
            (get("/graphql?query=%7B+viewer+%7D&variables=%7B%7D"), "200"),
            (post("/graphql", "{ viewer }").headers(&[("Content-Type", "application/graphql")]), "200"),
            (document("{ viewer: salaries }"), NOT_ALLOWED),
            (document("{ ...F } fragment F on Query { ... @skip(if: true) { salaries } }"), NOT_ALLOWED),
            (document("{ __schema { types } }"), NOT_ALLOWED),
            (request(json!({ "query": two, "operationName": "B" })), NOT_ALLOWED),
            (request(json!([{ "query": "{ viewer }" }, { "query": "{ salaries }" }])), NOT_ALLOWED),
            (request(json!({ "extensions": { "persistedQuery": { "version": 1, "sha256Hash": "00" } } })), NOT_ALLOWED),
            (get("/GraphQL/?query=%7Bsalaries%7D"), NOT_ALLOWED),
            (get("/other?query=%7Bsalaries%7D"), NOT_ALLOWED),
            (document(two), UNJUDGEABLE),
            (document("{ viewer #\r salaries\n }"), UNJUDGEABLE),
            (document("{ ...F } fragment F on Query { ...F }"), UNJUDGEABLE),
            (document("{ ...F } fragment F on Query { viewer } fragment F on Query { salaries }"), UNJUDGEABLE),
            (request(json!({ "query": "{ viewer }", "id": "comment" })), UNJUDGEABLE),
            (request(json!({ "query": "{ viewer }", "Query": "{ salaries }" })), UNJUDGEABLE),
            (get("/graphql?query=%7Bviewer%7D&query=%7Bsalaries%7D"), UNJUDGEABLE),
        ],
    )
    .await;
    assert_eq!(rig.site.audit_tail(&["--class", "read", "--outcome", "ok"]).await.len(), 7);
}

#[tokio::test]
async fn each_mutation_has_its_class_and_counts_against_the_limit() {
    assert_outcomes(
        TABLES,
        [
            (document("mutation { addComment: deleteAll }"), IRREVERSIBLE),
            (document("mutation { addComment ...F } fragment F on Mutation { deleteAll }"), IRREVERSIBLE),
            (get("/graphql?query=mutation%7BaddComment%7D"), "confirm_denied/unapproved no"),
            (
                document(
                    "mutation { a: addComment b: addComment c: addComment d: addComment e: addComment }",
                ),
                "confirm_denied/limit no",
            ),
            (
                request(
                    json!([{ "query": "mutation { a: addComment b: addComment }" }, { "id": "comment" }]),
                ),
                "200",
            ),
            (document("mutation { addComment __typename }"), "200"),
            (document("mutation { addComment }"), "confirm_denied/limit no"),
            (document("{ viewer }"), "200"),
        ],
    )
    .await;
}

#[tokio::test]
async fn depth_and_size_are_bounded() {
    let doubling =
        String::from_iter((0..40).map(|n| format!("fragment F{n} on Query {{ ...F{0} ...F{0} }} ", n + 1)));
    assert_outcomes(
        TABLES,
        [
            (document("{ viewer { a { b } } }"), "200"),
            (document("{ viewer { a { ...F } } } fragment F on A { b { c } }"), TOO_LARGE),
            (document(&format!("{{ ...F0 }} {doubling} fragment F40 on Query {{ viewer }}")), TOO_LARGE),
            (document(&format!("{{ viewer(a: {}{}) }}", "[".repeat(50_000), "]".repeat(50_000))), TOO_LARGE),
            (document(&format!("{{ {} viewer {} }}", "...{".repeat(20_000), "}".repeat(20_000))), TOO_LARGE),
            (document(&format!("{{ viewer {} }}", " ".repeat(129 << 10))), TOO_LARGE),
            (request(json!(vec![json!({ "query": "{ viewer }" }); 33])), TOO_LARGE),
        ],
    )
    .await;
}

#[tokio::test]
async fn no_request_can_move_a_field_that_a_filter_removes() {
    let filter = "[[filter]]\ndrop = [\"$..born\"]";
    let alias = || document("{ viewer { ...F } } fragment F on User { name: born }");
    assert_outcomes(
        &format!("{TABLES}{filter}"),
        [
            (document("{ viewer { born: born @skip(if: false) } }"), "200"),
            (alias(), NOT_ALLOWED),
            (document("{ viewer { ... @defer { born } } }"), NOT_ALLOWED),
            (document("{ viewer { friends @ stream { born } } }"), NOT_ALLOWED),
            (request(json!([{ "query": "{ viewer { born } }" }])), NOT_ALLOWED),
        ],
    )
    .await;
    assert_outcomes(
        filter,
        [(get("/api?query=%7Bviewer%7Bname:born%7D%7D"), NOT_ALLOWED), (get("/api?query=up"), "200")],
    )
    .await;
}

#[tokio::test]
async fn a_stored_document_cannot_run_at_another_path() {
    let refused = ["/other?doc_id=a", "/graphql/x?id=a"].map(|target| (get(target), NOT_ALLOWED));
    assert_outcomes(TABLES, refused.into_iter().chain([(get("/other?id=a"), "200")])).await;
}
