//! Tests of reconnecting that need their own name resolution, or a whole fleet of agents.

use std::collections::BTreeSet;

use legate_tests::lab::tool;
use legate_tests::*;

/// Starts an agent that resolves names only through the site's `hosts` file.
fn run_agent_with_own_hosts(rig: &Rig) -> Process {
    rig.site.write("nsswitch.conf", "hosts: files\n");
    let script =
        r#"mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$0" run"#;
    Process::start(
        tool("unshare")
            .args(["--mount", "sh", "-c", script])
            .arg(binary("legate"))
            .current_dir(rig.site.path(""))
            .env("LEGATE_CONFIG_DIR", rig.site.path(""))
            .env("LEGATE_STATE_DIR", rig.site.state_dir()),
    )
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_name_that_resolves_late_and_listens_at_one_of_two_addresses_is_reached() {
    let rig = Rig::new().await;
    rig.site.replace("agent.toml", "ws://127.0.0.1", "ws://localhost");
    rig.site.write("hosts", "");
    let agent = run_agent_with_own_hosts(&rig);
    until("a second failure", async || (agent.log().matches("no link").count() >= 2).then_some(())).await;
    assert_contains(&agent.wait_for_log("no link").await, "localhost");

    // Write in place, because the bind mount would not follow a rename. The resolver returns the IPv6 address
    // first, and nothing listens there.
    std::fs::write(rig.site.path("hosts"), "::1 localhost\n127.0.0.1 localhost\n").unwrap();
    assert_eq!(rig.plane.accept().await.call(get("/a")).await.outcome(), "200");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn fifty_agents_all_reconnect_at_different_times() {
    let rig = Rig::new().await;
    let (mut agents, mut links) = (Vec::new(), Vec::new());
    for number in 0..50 {
        let state_dir = rig.site.state_dir().with_extension(number.to_string());
        agents.push(Process::start(rig.site.command(&["run"]).env("LEGATE_STATE_DIR", state_dir)));
        links.push(rig.plane.accept().await);
    }
    let mut offline: BTreeSet<_> = links.drain(..).map(|link| link.hello["instance"].to_string()).collect();
    assert_eq!(offline.len(), 50);

    while !offline.is_empty() {
        let mut link = rig.plane.accept().await;
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        offline.remove(&link.hello["instance"].to_string());
        links.push(link);
    }
    let mut first_waits = BTreeSet::new();
    for agent in &agents {
        let line = agent.wait_for_log("dialling again in").await;
        first_waits.insert(line.rsplit(' ').next().unwrap().to_owned());
    }
    assert!(first_waits.len() > 25, "{first_waits:?}");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_pooled_socket_is_not_used_once_its_name_resolves_elsewhere() {
    let rig = Rig::new().await;
    let port = rig.origin.address.port();
    let moved = Origin::start_at(&format!("127.0.0.2:{port}"), Some(rig.pki.for_loopback().server())).await;
    rig.site
        .write("connections/api.toml", format!("kind = \"none\"\norigins = [\"https://localhost:{port}\"]"));
    let rule = format!(
        "[[allow]]\nname = \"a\"\nhosts = [\"localhost\"]\nnetworks = [\"127.0.0.1\", \"127.0.0.2\"]\nports = [{port}]"
    );
    rig.site.write("allowlist.toml", rule);
    rig.site.write("hosts", "127.0.0.1 localhost\n");
    let _agent = run_agent_with_own_hosts(&rig);
    let mut link = rig.plane.accept().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    for (address, outcome) in [("127.0.0.2", "200"), ("127.0.0.3", "network_blocked no")] {
        std::fs::write(rig.site.path("hosts"), format!("{address} localhost\n")).unwrap();
        assert_eq!(link.call(get("/a")).await.outcome(), outcome);
    }
    assert_eq!((rig.origin.count("/a"), moved.count("/a")), (1, 1));
}
