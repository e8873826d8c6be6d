//! `[graphql]` in front of Apollo Server and GraphQL Yoga (LEGATE-SEC-028).

use legate_tests::lab::{free_port, tool, wait_for_port};
use legate_tests::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::mcp::in_node_programs;

const JSON: &str = "application/json";
const QUERY: &str = "{ customers { name } }";
const WIPE: &str = "mutation { wipe }";
const BOTH: &str = "query Read { customers { name } } mutation Write { wipe }";
/// The standing approval covers every request, so only the class stands between the platform and `wipe`.
const STANDING: &str = "[[standing]]\nmethods = [\"GET\", \"POST\", \"PUT\"]\npaths = [\"/**\"]";
const GRAPHQL: &str = "[graphql]\npaths = [\"/graphql\"]\nmutations = { addComment = \"write_reversible\" }";

fn typed(path: &str, kind: &str, body: impl Into<Vec<u8>>) -> Job {
    post(path, body).headers(&[("Content-Type", kind)])
}

fn request(body: Value) -> Job {
    typed("/graphql", JSON, body.to_string())
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn stored(text: &str) -> Value {
    json!({ "persistedQuery": { "version": 1, "sha256Hash": hex::encode(legate_protocol::sha256(text.as_bytes())) } })
}

fn spellings_of_wipe() -> Vec<Job> {
    let documents = [
        WIPE,
        "mutation Named { wipe }",
        "mutation { addComment: wipe }",
        "mutation { addComment wipe }",
        "mutation { ...F } fragment F on Mutation { ...G } fragment G on Mutation { wipe }",
        "fragment F on Mutation { wipe } mutation { ...F }",
        "mutation { ... on Mutation { ... { wipe } } }",
        "mutation($yes: Boolean = true) { addComment wipe @include(if: $yes) }",
        "\u{feff},,# a query\nmutation,{,wipe,}",
        "# a query\rmutation { wipe }",
        "mutation { addComment #\r wipe\n }",
        "mutation { addComment(text: \"\"\" \\\"\"\" \"\"\") wipe }",
    ];
    let body = json!({ "query": WIPE }).to_string();
    let part = |name: &str, value: &str| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let others = [
        request(json!({ "query": BOTH, "operationName": "Write" })),
        request(json!([{ "query": QUERY }, { "query": WIPE }])),
        request(json!({ "query": WIPE, "extensions": stored(WIPE) })),
        request(json!({ "extensions": stored(WIPE) })),
        typed("/graphql", JSON, format!(r#"{{"query":"{QUERY}","query":"{WIPE}"}}"#)),
        typed(
            "/graphql",
            JSON,
            format!(r#"{{"query":"{BOTH}","operationName":"Read","operationName":"Write"}}"#),
        ),
        typed("/graphql", JSON, r#"{"\u0071uery":"\u006dutation { \u0077ipe }"}"#),
        typed(
            "/graphql",
            "application/json; charset=utf-16le",
            Vec::from_iter(body.encode_utf16().flat_map(u16::to_le_bytes)),
        ),
        typed("/graphql", "application/graphql", WIPE),
        typed("/graphql", "application/graphql+json", body.clone()),
        typed("/graphql", "text/plain", body.clone()),
        typed("/graphql", "application/x-www-form-urlencoded", format!("query={}", encoded(WIPE))),
        typed(
            "/graphql",
            "multipart/form-data; boundary=b",
            part("operations", &body) + &part("map", "{}") + "--b--\r\n",
        ),
        typed(&format!("/graphql?query={}", encoded(WIPE)), JSON, json!({ "query": QUERY }).to_string()),
        typed(
            "/graphql?operationName=Write",
            JSON,
            json!({ "query": BOTH, "operationName": "Read" }).to_string(),
        ),
        typed("/graphql", JSON, body.clone()).method("PUT"),
        get(&format!("/graphql?query={}", encoded(WIPE))),
        get(&format!("/graphql?query={}&operationName=Write", encoded(BOTH))),
    ];
    let paths = ["/graphql/", "/GraphQL", "/%67raphql", "/graphql/x", "/", "/x/graphql"]
        .map(|path| typed(path, JSON, body.clone()));
    documents.map(|text| request(json!({ "query": text }))).into_iter().chain(others).chain(paths).collect()
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn queries_pass_and_no_spelling_of_a_mutation_does() {
    for kind in ["apollo", "yoga"] {
        let port = free_port();
        let server = Process::start(tool("node").args([
            &in_node_programs("graphql-server.ts"),
            &port.to_string(),
            kind,
        ]));
        let (rig, origin) = (Rig::new().await, format!("http://127.0.0.1:{port}"));
        rig.site.append("allowlist.toml", "plain_http = true");
        let head = format!("kind = \"none\"\norigins = [\"{origin}\"]\n{STANDING}");
        rig.site.write("connections/api.toml", format!("{head}\n{GRAPHQL}"));
        rig.site.write(
            "connections/filtered.toml",
            format!("{head}\n{GRAPHQL}\n[[filter]]\ndrop = [\"$..born\"]"),
        );
        rig.site.write("connections/open.toml", head);
        wait_for_port(port).await;
        let (_agent, mut link) = rig.start().await;

        // Without [graphql], most of the spellings do run the mutation. This also makes Apollo store the document.
        let mut effective = 0;
        for job in spellings_of_wipe() {
            effective += usize::from(link.call(job.on("open")).await.text().contains("true"));
        }
        assert!(effective >= 20, "{kind} ran only {effective} of the spellings");
        let wipes = server.log().matches("ran wipe").count();

        for job in spellings_of_wipe() {
            let shown = format!("{} {}", job.header["http"], String::from_utf8_lossy(&job.body));
            let outcome = link.call(job).await.outcome();
            assert!(outcome.ends_with(" no"), "{kind}: {shown} gave {outcome}");
        }
        let script = "console.log(require('graphql').getIntrospectionQuery())";
        let introspection =
            Output::of(tool("node").args(["-e", script]).current_dir(in_node_programs(""))).await.ok();
        for (job, expected) in [
            (request(json!({ "query": QUERY })), "Ann"),
            (request(json!({ "query": BOTH, "operationName": "Read" })), "Ann"),
            (
                request(
                    json!([{ "query": QUERY }, { "query": "{ all: customers { ...F } } fragment F on Customer { name }" }]),
                ),
                "all",
            ),
            (
                request(
                    json!({ "query": "query($s: String) { customers(search: $s) { name } }", "variables": { "s": WIPE } }),
                ),
                "Ann",
            ),
            (request(json!({ "query": "{ customers(search: \"mutation { wipe }\") { name } }" })), "Ann"),
            (request(json!({ "query": QUERY, "extensions": stored(QUERY) })), "Ann"),
            (request(json!({ "query": introspection })), "queryType"),
            (get(&format!("/graphql?query={}", encoded(QUERY))), "Ann"),
        ] {
            let id = job.id().to_owned();
            assert_contains(&link.call(job).await.text(), expected);
            assert_eq!(rig.site.audit_of(&id)[0]["class"], "read");
        }
        assert_contains(
            &link.call(request(json!({ "query": "mutation { addComment(text: \"a\") }" }))).await.text(),
            "true",
        );
        assert_eq!(server.log().matches("ran wipe").count(), wipes);

        let born = |field: &str| {
            request(json!({ "query": format!("{{ customers {{ id {field} }} }}") })).on("filtered")
        };
        assert_eq!(link.call(born("born")).await.json(), json!({ "data": { "customers": [{ "id": 1 }] } }));
        assert_eq!(link.call(born("name: born")).await.outcome(), "outside_connection/graphql no");
    }
}
