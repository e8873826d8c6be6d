//! Pinned devices (LEGATE-SEC-014).

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use legate_tests::*;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

pub(crate) fn entry(name: &str, device: &Origin, pin: &str) -> String {
    format!(
        "[[device]]\nname = \"{name}\"\naddress = \"{}\"\nport = {}\npin = \"{pin}\"\n",
        device.address.ip(),
        device.address.port()
    )
}

/// Creates a rig that has no allow rule. Its connection `api` is for the devices `bmc-*`.
pub(crate) async fn rig_for_devices() -> Rig {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    rig.site.write(
        "connections/api.toml",
        "kind = \"bearer_token\"\ndevices = \"bmc-*\"\n[secrets]\ntoken = \"vault:kv/api#token\"",
    );
    rig
}

pub(crate) async fn device() -> (Origin, Identity) {
    let identity = Identity::of_device();
    let server = Origin::start(Some(identity.server_signing_with(&identity, &TLS13))).await;
    // Close the socket after each response, so that each job needs a new handshake.
    server.on("/a", |_| Reply::new(200, &[("Connection", "close")], "ok").then_close());
    (server, identity)
}

pub(crate) fn replace_certificate(device: &Origin, identity: &Identity) {
    device.set_tls(identity.server_signing_with(identity, &TLS13));
}

pub(crate) async fn wait_for_pin(rig: &Rig, pin: &str) {
    until("the pin", async || (rig.site.status().await["devices"][0]["pin"] == pin).then_some(())).await;
}

#[tokio::test]
async fn a_pin_replaces_chain_name_and_dates_but_not_the_proof_of_the_key() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &identity.pin()));
    let (_agent, mut link) = rig.start().await;
    for version in [&TLS12, &TLS13] {
        bmc.set_tls(identity.server_signing_with(&identity, version));
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        bmc.set_tls(identity.server_signing_with(&Identity::of_device(), version));
        assert_eq!(link.call(get("/a")).await.outcome(), "tls_failed no");
    }
    assert_eq!(
        (bmc.requests().len(), bmc.last().headers("authorization")),
        (2, vec![&*format!("Bearer {SECRET}")])
    );
    assert_eq!(rig.site.audit_events("job")[0]["device"], "bmc-1");
}

/// A server's cache of TLS sessions, which counts the sessions that it offers and those that a client resumes.
#[derive(Debug, Default)]
struct SessionCounts {
    offered: AtomicUsize,
    resumed: AtomicUsize,
}

impl rustls::server::StoresServerSessions for SessionCounts {
    fn put(&self, _: Vec<u8>, _: Vec<u8>) -> bool {
        self.offered.fetch_add(1, Relaxed);
        true
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.take(key)
    }

    fn take(&self, _: &[u8]) -> Option<Vec<u8>> {
        self.resumed.fetch_add(1, Relaxed);
        None
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn no_session_with_a_device_is_resumed() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    let sessions = Arc::new(SessionCounts::default());
    let mut tls = Arc::unwrap_or_clone(identity.server_signing_with(&identity, &TLS13));
    tls.session_storage = sessions.clone();
    bmc.set_tls(tls.into());
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &identity.pin()));
    let (_agent, mut link) = rig.start().await;
    for _ in 0..3 {
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
    }
    assert!(sessions.offered.load(Relaxed) > 0);
    assert_eq!(sessions.resumed.load(Relaxed), 0);
}

#[tokio::test]
async fn one_connection_serves_a_fleet_and_nothing_else_reaches_a_device() {
    let (rig, (first, identity), (second, other), (pdu, of_pdu)) =
        (rig_for_devices().await, device().await, device().await, device().await);
    let fleet: String = (3..=200)
        .map(|number| {
            format!(
                "[[device]]\nname = \"bmc-{number}\"\naddress = \"127.0.1.{number}\"\npin = \"{}\"\n",
                other.pin()
            )
        })
        .collect();
    let deny = "[[deny]]\nname = \"no-users\"\nnetworks = \"127.0.0.0/8\"\npaths = \"/users\"\n";
    rig.site.write(
        "allowlist.toml",
        [
            entry("bmc-1", &first, &identity.pin()),
            entry("bmc-2", &second, &other.pin()),
            entry("pdu", &pdu, &of_pdu.pin()),
            fleet,
            deny.into(),
        ]
        .concat(),
    );
    rig.site.write("connections/plain.toml", format!("kind = \"none\"\norigins = \"{}\"", first.url()));
    let (_agent, mut link) = rig.start().await;
    for (job, outcome) in [
        (get("/a").with("device", "bmc-1"), "200"),
        (get("/a").with("device", "bmc-2"), "200"),
        (get("/a"), "ambiguous_connection/device no"),
        (get("/a").with("device", "pdu"), "outside_connection/device no"),
        (get("/a").with("device", "bmc-999"), "outside_connection/device no"),
        (get(&pdu.url()), "outside_connection/device no"),
        (get(&pdu.url()).with("device", "bmc-1"), "outside_connection/origin no"),
        (get(&format!("http://{}/a", first.address)).with("device", "bmc-1"), "outside_connection/origin no"),
        (get("/users").with("device", "bmc-1"), "network_blocked no"),
        (get("/a").on("plain"), "network_blocked no"),
        (get("/a").with("device", "bmc-1").with("pin", "first-use"), "unsupported no"),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), outcome, "{}", job.header);
    }
    assert_eq!([first.requests().len(), second.requests().len(), pdu.sockets()], [1, 1, 0]);

    // With an allow rule, the same address is an ordinary target, so its certificate is fully verified.
    rig.site.append(
        "allowlist.toml",
        &format!("[[allow]]\nname = \"it\"\nnetworks = \"127.0.0.1\"\nports = {}", first.address.port()),
    );
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/a").on("plain")).await.outcome(), "tls_failed no");
}

#[tokio::test]
async fn a_first_use_pin_is_taken_by_the_agent_alone_and_a_mismatch_never_clears_itself() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, "first-use"));
    assert_contains(&rig.site.legate(&["call", "api", "/a"]).await.stderr, "not_approved");
    assert_eq!((bmc.sockets(), rig.store.sockets()), (0, 0));

    bmc.set_tls(identity.server_signing_with(&Identity::of_device(), &TLS13));
    let (agent, mut link) = rig.start().await;
    agent.wait_for_log("no pin yet").await;
    assert_eq!(link.call(get("/a")).await.outcome(), "not_approved/unpinned no");
    replace_certificate(&bmc, &identity);
    wait_for_pin(&rig, &identity.pin()).await;
    assert_eq!((bmc.requests().len(), &rig.site.audit_events("pin")[0]["new"]), (0, &json!(identity.pin())));
    assert_eq!(link.call(get("/a")).await.outcome(), "200");

    let updated = Identity::of_device();
    replace_certificate(&bmc, &updated);
    drop(agent);
    let (agent, mut link) = rig.start().await;
    for _ in 0..3 {
        assert_eq!(link.call(get("/a")).await.outcome(), "pin_mismatch no");
    }
    let local = format!(
        "pinned to {} but shows {}; if its certificate was replaced, run `legate devices repin bmc-1`",
        identity.pin(),
        updated.pin()
    );
    for shown in [
        agent.log(),
        rig.site.legate(&["status"]).await.stdout,
        rig.site.legate(&["devices", "list"]).await.ok(),
    ] {
        assert_contains(&shown, &local);
    }
    assert!(bmc.requests().len() == 1 && !String::from_utf8_lossy(&link.received).contains("sha256"));

    let saved = rig.site.read("../state/pins.json");
    std::fs::remove_file(rig.site.state_dir().join("pins.json")).unwrap();
    assert_eq!(
        (rig.site.legate(&["reload"]).await.status, link.call(get("/a")).await.outcome().as_str()),
        (2, "pin_mismatch no")
    );
    rig.site.write("../state/pins.json", saved);

    assert_eq!(rig.site.legate(&["devices", "repin", "bmc-1"]).await.status, 2);
    assert_eq!(
        rig.site.legate(&["devices", "repin", "bmc-1", "--fingerprint", &identity.pin()]).await.status,
        1
    );
    rig.site.legate(&["devices", "repin", "bmc-1", "--fingerprint", &updated.pin()]).await.ok();
    assert_eq!(link.call(get("/a")).await.outcome(), "200");

    replace_certificate(&bmc, &identity);
    rig.site.legate(&["devices", "forget", "bmc-1", "--yes"]).await.ok();
    wait_for_pin(&rig, &identity.pin()).await;
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &updated.pin()));
    until("the first-use pin to go", async || {
        (!rig.site.read("../state/pins.json").contains("bmc-1")).then_some(())
    })
    .await;
    let by: Vec<_> = rig.site.audit_events("pin").iter().map(|line| line["by"].clone()).collect();
    assert_eq!(by, ["first-use", "repin", "forget", "first-use", "explicit-pin"]);
}

#[tokio::test]
async fn a_pin_follows_the_name_when_a_device_moves() {
    let (rig, (old_address, identity), (new_address, stranger)) =
        (rig_for_devices().await, device().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &old_address, "first-use"));
    let (_agent, mut link) = rig.start().await;
    wait_for_pin(&rig, &identity.pin()).await;

    replace_certificate(&old_address, &stranger);
    replace_certificate(&new_address, &identity);
    assert_eq!(link.call(get("/a")).await.outcome(), "pin_mismatch no");
    rig.site.write("allowlist.toml", entry("bmc-1", &new_address, "first-use"));
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_eq!((old_address.requests().len(), rig.site.audit_events("pin").len()), (0, 1));
}

#[tokio::test]
async fn a_pooled_socket_does_not_outlive_its_pin() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &identity.pin()));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(
        [link.call(get("/kept")).await.outcome(), link.call(get("/kept")).await.outcome()],
        ["200", "200"]
    );
    assert_eq!(bmc.sockets(), 1);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &Identity::of_device().pin()));
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/kept")).await.outcome(), "pin_mismatch no");
}

#[tokio::test]
async fn no_pin_is_taken_where_it_cannot_be_saved_and_a_damaged_file_is_not_started_afresh() {
    let (rig, (bmc, _)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, "first-use"));
    std::fs::create_dir_all(rig.site.state_dir().join("pins.lock")).unwrap();
    let (agent, mut link) = rig.start().await;
    assert_contains(&agent.wait_for_log("no pin yet").await, "pins.json");
    assert_eq!(link.call(get("/a")).await.outcome(), "not_approved/unpinned no");
    drop(agent);

    rig.site.write("../state/pins.json", "{\"version\":1,\"pi");
    let refused = rig.site.legate(&["run"]).await;
    assert_eq!((refused.status, rig.site.read("../state/pins.json").as_str()), (2, "{\"version\":1,\"pi"));
    assert_contains(&refused.stderr, "it is damaged");
}

#[tokio::test]
async fn twenty_calls_to_a_device_that_handles_three_at_once_are_queued() {
    let (rig, (slow, identity), (quick, other)) = (rig_for_devices().await, device().await, device().await);
    rig.site.write(
        "allowlist.toml",
        [
            entry("bmc-1", &slow, &identity.pin()),
            "concurrency = 3\n".into(),
            entry("bmc-2", &quick, &other.pin()),
        ]
        .concat(),
    );
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..20).map(|_| get("/hold").with("device", "bmc-1")))).await;
    slow.wait_for_requests(3).await;
    assert_eq!(link.call(get("/a").with("device", "bmc-2")).await.outcome(), "200");
    assert_eq!(slow.requests().len(), 3);
    slow.release();
    assert!(link.next_records(20).await.iter().all(|result| result.outcome() == "200"));
    assert_eq!(slow.sockets(), 3);
}

#[tokio::test]
async fn a_connection_may_limit_its_targets_too() {
    let rig = Rig::new().await;
    rig.api("concurrency = 1", "");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..20).map(|_| get("/a")))).await;
    assert!(link.next_records(20).await.iter().all(|result| result.outcome() == "200"));
    assert_eq!(rig.origin.sockets(), 1);
}

#[tokio::test]
async fn a_device_entry_is_checked_at_load() {
    let rig = rig_for_devices().await;
    let good = "[[device]]\nname = \"bmc-1\"\naddress = \"192.168.50.2\"\npin = \"first-use\"\n";
    for (broken, line, words) in [
        (good.replace("192.168.50.2", "8.8.8.8"), 3, "not public"),
        (good.replace("192.168.50.2", "169.254.169.254"), 3, "metadata"),
        (good.replace("192.168.50.2", "bmc.corp.test"), 3, "one IP address"),
        (good.replace("first-use", "none"), 4, "first-use"),
        (good.replace("first-use", &["AB"; 20].join(":")), 4, "SHA-1"),
        (format!("{good}concurrency = 0"), 5, "from 1"),
        (format!("{good}{}", good.replace("bmc-1", "bmc-2")), 5, "the same address"),
    ] {
        rig.site.write("allowlist.toml", broken);
        let printed = rig.site.legate(&["check"]).await.stderr;
        assert_contains(&printed, &format!("allowlist.toml:{line}: "));
        assert_contains(&printed, words);
    }
}

#[tokio::test]
async fn with_first_use_pins_off_no_device_is_even_connected_to() {
    let (rig, device) = (Rig::new().await, Origin::start(Some(Identity::of_device().server())).await);
    let entry = format!(
        "[[device]]\nname = \"pdu\"\naddress = \"127.0.0.1\"\nport = {}\npin = \"first-use\"",
        device.address.port()
    );
    rig.site.append("allowlist.toml", &entry);
    rig.site.write("connections/api.toml", "kind = \"none\"\ndevices = [\"pdu\"]");
    rig.site.write("agent.toml", format!("first_use_pins = false\n{}", rig.site.read("agent.toml")));
    let (_agent, mut link) = rig.start().await;
    assert_contains(&rig.site.legate(&["status"]).await.stdout, "`first_use_pins` is off");
    assert_eq!(
        (link.call(get("/a")).await.outcome(), device.sockets()),
        ("not_approved/unpinned no".into(), 0)
    );
}

#[tokio::test]
async fn a_peer_that_fails_the_pin_is_shown_no_client_certificate() {
    let (rig, clients, real) = (rig_for_devices().await, Pki::new("Clients"), Identity::of_device());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, pin, ours) = (listener.local_addr().unwrap().port(), real.pin(), clients.issue(&["legate"]));
    rig.site.write(
        "allowlist.toml",
        format!("[[device]]\nname = 'bmc-1'\naddress = '127.0.0.1'\nport = {port}\npin = '{pin}'"),
    );
    rig.site.write("client.pem", ours.certificate);
    rig.site.write("secrets/client-key", ours.key);
    rig.site.append(
        "connections/api.toml",
        "[tls]\nclient_cert_file = 'client.pem'\nclient_key = 'file:client-key'",
    );
    for (peer, is_shown) in [(Identity::of_device(), false), (real, true)] {
        let acceptor = tokio_rustls::TlsAcceptor::from(peer.server_for(&clients));
        let serve = async { acceptor.accept(listener.accept().await.unwrap().0).await.is_ok() };
        assert_eq!(
            tokio::join!(rig.site.legate(&["call", "api", "/a"]), with_timeout("a dial", serve)).1,
            is_shown
        );
    }
}

#[tokio::test]
async fn no_pin_is_taken_that_cannot_be_audited() {
    let (rig, (bmc, _)) = (rig_for_devices().await, device().await);
    let (agent, mut link) = rig.start().await;
    link.call(get("/a").on("absent")).await;
    std::os::unix::fs::symlink("elsewhere", rig.site.path("link")).unwrap();
    std::fs::rename(rig.site.path("link"), rig.site.state_dir().join("audit.jsonl")).unwrap();
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, "first-use"));
    agent.wait_for_log("no pin yet").await;
    assert!(!rig.site.state_dir().join("pins.json").exists());
}
