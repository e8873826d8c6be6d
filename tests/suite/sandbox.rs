//! Tests the privileges that the running agent drops, and its notifications to systemd (LEGATE-SEC-017).

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Stdio;

use legate_tests::*;
use serde_json::json;

#[tokio::test]
async fn every_thread_is_confined_and_no_store_in_the_config_is_writable() {
    let rig = Rig::new().await;
    rig.site.write("../outside/.keep", "");
    rig.site.write("../read-only/.keep", "");
    let store = |name, keys| format!("[stores.{name}]\ntype = \"file\"\n{keys}\n");
    let stores = [
        store("inside", "directory = \"secrets\"\nwritable = [\"**\"]"),
        store("outside", "directory = \"../outside\"\nwritable = [\"**\"]"),
        store("plain", "directory = \"../read-only\""),
    ];
    rig.site.append("agent.toml", &stores.concat());
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");

    let sandbox = rig.site.status().await["sandbox"].take();
    let writable = ["../state", "../outside"].map(|folder| rig.site.path(folder).canonicalize().unwrap());
    assert_eq!((&sandbox["writable"], &sandbox["dumpable"]), (&json!(writable), &json!(false)));
    // The kernel does not show a thread's Landlock rules. `NoNewPrivs` is set and inherited together with
    // them.
    let threads: Vec<_> = fs::read_dir(format!("/proc/{}/task", agent.id())).unwrap().flatten().collect();
    assert!(threads.len() > 1);
    for status in threads.iter().filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok()) {
        assert_contains(&status, "NoNewPrivs:\t1");
    }
}

#[tokio::test]
async fn a_command_that_holds_a_secret_cannot_dump_core() {
    let rig = Rig::new().await;
    // The command waits for the secret, because nothing closes its input.
    let command = Process::start(rig.site.command(&["secrets", "put", "file:new"]).stdin(Stdio::piped()));
    let has_no_core_file = async || {
        let limits = fs::read_to_string(format!("/proc/{}/limits", command.id())).unwrap();
        let limit = limits.lines().find_map(|line| line.strip_prefix("Max core file size"))?;
        limit.split_whitespace().eq(["0", "0", "bytes"]).then_some(())
    };
    until("a hard limit of zero on core files", has_no_core_file).await;
}

#[tokio::test]
async fn a_command_follows_no_link_that_was_planted_in_the_state_directory() {
    let rig = Rig::new().await;
    let (target, before) = (rig.site.path("allowlist.toml"), rig.site.read("allowlist.toml"));
    fs::create_dir(rig.site.state_dir()).unwrap();
    std::os::unix::fs::symlink(target, rig.site.state_dir().join("audit.jsonl")).unwrap();
    assert_contains(&rig.site.legate(&["call", "api", "/a"]).await.stderr, "it is a link");
    assert_eq!(rig.site.read("allowlist.toml"), before);
}

#[tokio::test]
async fn a_command_reads_through_no_link_and_waits_on_no_pipe_there() {
    let readers: [(_, &[&str]); 3] = [
        ("pins.json", &["devices", "list"]),
        ("proposals.json", &["connections", "list"]),
        ("audit.jsonl", &["audit", "verify"]),
    ];
    for (name, command) in readers {
        let rig = Rig::new().await;
        let planted = rig.site.state_dir().join(name);
        fs::create_dir(rig.site.state_dir()).unwrap();
        std::os::unix::fs::symlink(rig.site.path("vault-token"), &planted).unwrap();
        assert_contains(&rig.site.legate(command).await.stderr, "it is a link");
        fs::remove_file(&planted).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &planted, 0o600.into()).unwrap();
        assert_contains(&rig.site.legate(command).await.stderr, "it is not a file");
    }
}

#[tokio::test]
async fn systemd_is_told_of_readiness_before_there_is_a_link_even_at_an_abstract_socket() {
    let (mut rig, name) = (Rig::new().await, format!("legate-test-{}", fastrand::u64(..)));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    rig.site.set_env("NOTIFY_SOCKET", format!("@{name}"));
    let expect_notification = async |wanted: &str| {
        let mut buffer = [0; 1024];
        until(wanted, async || {
            let length = socket.recv(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned()).filter(|news| news.contains(wanted))
        })
        .await
    };
    let agent = rig.site.run_agent();
    assert_eq!(expect_notification("READY").await, "READY=1\nSTATUS=Dialling\nWATCHDOG=1");

    let mut link = rig.plane.accept().await;
    expect_notification("STATUS=Linked as acme").await;
    link.send(&[get("/hold")]).await;
    rig.origin.wait_for_requests(1).await;
    agent.terminate();
    assert_contains(&expect_notification("STOPPING=1").await, "EXTEND_TIMEOUT_USEC=");
}

#[tokio::test]
async fn the_agent_refuses_to_run_on_a_policy_that_it_could_rewrite() {
    let assert_refused = async |site: &Site| {
        let mut agent = site.run_agent();
        assert_eq!(agent.exit_status().await, Some(2));
        assert_contains(&agent.log(), "which the agent may write");
        assert_contains(&site.legate(&["check"]).await.stderr, "move the config out");
    };
    let mut rig = Rig::new().await;
    rig.site.set_env("LEGATE_STATE_DIR", rig.site.path("..").display());
    assert_refused(&rig.site).await;

    let rig = Rig::new().await;
    rig.site
        .append("agent.toml", "[stores.around]\ntype = \"file\"\ndirectory = \"..\"\nwritable = [\"**\"]");
    assert_refused(&rig.site).await;

    for linked in ["allowlist.toml", "connections", "connections/api.toml"] {
        let rig = Rig::new().await;
        let (file, moved) = (rig.site.path(linked), rig.site.state_dir().join("moved"));
        fs::create_dir(rig.site.state_dir()).and_then(|()| fs::rename(&file, &moved)).unwrap();
        std::os::unix::fs::symlink(moved, file).unwrap();
        assert_refused(&rig.site).await;
    }
}

#[tokio::test]
async fn a_link_through_the_state_directory_that_is_added_later_is_not_loaded() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let hop = rig.site.state_dir().join("hop");
    std::os::unix::fs::symlink(rig.site.path("connections/api.toml"), &hop).unwrap();
    std::os::unix::fs::symlink(hop, rig.site.path("connections/late.toml")).unwrap();
    assert_contains(&rig.site.legate(&["reload"]).await.stderr, "which the agent may write");
    let outcomes = [link.call(get("/a").on("late")).await.outcome(), link.call(get("/a")).await.outcome()];
    assert_eq!(outcomes, ["not_approved/unknown no", "200"]);
}
