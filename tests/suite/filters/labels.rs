//! One value has one label on every replica and after a restart, and another label on another agent (LEGATE-SEC-027).

use super::*;

const MASK: &str = "[[filter]]\nmask = [\"email\"]";

async fn label(site: &Site) -> Value {
    let label = site.legate(&["call", "api", "/"]).await.json()["items"][0]["email"].take();
    assert_label(&label, "EMAIL");
    label
}

fn lose_state(site: &Site) {
    std::fs::remove_dir_all(site.state_dir()).unwrap();
}

#[tokio::test]
async fn a_lone_agent_keeps_a_key_of_its_own_and_never_replaces_a_damaged_one() {
    let (rig, other) = (rig_with("", MASK).await, rig_with("", MASK).await);
    let first = label(&rig.site).await;
    assert_eq!(label(&rig.site).await, first);
    assert_ne!(label(&other.site).await, first);

    rig.connection("open", "kind = \"none\"");
    std::fs::write(rig.site.state_dir().join("label-key.json"), "{").unwrap();
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/")).await.outcome(), "internal/label_key no");
    assert_eq!(link.call(get("/").on("open")).await.outcome(), "200");
    assert_contains(&agent.log(), "label-key.json (it is damaged)");
}

#[tokio::test]
async fn replicas_need_a_shared_key_for_masks_but_not_for_addresses() {
    let rig = rig_with("", "").await;
    rig.site.append("agent.toml", "[replicas]\ncount = 2");
    rig.origin.on("/up", |_| Reply::ok("10.0.0.1:9100 10.0.0.2:9100 10.0.0.1:80"));
    let hosts = rig.site.legate(&["call", "api", "/up", "--for-model"]).await.ok();
    let labels = Vec::from_iter(hosts.split(' ').map(|host| host.rsplit_once(':').unwrap().0));
    assert!(labels[0] == labels[2] && labels[0] != labels[1] && labels[1].starts_with("[IP:"), "{hosts}");
    lose_state(&rig.site);
    assert_eq!(rig.site.legate(&["call", "api", "/up", "--for-model"]).await.ok(), hosts);

    rig.api("", MASK);
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "set `label_key_file`");
    rig.site.replace("agent.toml", "[control_plane]", "label_key_file = \"secrets/labels\"\n[control_plane]");
    rig.site.write("secrets/labels", "short\n");
    assert_contains(&rig.site.legate(&["call", "api", "/"]).await.stderr, "fewer than 32 characters");
    rig.site.write("secrets/labels", "0123456789abcdef0123456789abcdef\n");
    let first = label(&rig.site).await;
    lose_state(&rig.site);
    rig.site.write("secrets/labels", "\u{feff}0123456789abcdef0123456789abcdef\r\n");
    assert_eq!(label(&rig.site).await, first);

    rig.bearer("thief", "file:labels");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "never sent to a target");
}

#[tokio::test]
async fn no_reference_reads_the_key_in_the_state_directory() {
    let rig = rig_with("", MASK).await;
    label(&rig.site).await;
    rig.site.append("agent.toml", "[stores.state]\ntype = \"file\"\ndirectory = \"../state\"");
    rig.bearer("thief", "state:label-key.json");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a").on("thief")).await.outcome(), "secret_unavailable/denied no");
}
