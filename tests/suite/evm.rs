//! Tests EVM connections against mock nodes (LEGATE-SEC-022). `lab/evm.rs` uses real nodes.

use legate_tests::*;
use serde_json::{Value, json};

const KEY: &str = "node-key-canary";

pub(crate) fn call(method: &str, params: Value) -> Job {
    action("call", json!({ "method": method, "params": params }))
}

thread_local! {
    /// The time at which this test created its first node. All of a test's nodes must agree on block times.
    static STARTED: i64 = jiff::Timestamp::now().as_second();
}

/// Makes `node` act as a node of `chain` at `height`. It responds to `eth_getCode` with the request's head,
/// and to other reads with their parameters.
fn serve_chain(node: &Origin, chain: u64, height: u64) {
    serve_chain_at(node, chain, height, STARTED.with(|started| *started));
}

/// Like `serve_chain`, with `timestamp` on every block.
fn serve_chain_at(node: &Origin, chain: u64, height: u64, timestamp: i64) {
    node.on("/", move |seen| {
        let response = |request: &Value| {
            let asked = request["params"][0].as_str().and_then(|block| u64::from_str_radix(block.strip_prefix("0x")?, 16).ok());
            let result = match request["method"].as_str().unwrap() {
                "eth_chainId" => json!(format!("{chain:#x}")),
                "eth_getBlockByNumber" => json!({ "number": format!("{:#x}", asked.unwrap_or(height)), "hash": format!("{:#066x}", asked.unwrap_or(height)), "timestamp": format!("{timestamp:#x}") }),
                "eth_getCode" => json!(seen.head),
                _ => request["params"].to_string().into(),
            };
            json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
        };
        Reply::ok(match serde_json::from_slice(&seen.body).unwrap() {
            Value::Array(batch) => batch.iter().rev().map(response).collect::<Value>().to_string(),
            one => response(&one).to_string(),
        })
    });
}

/// Creates a rig with one node for each of `heights`. The first node has an API key in its URL path.
pub(crate) async fn with_nodes(heights: &[u64], keys: &str) -> (Rig, Vec<Origin>) {
    let (rig, mut nodes, mut entries) = (Rig::new().await, Vec::new(), String::new());
    for (number, &height) in heights.iter().enumerate() {
        let node = Origin::start(Some(rig.pki.for_loopback().server())).await;
        serve_chain(&node, 1, height);
        entries += &format!(
            "[[evm.nodes]]\nname = \"n{number}\"\nurl = \"{}{}\"\n",
            node.url(),
            if number == 0 { "/v2/{{key}}" } else { "" }
        );
        nodes.push(node);
    }
    rig.site.write("secrets/key", KEY);
    rig.site.write("connections/api.toml", format!("protocol = \"evm\"\nkind = \"api_key\"\nsecrets.key = \"file:key\"\n[evm]\nchain_id = 1\n{keys}\n{entries}"));
    (rig, nodes)
}

fn methods_seen(node: &Origin) -> Vec<(usize, String)> {
    node.requests()
        .iter()
        .map(|seen| {
            (
                seen.socket,
                serde_json::from_slice::<Value>(&seen.body).unwrap()["method"]
                    .as_str()
                    .unwrap_or("batch")
                    .into(),
            )
        })
        .collect()
}

#[tokio::test]
async fn only_listed_methods_leave_also_inside_a_batch() {
    let (rig, nodes) = with_nodes(&[9], "trust = \"single\"").await;
    let (_agent, mut link) = rig.start().await;
    let batch = |calls: Value| action("batch", json!({ "calls": calls }));
    for job in [
        call("eth_sendRawTransaction", json!(["0x00"])),
        call("ETH_CHAINID", json!([])),
        action("call", json!({ "method": "eth_chainId", "Method": "eth_sign" })),
        batch(json!([{ "method": "eth_chainId" }, { "method": "personal_unlockAccount" }])),
        batch(json!([[{ "method": "eth_accounts" }]])),
        batch(vec![json!({ "method": "eth_chainId" }); 51].into()),
        Job { body: br#"{"method":"eth_chainId","method":"eth_sign"}"#.into(), ..call("", json!([])) },
    ] {
        assert_eq!(link.call(job).await.outcome(), "invalid_request/input no");
    }
    assert_eq!(nodes[0].sockets(), 0);
    let both =
        link.call(batch(json!([{ "method": "eth_chainId" }, { "method": "eth_gasPrice" }]))).await.json();
    assert_eq!(
        both,
        json!({ "trust": "single", "chain_id": 1, "results": [{ "result": "0x1", "nodes": ["n0"] }, { "result": "[]", "nodes": ["n0"] }] })
    );
}

#[tokio::test]
async fn each_new_socket_must_name_the_chain_and_a_key_stays_with_its_node() {
    let (rig, nodes) = with_nodes(&[9, 9], "trust = \"single\"").await;
    let (agent, mut link) = rig.start().await;
    let code = || call("eth_getCode", json!(["0x01", "latest"]));
    link.call(code()).await;
    assert_contains(link.call(code()).await.json()["result"].as_str().unwrap(), "POST /v2/[REDACTED] ");
    assert_eq!(
        methods_seen(&nodes[0]),
        [(1, "eth_chainId".into()), (1, "eth_getCode".into()), (1, "eth_getCode".into())]
    );
    assert_eq!((nodes[0].last().target(), nodes[1].sockets()), (&*format!("/v2/{KEY}"), 0));

    nodes[0].on("/", |_| Reply::hang_up());
    assert_eq!(link.call(code()).await.json()["nodes"], json!(["n1"]));
    serve_chain(&nodes[0], 5, 9);
    let before = nodes[0].requests().len();
    assert_eq!(link.call(code()).await.json()["nodes"], json!(["n1"]));
    assert_eq!(
        methods_seen(&nodes[0])[before..].iter().map(|(_, method)| method).collect::<Vec<_>>(),
        ["eth_chainId"]
    );
    assert_eq!(rig.site.audit_events("job").last().unwrap()["nodes"][0]["reason"], "chain_id");
    assert!(nodes[1].requests().iter().all(|seen| !seen.head.contains(KEY)));

    rig.site.write("secrets/key", "../other");
    assert_eq!(link.call(code()).await.json()["nodes"], json!(["n1"]));
    assert_eq!(nodes[0].requests().len(), before + 1);
    rig.assert_secrets_not_leaked(&agent, &link, &[KEY]);
}

#[tokio::test]
async fn a_read_is_pinned_to_a_hash_that_a_quorum_has() {
    let (rig, nodes) = with_nodes(&[1 << 40, 101, 100], "").await;
    let (_agent, mut link) = rig.start().await;
    let hash = |number: u64| format!("{number:#066x}");
    for (job, sent) in [
        (
            call("eth_getBalance", json!(["0x01"])),
            json!(["0x01", { "blockHash": hash(100), "requireCanonical": true }]),
        ),
        (
            call("eth_getStorageAt", json!(["0x01", "0x0", "0x7"])),
            json!(["0x01", "0x0", { "blockHash": hash(7), "requireCanonical": true }]),
        ),
        (call("eth_getBlockByNumber", json!(["safe", true])), json!([hash(100), true])),
        (call("eth_getLogs", json!([{}])), json!([{ "blockHash": hash(100) }])),
        (
            call("eth_getLogs", json!([{ "fromBlock": "0x1" }])),
            json!([{ "fromBlock": "0x1", "toBlock": "0x64" }]),
        ),
    ] {
        let response = link.call(job).await.json();
        assert_eq!(
            (&response["trust"], &response["result"]),
            (&json!("cross_checked"), &json!(sent.to_string()))
        );
    }
    for job in [
        call("eth_getBalance", json!(["0x01", "pending"])),
        call("eth_gasPrice", json!([])),
        call("eth_getLogs", json!([{ "FromBlock": "0x1" }])),
    ] {
        assert_eq!(link.call(job).await.outcome(), "invalid_request/input no");
    }
    assert_eq!(
        link.call(call("eth_getCode", json!(["0x01"]))).await.outcome(),
        "fetch_failed/disagreement yes"
    );

    // A node that does not respond delays nothing. While that node is offline, another node cannot move the
    // read to an old block by claiming to be far behind.
    nodes[0].on("/", |_| Reply::ok("").held());
    assert_eq!(link.call(call("eth_blockNumber", json!([]))).await.json()["result"], "0x64");
    nodes[0].on("/", |_| Reply::hang_up());
    serve_chain(&nodes[2], 1, 3);
    assert_eq!(
        link.call(call("eth_blockNumber", json!([]))).await.outcome(),
        "fetch_failed/disagreement yes"
    );
}

#[tokio::test]
async fn the_allowlist_and_the_limits_hold_for_every_node_and_across_a_restart() {
    let (rig, nodes) = with_nodes(&[9, 9], "calls_per_day = 5").await;
    rig.site.append(
        "allowlist.toml",
        &format!("[[deny]]\nname = \"no\"\nnetworks = \"127.0.0.1\"\nports = {}", nodes[1].address.port()),
    );
    let (mut agent, mut link) = rig.start().await;
    let batch =
        |count: usize| action("batch", json!({ "calls": vec![json!({ "method": "eth_chainId" }); count] }));
    assert_eq!(
        (link.call(batch(4)).await.outcome(), nodes[1].sockets()),
        ("fetch_failed/quorum yes".into(), 0)
    );
    agent.terminate();
    assert_eq!(
        (link.next().await.header["type"].as_str(), agent.exit_status().await),
        (Some("drain"), Some(0))
    );

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(batch(2)).await.outcome(), "busy/limit no");
    rig.site.write("allowlist.toml", "");
    rig.site.legate(&["reload"]).await.ok();
    // A job that reaches no node is refunded, so the last call of the daily limit is never used up.
    for _ in 0..2 {
        assert_eq!(link.call(batch(1)).await.outcome(), "network_blocked no");
    }
}

#[tokio::test]
async fn calls_in_flight_and_their_size_are_limited() {
    let (rig, nodes) = with_nodes(&[9], "trust = \"single\"").await;
    rig.site.replace(
        "connections/api.toml",
        "kind",
        "concurrency = 2\nmax_response_bytes = 300\nmax_request_bytes = 500\nkind",
    );
    let (_agent, mut link) = rig.start().await;
    assert_eq!(
        link.call(call("eth_call", json!(["a".repeat(500)]))).await.outcome(),
        "size_exceeded/request no"
    );
    link.send(&Vec::from_iter((0..20).map(|_| call("eth_gasPrice", json!([]))))).await;
    assert!(
        link.next_records(20).await.iter().all(|response| response.outcome() == "200")
            && nodes[0].sockets() <= 2
    );
    assert_eq!(
        link.call(call("eth_call", json!(["a".repeat(400)]))).await.outcome(),
        "size_exceeded/response yes"
    );
}

/// Makes `node` report chain 1, and respond to every other call with `result`.
pub(crate) fn always_respond(node: &Origin, result: &str, is_held: bool) {
    let result = result.to_owned();
    node.on("/", move |seen| {
        if String::from_utf8_lossy(&seen.body).contains("eth_chainId") {
            return Reply::ok(r#"{"id":0,"result":"0x1"}"#);
        }
        let reply = Reply::ok(format!(r#"{{"id":0,"result":{result}}}"#));
        if is_held { reply.held() } else { reply }
    });
}

fn receipt() -> Job {
    call("eth_getTransactionReceipt", json!([format!("{:#066x}", 1)]))
}

#[tokio::test]
async fn nodes_that_are_behind_neither_deny_a_receipt_nor_pass_for_healthy() {
    let (rig, nodes) = with_nodes(&[10, 10, 74], "").await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(action("health", json!({}))).await.json()["verdict"], "pass");
    serve_chain(&nodes[2], 1, 75);
    assert_eq!(link.call(action("health", json!({}))).await.json()["verdict"], "fail");

    nodes.iter().for_each(|node| always_respond(node, "null", false));
    assert_eq!(link.call(receipt()).await.json()["nodes"], json!(["n0", "n1", "n2"]));
    // The only node that has the receipt is slow. The agent asks it again after the others have returned
    // null.
    always_respond(&nodes[2], r#"{"status":"0x1"}"#, true);
    let asked = || methods_seen(&nodes[2]).iter().filter(|(_, method)| method.ends_with("Receipt")).count();
    let release = async {
        until("a second request", async || (asked() == 3).then_some(())).await;
        nodes[2].release();
    };
    assert_eq!(tokio::join!(link.call(receipt()), release).0.outcome(), "fetch_failed/disagreement yes");
}

#[tokio::test]
async fn an_agreed_response_is_redacted_and_takes_little_memory() {
    let (rig, nodes) = with_nodes(&[9, 9], "").await;
    rig.site.write("secrets/key", "Mixed-Case-Canary");
    rig.site.replace("connections/api.toml", "kind", "max_response_bytes = 4000000\nkind");
    let (agent, mut link) = rig.start().await;
    let result = format!(r#"{{"data":"Mixed-Case-Canary","logs":[{}{{}}]}}"#, r#"{"":0},"#.repeat(300_000));
    nodes.iter().for_each(|node| always_respond(node, &result, false));
    assert_eq!(link.call(receipt()).await.json()["result"]["data"], "[REDACTED]");
    assert!(agent.peak_memory_mib() < 110, "{}", agent.peak_memory_mib());

    nodes.iter().for_each(|node| always_respond(node, "[1000000000000000.0,0.50]", false));
    assert_contains(&link.call(receipt()).await.text(), r#""result":[1e15,0.5]"#);
}

#[tokio::test]
async fn a_missing_key_stops_only_its_own_node() {
    let (rig, nodes) = with_nodes(&[9, 9, 9], "").await;
    rig.site.replace("connections/api.toml", "file:key", "file:missing");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(call("eth_blockNumber", json!([]))).await.json()["nodes"], json!(["n1", "n2"]));
    assert_eq!(nodes[0].sockets(), 0);
}

#[tokio::test]
async fn a_cancelled_job_records_the_nodes_that_it_asked() {
    let (rig, nodes) = with_nodes(&[9], "trust = \"single\"").await;
    always_respond(&nodes[0], "null", true);
    let ((_agent, mut link), job) = (rig.start().await, receipt());
    link.send(std::slice::from_ref(&job)).await;
    nodes[0].wait_for_requests(2).await;
    link.control(json!({ "type": "cancel", "id": job.id() })).await;
    assert_eq!(link.next().await.outcome(), "cancelled maybe");
    let line = rig.site.audit_events("job").pop().unwrap();
    assert_eq!((&line["sent"], &line["nodes"][0]["outcome"]), (&json!("maybe"), &json!("cancelled")));
}

#[tokio::test]
async fn an_old_latest_block_is_refused_and_no_one_node_chooses_its_age() {
    let (rig, nodes) = with_nodes(&[9, 9, 9], "").await;
    let (_agent, mut link) = rig.start().await;
    let now = jiff::Timestamp::now().as_second();
    let set = |chains: [(u64, i64); 3]| {
        nodes.iter().zip(chains).for_each(|(node, (height, age))| serve_chain_at(node, 1, height, now - age));
    };
    let balance = |block: &str| call("eth_getBalance", json!(["0x01", block]));
    let age = |response: ReceivedRecord| response.json()["block"]["age_seconds"].as_u64().unwrap();

    // A lying node agrees with a node that stalled a day ago, and outvotes the node that is up to date.
    set([(9, 86_400), (9, 86_400), (7209, 0)]);
    assert_eq!(link.call(balance("latest")).await.outcome(), "fetch_failed/block_age yes");
    // The lying node gives the old block a recent timestamp.
    set([(9, 0), (9, 86_400), (7209, 0)]);
    nodes[2].on("/", |_| Reply::hang_up());
    assert_eq!(link.call(balance("latest")).await.outcome(), "fetch_failed/disagreement yes");
    // With two honest nodes, the lying node's timestamp has no effect.
    for lie in [0, 86_400] {
        set([(9, lie), (9, 100), (9, 100)]);
        assert!((100..300).contains(&age(link.call(balance("latest")).await)));
    }
    // The agent's clock is a day behind the nodes, so the agent cannot tell the block's age.
    set([(9, -86_400); 3]);
    assert_eq!(link.call(balance("latest")).await.outcome(), "fetch_failed/block_age yes");

    set([(9, 3600); 3]);
    assert_eq!(link.call(call("eth_blockNumber", json!([]))).await.outcome(), "fetch_failed/block_age yes");
    assert!(
        age(link.call(balance("0x7")).await) >= 3600 && age(link.call(balance("finalized")).await) >= 3600
    );
    rig.site.replace("connections/api.toml", "chain_id", "max_age = \"2h\"\nchain_id");
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(balance("latest")).await.json()["block"]["timestamp"], now - 3600);
}

#[tokio::test]
async fn nodes_that_have_all_stalled_are_not_healthy() {
    let (rig, nodes) = with_nodes(&[9, 9, 9], "").await;
    let an_hour_ago = jiff::Timestamp::now().as_second() - 3600;
    nodes.iter().for_each(|node| serve_chain_at(node, 1, 9, an_hour_ago));
    let (_agent, mut link) = rig.start().await;
    let health = link.call(action("health", json!({}))).await.json();
    assert_eq!(health["verdict"], "fail");
    assert!(health["nodes"][0]["age_seconds"].as_u64().unwrap() >= 3600);
}

#[tokio::test]
async fn a_filter_applies_to_a_result_that_several_nodes_agree_on() {
    let (rig, nodes) = with_nodes(&[9, 9], "").await;
    rig.site.append("connections/api.toml", "[[filter]]\ndrop = [\"$..data\"]");
    nodes.iter().for_each(|node| always_respond(node, r#"{"data":"planted","status":"0x1"}"#, false));
    let (_agent, mut link) = rig.start().await;
    let result = link.call(receipt()).await.text();
    assert!(result.contains("0x1") && !result.contains("planted"), "{result}");
}
