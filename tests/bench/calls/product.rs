//! Runs an agent behind `legate-control`, with every gate enabled.

use jiff::{Timestamp, ToSpan};
use legate_tests::lab::free_port;
use legate_tests::*;
use serde_json::{Value, json};

use crate::load::Path;
use crate::peers::Peers;

pub(crate) const TOKEN: &str = "bench_8Jq2vXr5LmT0cYw7NpZ4sKd9HbF3uGe6";
/// The number of allowlist rules, which is also the number of connections.
pub(crate) const RULES: usize = 100;

pub(crate) struct Legate {
    pub(crate) agent: Process,
    pub(crate) control: Control,
    pub(crate) rig: Rig,
    pub(crate) owner: Caller,
    metrics: String,
}

/// Writes the rules and connections. The rule that allows the origin comes last.
pub(crate) fn write_policy(rig: &Rig, origin: &str, count: usize) {
    let mut rules = String::new();
    for n in 1..count {
        let address = format!("10.{}.{}.7", n / 250, n % 250);
        rules += &format!("[[allow]]\nname = \"r{n}\"\nnetworks = [\"{address}\"]\npaths = [\"/api/**\"]\n");
        rig.site.write(
            &format!("connections/c{n}.toml"),
            format!("kind = \"none\"\norigins = [\"https://{address}\"]\n"),
        );
    }
    let port = origin.rsplit(':').next().unwrap();
    rules += &format!(
        "[[allow]]\nname = \"origin\"\nnetworks = [\"127.0.0.1\"]\nports = [{port}]\npaths = [\"/data\", \"/large\", \"/files/*\"]\nplain_http = true\n"
    );
    rig.site.write("allowlist.toml", rules);
}

/// Writes the baseline policy, and the connections `api` and `open` to `origin`.
pub(crate) fn write_config(rig: &Rig, peers: &Peers, origin: &str) {
    rig.site.append("ca.pem", &peers.pki.pem());
    rig.site.write("secrets/token", TOKEN);
    write_policy(rig, origin, RULES);
    let api = r#"kind = "bearer_token"
            raw_http = true
            secrets = { token = "file:token" }
            actions.data = { description = "Read.", method = "GET", path = "/data", class = "read" }
            standing = [{ methods = ["POST"], paths = ["/data"] }]"#;
    for (name, rest) in [("api", api), ("open", "kind = \"none\"")] {
        rig.site.write(&format!("connections/{name}.toml"), format!("origins = [\"{origin}\"]\n{rest}\n"));
    }
}

impl Legate {
    pub(crate) async fn start(peers: &Peers, origin: &str, adjust: impl AsyncFnOnce(&Rig)) -> Self {
        let (rig, port) = (Rig::new().await, free_port());
        let mut control = Control::start(&rig).await;
        control
            .kill_and_restart(&format!(
                "[limits]\nrequests_per_second = 1000000\n[observe]\nlisten = \"127.0.0.1:{port}\""
            ))
            .await;
        write_config(&rig, peers, origin);
        adjust(&rig).await;
        rig.site.legate(&["check"]).await.ok();
        let (agent, owner) = (rig.site.run_agent(), control.caller("bench", "read,write,use", &[]).await);
        control.wait_for_agent().await;
        Self { agent, control, rig, owner, metrics: format!("http://127.0.0.1:{port}/metrics") }
    }

    pub(crate) fn post(&self, name: &str, route: &str, body: String) -> Path {
        Path {
            token: Some(self.owner.token.clone()),
            body: Some(body),
            ..Path::get(name, format!("{}{route}", self.control.url), self.agent.id())
        }
    }

    pub(crate) fn job(&self, name: &str, method: &str, url: &str) -> Path {
        self.post(
            name,
            "/v1/agents/acme/jobs",
            json!({ "connection": "api", "method": method, "url": url }).to_string(),
        )
    }

    /// Grants every GET on `connection`, and returns its gateway URL.
    pub(crate) async fn gateway(&self, connection: &str) -> String {
        self.grant(connection, "http", json!({ "methods": ["GET"], "paths": ["/**"] })).await;
        format!("{}/v1/gateway/{connection}", self.control.url)
    }

    pub(crate) async fn gateway_request(&self) -> Path {
        let url = self.gateway("api").await + "/data";
        Path {
            token: Some(self.owner.token.clone()),
            ..Path::get("Legate, through the gateway", url, self.agent.id())
        }
    }

    async fn grant(&self, connection: &str, key: &str, granted: Value) {
        let id =
            self.owner.post("/v1/connections", json!({ "name": connection, "agent": "acme" })).await.id();
        let grant = json!({ "connection": id, "consumer": "bench", key: granted, "expires_at": Timestamp::now() + 1.hour() });
        until("the grant", async || {
            (self.owner.post("/v1/grants", grant.clone()).await.status == 201).then_some(())
        })
        .await;
    }

    pub(crate) async fn tool_call(&self) -> Path {
        self.grant("api", "actions", json!(["data"])).await;
        self.post("Legate, as a tool call", "/v1/tools/api__data/calls", "{}".into())
    }

    /// Returns how many messages the control plane has signed, and how many records those messages held.
    pub(crate) async fn signed(&self) -> (f64, f64) {
        let text = http_client(&self.rig.pki).get(&self.metrics).send().await.unwrap().text().await.unwrap();
        let count = |what| {
            text.lines()
                .find_map(|line| {
                    line.strip_prefix(&format!("legate_control_signed_{what}_total "))?.parse().ok()
                })
                .unwrap()
        };
        (count("messages"), count("records"))
    }
}
