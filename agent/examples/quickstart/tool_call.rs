//! The last step of the tour, which uses the control plane's HTTP API: a connection, a grant and a tool call.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::site::{AGENT, CONSUMER};

const CALLS: &str = "/v1/tools/inventory__status/calls";

pub(crate) async fn show(control: SocketAddr, token: &str) -> anyhow::Result<()> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    #[allow(clippy::disallowed_methods, reason = "this is the platform's side, not the agent's")]
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(30)).build()?;
    let post = async |path: &str, body: Value| {
        client
            .post(format!("http://{control}{path}"))
            .bearer_auth(token)
            .json(&body)
            .send()
            .await?
            .json::<Value>()
            .await
    };

    let connection = post("/v1/connections", json!({ "name": "inventory", "agent": AGENT })).await?;
    let before = post(CALLS, json!({})).await?;
    let grant = json!({ "connection": connection["id"], "consumer": CONSUMER, "actions": ["status"], "expires_at": Timestamp::now() + 24.hours() });
    // The agent's inventory may not have arrived yet.
    for _ in 0..100 {
        if post("/v1/grants", grant.clone()).await?["code"] != "not_approved" {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let after = post(CALLS, json!({})).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    println!(
        "\n5. A tool call, before and after the platform grants it to `{CONSUMER}`.\n   POST {CALLS}\n   -> {}: {}\n   -> {} {}",
        text(&before["code"]),
        text(&before["detail"]),
        after["result"]["http"]["status"],
        text(&after["result"]["body"])
    );
    ensure!(
        before["code"] == "not_granted" && after["result"]["http"]["status"] == 200,
        "that call did not end as described"
    );
    Ok(())
}
