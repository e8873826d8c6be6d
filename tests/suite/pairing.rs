//! `legate devices pair` (LEGATE-SEC-014).

use std::sync::atomic::{AtomicUsize, Ordering};

use legate_tests::*;
use serde_json::json;

use crate::devices::{device, replace_certificate, rig_for_devices};

pub(crate) const HUE_KEY: &str = "hue-key-1028d66426293e82";

async fn pair(rig: &Rig, device: &Origin, more: &[&str]) -> Output {
    rig.site
        .legate(&[&["devices", "pair", &device.address.to_string(), "--name", "bmc-1"], more].concat())
        .await
}

#[tokio::test]
async fn pairing_shows_the_certificate_asks_and_writes_an_explicit_pin() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", "# Ours.\n");
    let unanswered = pair(&rig, &bmc, &[]).await;
    assert_contains(&unanswered.stdout, &identity.pin());
    assert!(unanswered.status == 2 && !unanswered.stdout.contains('\u{1b}'));
    assert_eq!(pair(&rig, &bmc, &["--yes", "--fingerprint", &Identity::of_device().pin()]).await.status, 1);
    assert_eq!(rig.site.read("allowlist.toml"), "# Ours.\n");

    let pairs: Vec<_> = identity.pin().as_bytes()[7..]
        .chunks(2)
        .map(|pair| String::from_utf8_lossy(pair).to_uppercase())
        .collect();
    pair(&rig, &bmc, &["--fingerprint", &format!("sha256 Fingerprint={}", pairs.join(":"))]).await.ok();
    let written = rig.site.read("allowlist.toml");
    assert!(written.starts_with("# Ours.\n") && written.contains(&identity.pin()), "{written}");
    assert_contains(&pair(&rig, &bmc, &[]).await.ok(), "already paired");
    assert!(bmc.requests().is_empty());
    assert_eq!(rig.site.legate(&["call", "api", "/a"]).await.ok(), "ok");

    let renewed = identity.renewed();
    replace_certificate(&bmc, &renewed);
    assert_contains(&pair(&rig, &bmc, &["--yes"]).await.stderr, "devices repin bmc-1");
    rig.site.legate(&["devices", "repin", "bmc-1", "--yes"]).await.ok();
    assert_eq!(rig.site.read("allowlist.toml"), written.replace(&identity.pin(), &renewed.pin()));
}

#[tokio::test]
async fn a_pin_on_the_public_key_outlasts_a_renewal_but_not_a_new_key() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    pair(&rig, &bmc, &["--yes", "--public-key"]).await.ok();
    replace_certificate(&bmc, &identity.renewed());
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    replace_certificate(&bmc, &Identity::of_device());
    assert_contains(
        &rig.site.legate(&["call", "api", "/a"]).await.stderr,
        "pin_mismatch: the device `bmc-1` is pinned to spki-sha256:",
    );
}

#[tokio::test]
async fn a_fleet_is_paired_from_a_spreadsheet_in_one_review() {
    let (rig, (good, identity), (unverified, other), (impostor, _)) =
        (rig_for_devices().await, device().await, device().await, device().await);
    let row = |name, device: &Origin, pin: &str| {
        format!("{name};127.0.0.1;{};{pin};row 4\r\n", device.address.port())
    };
    let sheet = [
        "\u{feff}BMCs in hall 2;;;;\r\nName;IP Address;Port;SHA-256 Fingerprint;Rack\r\n".into(),
        row("BMC-1", &good, &identity.pin()),
        row("bmc-2", &unverified, ""),
        row("bmc-3", &impostor, &identity.pin()),
        "bmc-4;127.0.0.9;9;;\r\n".into(),
    ];
    let file = rig.site.path("fleet.csv").display().to_string();
    rig.site.write("fleet.csv", sheet.concat() + "bmc-5;bmc5.corp.test;;;\r\n");
    assert_contains(
        &rig.site.legate(&["devices", "pair", "--from", &file, "--yes"]).await.stderr,
        "fleet.csv:7: write one IP address",
    );
    rig.site.write("fleet.csv", sheet.concat().replace("SHA-256 Fingerprint", "Hash"));
    assert_contains(
        &rig.site.legate(&["devices", "pair", "--from", &file, "--yes"]).await.stderr,
        "would go unchecked",
    );
    assert_eq!(good.sockets(), 0);

    rig.site.write("fleet.csv", sheet.concat());
    let output = rig.site.legate(&["devices", "pair", "--from", &file, "--yes"]).await;
    assert_eq!(
        (output.status, output.stderr.lines().filter(|line| line.starts_with("error: bmc-")).count()),
        (1, 2)
    );
    let listed = rig.site.legate(&["devices", "list", "--json"]).await.json();
    let pins: Vec<_> = listed["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|device| [&device["name"], &device["pin"]])
        .collect();
    assert_eq!(json!(pins), json!([["bmc-1", identity.pin()], ["bmc-2", other.pin()]]));
}

#[tokio::test]
async fn a_device_that_the_spreadsheet_has_retired_is_not_paired() {
    let (rig, (live, _), (retired, _)) = (rig_for_devices().await, device().await, device().await);
    let sheet =
        format!("Name,Address,Status\nbmc-1,{},In use\nbmc-2,{},Returned\n", live.address, retired.address);
    rig.site.write("fleet.csv", sheet);
    let file = rig.site.path("fleet.csv").display().to_string();
    let pair = ["devices", "pair", "--from", &file, "--yes", "--where", "status=in use"];

    let refused = rig.site.legate(&pair[..5]).await;
    assert_contains(
        &refused.stderr,
        "column 3 `Status` looks like a verdict or a status (`In use`, `Returned`)",
    );
    assert_eq!((refused.status, live.sockets()), (2, 0));

    rig.site.legate(&pair).await.ok();
    let written = rig.site.read("allowlist.toml");
    assert!(written.contains("bmc-1") && !written.contains("bmc-2") && retired.sockets() == 0, "{written}");
}

/// Starts a mock Hue bridge. Its button counts as pressed after the first request for a key.
pub(crate) async fn hue_bridge(rig: &Rig) -> Origin {
    rig.site.replace(
        "agent.toml",
        "directory = \"secrets\"",
        "directory = \"secrets\"\nwritable = \"devices/*\"",
    );
    let (bridge, asked) = (device().await.0, AtomicUsize::new(0));
    bridge.on("/api", move |_| {
        let waiting =
            json!([{ "error": { "type": 101, "address": "", "description": "link button not pressed" } }]);
        let reply = if asked.fetch_add(1, Ordering::SeqCst) == 0 {
            waiting
        } else {
            json!([{ "success": { "username": HUE_KEY } }])
        };
        Reply::ok(reply.to_string())
    });
    bridge.on("/clip/v2/", |seen| {
        let status = if seen.headers("hue-application-key") == [HUE_KEY] { 200 } else { 403 };
        Reply::new(status, &[], json!({ "errors": [], "data": [{ "type": "bridge" }] }).to_string())
    });
    bridge
}

const HUE: [&str; 5] = ["--yes", "--provider", "hue", "--secret", "file:devices/hue"];

#[tokio::test]
async fn a_hue_key_goes_to_the_store_and_is_never_shown() {
    let rig = rig_for_devices().await;
    let bridge = hue_bridge(&rig).await;
    let unwritable = pair(&rig, &bridge, &["--yes", "--provider", "hue", "--secret", "file:hue"]).await;
    assert_eq!((unwritable.status, bridge.sockets()), (2, 0));

    rig.site.write("secrets/devices/hue", "another bridge's");
    assert_contains(&pair(&rig, &bridge, &HUE).await.stderr, "holds a secret already");
    std::fs::remove_file(rig.site.path("secrets/devices/hue")).unwrap();

    let output = pair(&rig, &bridge, &HUE).await;
    assert!(output.status == 0 && !format!("{output:?}").contains(HUE_KEY), "{output:?}");
    let calls: Vec<_> =
        bridge.requests().iter().map(|seen| format!("{} {}", seen.method(), seen.target())).collect();
    assert_eq!(calls, ["POST /api", "POST /api", "GET /clip/v2/resource/bridge"]);
    assert_eq!(
        (&bridge.requests()[0].body[..], rig.site.read("secrets/devices/hue").as_str()),
        (&br#"{"devicetype":"legate#agent"}"#[..], HUE_KEY)
    );
    assert_contains(
        &rig.site.legate(&["call", "-i", "bmc-1", "/clip/v2/resource/light"]).await.ok(),
        "HTTP/1.1 200",
    );
}

#[tokio::test]
async fn nothing_is_stored_without_the_button_or_for_a_key_that_does_not_work() {
    let rig = rig_for_devices().await;
    let bridge = hue_bridge(&rig).await;
    bridge.on("/clip/v2/", |_| Reply::new(403, &[], HUE_KEY));
    let unverified = pair(&rig, &bridge, &HUE).await;
    assert!(unverified.stderr.contains("could not be verified") && !unverified.stderr.contains(HUE_KEY));

    bridge.on("/api", |_| Reply::ok(json!([{ "error": { "type": 101 } }]).to_string()));
    assert_contains(
        &pair(&rig, &bridge, &[&HUE[..], &["--wait", "1ms"]].concat()).await.stderr,
        "not pressed in time",
    );
    assert!(!rig.site.path("secrets/devices").exists() && !rig.site.path("connections/bmc-1.toml").exists());
}
