//! Measures the control plane's memory with many idle agents. Each simulated agent opens a link over TLS,
//! sends a hello and responds to pings.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use legate_protocol::{AgentRecord, Hello};
use legate_tests::*;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::load::memory_mib;

const AGENTS: usize = 1000;
/// How long the agents stay linked. This is longer than the interval between two pings.
const IDLE: Duration = Duration::from_secs(20);

pub(crate) async fn idle_agents() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    let (key, address) = (control.command(&["key"]).await.ok(), control.url.trim_start_matches("https://"));
    let (alone, mut links) = (memory_mib(control.process.id(), "VmRSS"), Vec::new());

    for agent in (0..AGENTS).map(|number| format!("agent-{number}")) {
        control
            .command(&["agents", "add", &agent, "--token-file", rig.site.path(&agent).to_str().unwrap()])
            .await
            .ok();
        let mut request = format!("wss://{address}/v1/link").into_client_request().unwrap();
        request
            .headers_mut()
            .insert("authorization", format!("Bearer {}", rig.site.read(&agent).trim()).parse().unwrap());
        request.headers_mut().insert("sec-websocket-protocol", "legate.v1".parse().unwrap());
        let stream = rig.pki.connect(address).await;
        let mut link = tokio_tungstenite::client_async(request, stream).await.unwrap().0;
        let hello = Hello {
            agent,
            instance: "i-1".into(),
            nonce: Hello::fresh_nonce(),
            version: "0.1.0".into(),
            capacity: 64,
            keys: vec![key.trim().parse().unwrap()],
            features: vec![],
            draining: false,
            key_share: None,
        };
        link.send(Message::Binary(AgentRecord::Hello(hello).encode(b"").unwrap().as_bytes().clone()))
            .await
            .unwrap();
        links.push(tokio::spawn(async move { while let Some(Ok(_)) = link.next().await {} }));
    }
    tokio::time::sleep(IDLE).await;
    assert!(links.iter().all(|link| !link.is_finished()), "a link ended");
    println!(
        "The control plane: {alone:.1} MiB alone, and at most {:.1} MiB with {AGENTS} idle agents",
        memory_mib(control.process.id(), "VmHWM")
    );
}
