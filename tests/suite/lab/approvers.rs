//! Tests approvers' signatures, made by the real ssh-keygen and carried by the real control plane
//! (LEGATE-SEC-019).

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{Challenge, sha256};
use legate_tests::lab::tool;
use legate_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

/// Generates an SSH key, and returns its public key line.
pub(super) async fn new_key(rig: &Rig, name: &str, kind: &str) -> String {
    Output::of(
        tool("ssh-keygen").args(["-q", "-N", "", "-C", name, "-t", kind, "-f"]).arg(rig.site.path(name)),
    )
    .await
    .ok();
    rig.site.read(&format!("{name}.pub")).trim().into()
}

/// Signs the challenge as an approver would, on a machine that has no agent and no config.
pub(super) async fn sign(rig: &Rig, key: &str, challenge: &Value, more: &[&str]) -> Value {
    let (laptop, key) = (Site::default(), rig.site.path(key).display().to_string());
    laptop.write("challenge.json", format!("{challenge:#}"));
    let file = laptop.path("challenge.json").display().to_string();
    laptop.legate(&[&["confirms", "sign", &file, "--key", &key, "--yes"], more].concat()).await.json()
}

fn require_approvers(rig: &Rig, approvers: &[String]) {
    rig.api(&format!("unapproved_writes = \"ask\"\napprovers = {}", json!(approvers)), "");
}

async fn send_waiting_write(link: &mut PlaneLink, job: &Job) -> Value {
    serde_json::from_slice(&link.call(job.clone()).await.body).unwrap()
}

async fn release(link: &mut PlaneLink, job: &Job, signed: &Value) -> Value {
    link.control(json!({ "type": "release", "id": job.id(), "expires_at": signed["expires_at"], "signature": signed["signature"] })).await;
    link.next().await.header["reason"].take()
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn from_a_proposal_to_an_approvers_signature_through_the_control_planes_api() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    let _agent = rig.site.run_agent();
    control.wait_for_agent().await;
    let api =
        async |method, path: &str, body| control.api(method, &format!("/v1/agents/acme/{path}"), body).await;

    let reboot = json!({ "description": "Reboot.", "method": "POST", "path": "/reboot", "class": "write_irreversible" });
    let proposal = json!({ "kind": "none", "origins": [rig.origin.url()], "actions": { "reboot": reboot } });
    let digest = api(Method::POST, "proposals/rack", Some(proposal)).await["answers"][0]["digest"].take();
    rig.site.legate(&["connections", "approve", "rack", "--digest", digest.as_str().unwrap()]).await.ok();
    let mut approvers = Vec::new();
    for kind in ["ed25519", "ecdsa", "rsa"] {
        approvers.push(new_key(&rig, kind, kind).await);
    }
    let granted = rig.site.read("connections/rack.toml");
    rig.site.write(
        "connections/rack.toml",
        format!("unapproved_writes = \"ask\"\napprovers = {}\n{granted}", json!(approvers)),
    );
    let asks = async || {
        api(Method::GET, "inventory", None).await["instances"][0]["inventory"]["connections"][1]["unapproved_writes"]
            == "ask"
    };
    until("the inventory to follow", async || asks().await.then_some(())).await;

    for (earlier, key) in ["ed25519", "ecdsa", "rsa"].into_iter().enumerate() {
        let approve = async {
            let listed = async || api(Method::GET, "waiting", None).await["waiting"].get(0).cloned();
            let first = until("the write to wait", listed).await;
            // Wait until the job's own timeout has long passed, on the control plane as well as on the agent.
            let has_waited =
                |now: &Value| now["wait_ms"].as_u64().unwrap() + 4000 < first["wait_ms"].as_u64().unwrap();
            until("time to pass", async || listed().await.filter(|now| earlier > 0 || has_waited(now))).await;
            let signed = sign(&rig, key, &first, &[]).await;
            assert_eq!(rig.origin.count("/"), earlier);
            let route = format!("waiting/{key}/release");
            assert_eq!(api(Method::POST, &route, Some(signed.clone())).await["accepted"], true);
            assert_ne!(api(Method::POST, &route, Some(signed)).await["accepted"], true);
        };
        let job =
            json!({ "id": key, "connection": "rack", "action": "reboot", "input": {}, "timeout_ms": 2000 });
        let (result, ()) = tokio::join!(control.job(job), approve);
        assert_eq!(
            (result["body"].as_str(), rig.origin.count("/reboot")),
            (Some("ok"), earlier + 1),
            "{result}"
        );
        let listed = Output::of(tool("ssh-keygen").arg("-lf").arg(rig.site.path(key))).await.ok();
        assert_eq!(
            rig.site.audit_of(key).pop().unwrap()["approval"],
            format!("approver {} {key}", listed.split(' ').nth(1).unwrap())
        );
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_signature_approves_its_own_write_once_and_nothing_else() {
    let rig = Rig::new().await;
    require_approvers(&rig, &[new_key(&rig, "approver", "ed25519").await]);
    new_key(&rig, "stranger", "ed25519").await;
    let (agent, mut link) = rig.start().await;
    let job = post("/pay", "1000");
    let challenge = send_waiting_write(&mut link, &job).await;
    let with = |key: &str, value: &str| {
        let mut altered = challenge.clone();
        altered[key] = value.into();
        altered
    };
    let signed = sign(&rig, "approver", &challenge, &[]).await;
    let prolonged =
        json!({ "expires_at": signed["expires_at"].as_u64().unwrap() + 1, "signature": signed["signature"] });
    for forged in [
        sign(&rig, "stranger", &challenge, &[]).await,
        sign(&rig, "approver", &with("body_base64", "MQ=="), &[]).await,
        sign(&rig, "approver", &with("instance", "i-other"), &[]).await,
        prolonged,
    ] {
        assert_eq!(release(&mut link, &job, &forged).await, "signature");
    }
    let brief = sign(&rig, "approver", &challenge, &["--expires-in", "1ms"]).await;
    assert_eq!(release(&mut link, &job, &brief).await, "expired");
    rig.assert_untouched();

    assert_eq!(release(&mut link, &job, &signed).await, Value::Null);
    assert_eq!(link.next().await.outcome(), "200");
    assert_eq!(release(&mut link, &job, &signed).await, "not_waiting");
    let twin = post("/pay", "1000");
    send_waiting_write(&mut link, &twin).await;
    assert_eq!(release(&mut link, &twin, &signed).await, "signature");

    // The agent dies before this job runs. When the same job is sent again, the old signature does not
    // approve it.
    let unused = post("/pay", "5");
    let signed = sign(&rig, "approver", &send_waiting_write(&mut link, &unused).await, &[]).await;
    drop(agent);
    let (_agent, mut link) = rig.start().await;
    send_waiting_write(&mut link, &unused).await;
    assert_eq!(release(&mut link, &unused, &signed).await, "signature");
    assert_eq!(rig.origin.count("/pay"), 1);
}

/// No hardware security key is available, so the test builds the signature itself. ssh-keygen verifies its
/// format.
#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_security_key_must_have_been_touched() {
    use aws_lc_rs::digest::{SHA512, digest};
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

    let strings = |parts: &[&[u8]]| {
        parts.iter().flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat()).collect::<Vec<_>>()
    };
    let (rig, pair, kind) =
        (Rig::new().await, Ed25519KeyPair::generate().unwrap(), "sk-ssh-ed25519@openssh.com");
    let public = strings(&[kind.as_bytes(), pair.public_key().as_ref(), b"ssh:"]);
    require_approvers(&rig, &[format!("{kind} {}", BASE64_STANDARD.encode(&public))]);
    let (_agent, mut link) = rig.start().await;
    let (job, expires_at) =
        (post("/a", ""), jiff::Timestamp::now().as_millisecond().unsigned_abs() + 600_000);
    let message = Challenge::message(&link.call(job.clone()).await.body, expires_at);
    rig.site.write("message", &message);

    for (flags, reason) in [(0, json!("signature")), (1, Value::Null)] {
        let (framing, trailer) =
            (strings(&[Challenge::NAMESPACE.as_bytes(), b"", b"sha512"]), [flags, 0, 0, 0, 9]);
        let signed = [b"SSHSIG", &framing[..], &strings(&[digest(&SHA512, &message).as_ref()])].concat();
        let raw = pair.sign(&[&sha256(b"ssh:")[..], &trailer, &sha256(&signed)].concat());
        let inner = [&strings(&[kind.as_bytes(), raw.as_ref()])[..], &trailer].concat();
        let blob = BASE64_STANDARD
            .encode([b"SSHSIG\0\0\0\x01", &strings(&[&public])[..], &framing, &strings(&[&inner])].concat());
        let lines: Vec<_> = blob.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
        let signature =
            format!("-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n", lines.join("\n"));
        rig.site.write("signature", &signature);
        let mut check = tool("ssh-keygen");
        check
            .args(["-Y", "check-novalidate", "-n", Challenge::NAMESPACE, "-s"])
            .arg(rig.site.path("signature"));
        Output::of(check.stdin(std::fs::File::open(rig.site.path("message")).unwrap())).await.ok();
        assert_eq!(
            release(&mut link, &job, &json!({ "expires_at": expires_at, "signature": signature })).await,
            reason
        );
    }
    assert_eq!(link.next().await.outcome(), "200");
}
