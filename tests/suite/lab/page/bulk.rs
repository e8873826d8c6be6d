//! The network team's tools: spreadsheets, expiry and fleets (LEGATE-SEC-014).

use legate_tests::*;

use super::Admin;
use crate::devices::{device, entry, replace_certificate, rig_for_devices};

async fn attach(admin: &Admin, rig: &Rig, name: &str, text: &str) {
    rig.site.write(&format!("../{name}"), text);
    admin.attach(&rig.site.path(&format!("../{name}")).canonicalize().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_spreadsheet_becomes_a_rule_that_is_refreshed_and_extended() {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    let admin = Admin::of(&rig.site).await;
    admin.open("import").await;
    attach(&admin, &rig, "subnets.csv", "Site,Subnet\na,10.1.0.0/24\nb,10.2.0.300/24\nc,10.3.0.1/24\n").await;
    assert_contains(&admin.step("Preview", "subnets.csv: line 3:").await, "subnets.csv: line 4:");
    attach(
        &admin,
        &rig,
        "subnets.csv",
        "Subnet,Status\n10.1.0.0/24,Active\n10.2.0.0/24,Active\n10.9.0.0/24,Retired\n",
    )
    .await;
    admin.fill("expires", "1d").await;
    admin.step("Preview", "Status=VALUE under “Rows”").await;
    admin.fill("rows", "Status=Active").await;
    admin.step("Preview", "2 added, 0 removed").await;
    admin.step("Save the rule", "Saved the rule subnets.").await;

    admin.step("Reimport", "Import a list").await;
    attach(&admin, &rig, "new.txt", "10.1.0.0/24\n10.4.0.0/24\n").await;
    admin.step("Preview", "1 added, 1 removed").await;
    assert_contains(&admin.step("Save the rule", "10.1.0.0/24 10.4.0.0/24").await, "expires in 2");
    admin.step("Extend", "This change widens").await;
    admin.step("Save the rule", "expires in 30 days").await;
    assert_eq!(rig.site.legate(&["allowlist", "explain", "https://10.2.0.1/"]).await.status, 1);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_fleet_is_repinned_in_one_review_and_a_device_is_removed() {
    let (rig, mut fleet, mut rules, mut csv) =
        (rig_for_devices().await, Vec::new(), String::new(), String::from("name,fingerprint\n"));
    for number in 0..3 {
        let ((bmc, old), renewed) = (device().await, Identity::of_device());
        rules += &entry(&format!("bmc-{number}"), &bmc, &old.pin());
        csv += &format!(
            "bmc-{number},{}\n",
            if number == 2 { Identity::of_device().pin() } else { renewed.pin() }
        );
        replace_certificate(&bmc, &renewed);
        fleet.push((bmc, renewed));
    }
    rig.site.write("allowlist.toml", &rules);
    let ((_agent, mut link), admin) = (rig.start().await, Admin::of(&rig.site).await);
    admin.open("repin-fleet").await;
    attach(&admin, &rig, "fleet.csv", &csv).await;
    admin.step("Compare", "2 changed, 0 unchanged, 1 failed").await;
    replace_certificate(&fleet[1].0, &Identity::of_device());
    admin.step("Trust and pin them", "Nothing was saved").await;
    assert_eq!(rig.site.read("allowlist.toml"), rules);
    replace_certificate(&fleet[1].0, &fleet[1].1);
    admin.step("Compare again", "2 changed").await;
    admin.step("Trust and pin them", "Repinned 2 of 3 devices.").await;
    for (name, outcome) in [("bmc-0", "200"), ("bmc-1", "200"), ("bmc-2", "pin_mismatch no")] {
        assert_eq!(link.call(get("/a").with("device", name)).await.outcome(), outcome);
    }

    admin.step("Remove", "Remove bmc-2").await;
    admin.step("Remove the device", "Removed the device bmc-2.").await;
    assert_eq!(rig.site.status().await["devices"].as_array().unwrap().len(), 2);
}
