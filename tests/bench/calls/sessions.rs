//! Compares a PostgreSQL query and an MCP call with a direct client that keeps its session.

use legate_tests::lab::{Postgres, free_port, tool, wait_for_port};
use legate_tests::*;
use serde_json::{Value, json};

use crate::compare;
use crate::load::{Figures, Path};
use crate::peers::Peers;
use crate::product::Legate;

const PASSWORD: &str = "bench-database-password";
/// The first query is as cheap as a query can be. The second is like one that an application would make.
const QUERIES: [(&str, &str); 2] = [
    ("One row by its key", "select * from orders where id = 7"),
    ("A sum over 20,000 rows", "select customer, sum(total) from orders group by customer"),
];

pub(crate) async fn run(peers: &Peers) {
    postgres(peers).await;
    mcp(peers).await;
}

fn allow(rig: &Rig, port: u16, more: &str) {
    rig.site.append(
        "allowlist.toml",
        &format!("[[allow]]\nname = \"target\"\nnetworks = [\"127.0.0.1\"]\nports = [{port}]\n{more}"),
    );
}

async fn action(legate: &Legate, label: &str, (connection, action): (&str, &str), input: &Value) -> Path {
    let job = json!({ "connection": connection, "action": action, "input": input });
    let result = legate.control.job(job.clone()).await;
    assert_eq!(result["http"]["status"], 200, "{result}");
    let min_bytes = result.to_string().len() as u32;
    Path { min_bytes, ..legate.post(label, "/v1/agents/acme/jobs", job.to_string()) }
}

async fn postgres(peers: &Peers) {
    let mut running = None;
    let with_database = async |rig: &Rig| {
        let postgres = running.insert(Postgres::start(rig).await);
        let schema = format!(
            "create user app password '{PASSWORD}';
            create table orders as select n as id, 'c' || n % 5 as customer, n as total from generate_series(1, 20000) n;
            create index on orders (id); analyze orders; grant select on orders to app"
        );
        postgres.query_as("postgres", "", &schema).await.ok();
        allow(rig, postgres.port, "");
        rig.site.write("secrets/password", PASSWORD);
        let mut file = format!(
            "protocol = \"postgres\"\nkind = \"basic_auth\"\norigins = [\"tcp://127.0.0.1:{}\"]\nvalues.username = \"app\"\nsecrets.password = \"file:password\"\n[postgres]\ndatabase = \"postgres\"\n",
            postgres.port
        );
        for (n, (description, sql)) in QUERIES.iter().enumerate() {
            file += &format!("queries.q{n} = {{ description = \"{description}\", sql = \"{sql}\" }}\n");
        }
        rig.site.write("connections/target.toml", file);
    };
    let legate = Legate::start(peers, &peers.plain, with_database).await;
    let url = format!("postgres://app@127.0.0.1:{}/postgres?sslmode=require", running.as_ref().unwrap().port);
    Figures::print_head("PostgreSQL, one caller");
    for (n, (label, sql)) in QUERIES.iter().enumerate() {
        compare(&[(&action(&legate, label, ("target", &format!("q{n}")), &json!({})).await, 1)], 2).await;
        legate.rig.site.write("query.sql", sql);
        let mut pgbench = tool("pgbench");
        pgbench
            .args(["-n", "-M", "extended", "-T", "5", "-f"])
            .arg(legate.rig.site.path("query.sql"))
            .arg(&url);
        let printed = Output::of(pgbench.env("PGPASSWORD", PASSWORD)).await.ok();
        println!(
            "  The same with pgbench: {}",
            printed.lines().find(|line| line.starts_with("latency average")).unwrap()
        );
    }
}

async fn mcp(peers: &Peers) {
    let (port, programs) = (free_port(), std::env::var("LEGATE_NODE").unwrap());
    let script = format!("{programs}/node_modules/@modelcontextprotocol/server-everything/dist/index.js");
    let server = Process::start(tool("node").args([&script, "streamableHttp"]).env("PORT", port.to_string()));
    wait_for_port(port).await;
    let with_server = async |rig: &Rig| {
        allow(rig, port, "plain_http = true");
        let file = format!(
            "protocol = \"mcp\"\nkind = \"none\"\norigins = [\"http://127.0.0.1:{port}\"]\n[mcp]\npath = \"/mcp\"\n"
        );
        rig.site.write("connections/target.toml", file);
        let listed = rig.site.legate(&["connections", "tools", "target", "--json"]).await.json();
        rig.site
            .legate(&[
                "connections",
                "pin",
                "target",
                "--digest",
                listed["digest"].as_str().unwrap(),
                "echo=read",
            ])
            .await
            .ok();
        let keeping =
            rig.site.read("connections/target.toml").replace("[mcp]", "[mcp]\nkeep_sessions = true");
        rig.site.write("connections/keeping.toml", keeping);
    };
    let legate = Legate::start(peers, &peers.plain, with_server).await;

    let (url, accept) = (format!("http://127.0.0.1:{port}/mcp"), "application/json, text/event-stream");
    let rpc = |method, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "wrk", "version": "4" } });
    let opening = http_client(&peers.pki)
        .post(&url)
        .header("accept", accept)
        .header("content-type", "application/json");
    let opened = opening.body(rpc("initialize", hello).to_string()).send().await.unwrap();
    let session = opened.headers()["mcp-session-id"].to_str().unwrap().to_owned();
    let arguments = json!({ "message": "hello" });
    let direct = Path {
        headers: vec![
            ("Accept", accept.into()),
            ("Content-Type", "application/json".into()),
            ("Mcp-Session-Id", session),
        ],
        body: Some(rpc("tools/call", json!({ "name": "echo", "arguments": arguments })).to_string()),
        min_bytes: 100,
        ..Path::get("A direct client, in one session", url, server.id())
    };
    Figures::print_head("The MCP reference server, one caller");
    let kept = action(&legate, "Legate, with `keep_sessions`", ("keeping", "echo"), &arguments).await;
    let fresh = action(&legate, "Legate, with a session for each call", ("target", "echo"), &arguments).await;
    compare(&[(&direct, 1), (&kept, 1), (&fresh, 1)], 2).await;
}
