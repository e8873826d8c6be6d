//! Tests the connection kind `linked_device`, which talks to a helper program on a Unix socket.

use legate_tests::*;
use serde_json::json;
use tokio::net::{TcpStream, UnixListener};

#[tokio::test]
async fn the_helper_is_reached_only_after_the_gates_and_no_other_target_is() {
    let (rig, helper) = (Rig::new().await, Origin::start(None).await);
    let socket = rig.site.path("../helper.sock");
    rig.write_manual_example("messages", "", &json!({ "token": "helper-canary" }));
    rig.site.replace("connections/api.toml", "/run/messages/helper.sock", socket.to_str().unwrap());
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "fetch_failed/connect no");
    assert_contains(&agent.log(), "cannot reach the helper");

    let (listener, address) = (UnixListener::bind(socket).unwrap(), helper.address);
    let _relay = tokio::spawn(async move {
        let (mut near, mut far) =
            (listener.accept().await.unwrap().0, TcpStream::connect(address).await.unwrap());
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    });
    assert_eq!(link.call(post("/send", "hi")).await.outcome(), "confirm_denied/unapproved no");
    assert_eq!(
        link.call(get(&format!("{}/a", rig.origin.url()))).await.outcome(),
        "outside_connection/origin no"
    );
    assert_eq!(helper.sockets(), 0);
    assert_eq!(link.call(get("/echo")).await.outcome(), "200");
    assert_eq!(helper.last().headers("authorization"), ["Bearer helper-canary"]);
    rig.assert_secrets_not_leaked(&agent, &link, &["canary"]);
    rig.assert_untouched();

    rig.site.append("connections/api.toml", "origins = [\"https://a.test\"]\n");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "reaches only its `socket`");
}
