//! Tests three real anvil nodes. One node lies, or one is on another chain, or two are down (LEGATE-SEC-022).

use legate_tests::lab::{free_port, tool, wait_for_port};
use legate_tests::*;
use serde_json::{Value, json};

use crate::evm::call;

const HOLDER: &str = "0x00000000000000000000000000000000000000aa";
/// Anvil's first account, which is unlocked.
const SENDER: &str = "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266";

thread_local! {
    /// The time of the genesis block, shared by all nodes of a test. It is chosen so that the fifth block is
    /// new.
    static GENESIS: u64 = jiff::Timestamp::now().as_second().unsigned_abs() - 60;
}

fn time_of_block(height: u64) -> u64 {
    GENESIS.with(|genesis| genesis + 12 * height)
}

struct Anvil {
    port: u16,
    client: reqwest::Client,
    _process: Process,
}

impl Anvil {
    /// Starts a node. Nodes of the same chain produce identical blocks.
    async fn start(chain: u64, rig: &Rig) -> Self {
        let port = free_port();
        let options = [("--port", port.into()), ("--chain-id", chain), ("--timestamp", time_of_block(0))]
            .map(|(flag, value)| format!("{flag}={value}"));
        let node = Self {
            port,
            client: http_client(&rig.pki),
            _process: Process::start(tool("anvil").args(options).arg("--no-mining")),
        };
        wait_for_port(port).await;
        node.rpc(
            "eth_sendTransaction",
            json!([{ "from": SENDER, "to": HOLDER, "value": "0x64", "gas": "0x5208" }]),
        )
        .await;
        node.mine(1..=5).await;
        node
    }

    async fn mine(&self, heights: impl Iterator<Item = u64>) {
        for height in heights {
            self.rpc("evm_mine", json!([time_of_block(height)])).await;
        }
    }

    async fn rpc(&self, method: &str, params: Value) -> Value {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut response: Value = self
            .client
            .post(format!("http://127.0.0.1:{}", self.port))
            .json(&request)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }
}

async fn three(chains: [u64; 3]) -> (Rig, Vec<Anvil>) {
    let rig = Rig::new().await;
    let nodes = futures_util::future::join_all(chains.map(|chain| Anvil::start(chain, &rig))).await;
    let entry = |(name, node): (&str, &Anvil)| {
        format!("[[evm.nodes]]\nname = \"{name}\"\nurl = \"http://127.0.0.1:{}\"\n", node.port)
    };
    let entries: String = ["a", "b", "c"].into_iter().zip(&nodes).map(entry).collect();
    rig.site.write(
        "connections/api.toml",
        format!("protocol = \"evm\"\nkind = \"none\"\n[evm]\nchain_id = 7\n{entries}"),
    );
    rig.site.append("allowlist.toml", "plain_http = true");
    (rig, nodes)
}

fn balance() -> Job {
    call("eth_getBalance", json!([HOLDER, "latest"]))
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_node_that_lies_is_outvoted_but_is_believed_under_single() {
    let (rig, nodes) = three([7; 3]).await;
    nodes[0].rpc("anvil_setBalance", json!([HOLDER, "0xffff"])).await;
    let (_agent, mut link) = rig.start().await;
    let response = link.call(balance()).await.json();
    let age = response["block"]["age_seconds"].as_u64().unwrap();
    let block = json!({ "number": 5, "timestamp": time_of_block(5), "age_seconds": age, "hash": nodes[1].rpc("eth_getBlockByNumber", json!(["latest", false])).await["hash"] });
    let expected = json!({ "trust": "cross_checked", "chain_id": 7, "result": "0x64", "nodes": ["b", "c"], "block": block });
    assert_eq!(response, expected);

    let first = link.call(call("eth_getBlockByNumber", json!(["0x1", true]))).await.json()["result"].take();
    let transaction = &first["transactions"][0]["hash"];
    let calls = json!([
        { "method": "eth_getTransactionReceipt", "params": [transaction] },
        { "method": "eth_getTransactionByBlockNumberAndIndex", "params": ["0x1", "0x0"] },
        { "method": "eth_getBlockReceipts", "params": ["0x1"] },
        { "method": "eth_getTransactionCount", "params": [SENDER] },
        { "method": "eth_call", "params": [{ "to": HOLDER }, "earliest"] },
        { "method": "eth_getLogs", "params": [{ "fromBlock": "0x0" }] },
    ]);
    let results = link.call(action("batch", json!({ "calls": calls }))).await.json()["results"].take();
    let found =
        ["/0/result/status", "/1/result/hash", "/2/result/0/to", "/3/result", "/4/result", "/5/result"]
            .map(|place| results.pointer(place).cloned());
    assert_eq!(json!(found), json!(["0x1", transaction, HOLDER, "0x1", "0x", []]), "{results}");
    assert_eq!(
        link.call(call("eth_getBalance", json!([HOLDER, "0x99"]))).await.outcome(),
        "fetch_failed/block yes"
    );

    nodes[1].rpc("anvil_setBalance", json!([HOLDER, "0x1"])).await;
    assert_eq!(link.call(balance()).await.outcome(), "fetch_failed/disagreement yes");
    rig.site.replace("connections/api.toml", "chain_id", "trust = \"single\"\nchain_id");
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(
        link.call(balance()).await.json(),
        json!({ "trust": "single", "chain_id": 7, "result": "0xffff", "nodes": ["a"] })
    );
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_node_on_another_chain_has_no_vote_and_with_two_down_reads_fail() {
    let (rig, mut nodes) = three([8, 7, 7]).await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(balance()).await.json()["nodes"], json!(["b", "c"]));
    let health = link.call(action("health", json!({}))).await.json();
    assert_eq!(
        (&health["verdict"], &health["nodes"][0]),
        (&json!("pass"), &json!({ "name": "a", "up": false, "code": "fetch_failed", "reason": "chain_id" }))
    );
    nodes.pop();
    assert_eq!(link.call(balance()).await.outcome(), "fetch_failed/quorum yes");

    let (rig, mut nodes) = three([7; 3]).await;
    let (_agent, mut link) = rig.start().await;
    nodes.pop();
    assert_eq!(link.call(balance()).await.json()["nodes"], json!(["a", "b"]));
    nodes.pop();
    assert_eq!(link.call(balance()).await.outcome(), "fetch_failed/quorum yes");
    assert_eq!(rig.site.legate(&["connections", "test", "api"]).await.status, 1);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn health_reports_height_lag_and_the_depth_of_a_reorg() {
    let (rig, nodes) = three([7; 3]).await;
    nodes[0].mine(6..=9).await;
    let (_agent, mut link) = rig.start().await;
    let mut column = async |key: &str| {
        let health = link.call(action("health", json!({}))).await.json();
        assert_eq!(health["trust"], "single");
        health["nodes"].as_array().unwrap().iter().map(|node| node[key].clone()).collect::<Value>()
    };
    assert_eq!(column("reorg_depth").await, json!([null, null, null]));
    assert_eq!(
        [column("height").await, column("lag").await, column("syncing").await],
        [json!([9, 5, 5]), json!([0, 4, 4]), json!([false, false, false])]
    );

    nodes[0].rpc("anvil_rollback", json!([3])).await;
    nodes[0].mine(20..=24).await;
    nodes[1].mine(6..=40).await;
    assert_eq!(column("reorg_depth").await, json!([3, 0, 0]));
}
