//! Devices on the admin page (LEGATE-SEC-014).

use legate_tests::*;

use crate::devices::{device, entry, replace_certificate, rig_for_devices, wait_for_pin};
use crate::pairing::{HUE_KEY, hue_bridge};

#[tokio::test]
async fn pairing_pins_the_certificate_that_was_shown_and_no_later_one() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    let (page, address) = (AdminPage::signed_in(&rig.site).await, bmc.address.to_string());
    let form = page.get("devices").await;
    let refused = page.submit(&form, "pair", &[("address", "8.8.8.8"), ("name", "bmc-1")]).await;
    let asked = page.submit(refused.assert_shows("is not public"), "pair", &[("address", &address)]).await;
    asked
        .assert_shows(&format!("{} would be pinned", identity.pin()))
        .assert_shows("the credential of: api.");

    let swapped = Identity::of_device();
    replace_certificate(&bmc, &swapped);
    let asked_again = page.submit(&asked, "pair", &[]).await;
    assert_eq!(rig.site.read("allowlist.toml"), "");
    page.submit(asked_again.assert_shows("Nothing was pinned"), "pair", &[])
        .await
        .assert_shows("Paired bmc-1.");
    assert_eq!(rig.site.read("allowlist.toml"), entry("bmc-1", &bmc, &swapped.pin()));
}

#[tokio::test]
async fn a_mismatch_shows_both_fingerprints_and_can_be_accepted() {
    for is_first_use in [true, false] {
        let (rig, (bmc, identity), renewed) =
            (rig_for_devices().await, device().await, Identity::of_device());
        rig.site.write(
            "allowlist.toml",
            entry("bmc-1", &bmc, &if is_first_use { "first-use".into() } else { identity.pin() }),
        );
        let (_agent, mut link) = rig.start().await;
        wait_for_pin(&rig, &identity.pin()).await;
        replace_certificate(&bmc, &renewed);
        assert_eq!(link.call(get("/a")).await.outcome(), "pin_mismatch no");

        let page = AdminPage::signed_in(&rig.site).await;
        let listed = page
            .get(&page.get("overview").await.assert_shows("bmc-1 shows another certificate").link("Open"))
            .await;
        listed.assert_shows(&format!("Pinned {} Shows {}", identity.pin(), renewed.pin()));
        let asked = page.submit(&listed, "repin", &[]).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "pin_mismatch no");
        page.submit(&asked, "repin", &[]).await.assert_shows("pinned to its new certificate");
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
    }
}

#[tokio::test]
async fn a_key_from_the_button_goes_to_the_store_and_not_to_the_page() {
    let rig = rig_for_devices().await;
    let (bridge, page) = (hue_bridge(&rig).await, AdminPage::signed_in(&rig.site).await);
    let address = bridge.address.to_string();
    let typed =
        [("address", &*address), ("name", "hue"), ("provider", "hue"), ("secret", "file:devices/hue")];
    let asked = page.submit(&page.get("devices").await, "pair", &typed).await;
    let paired = page
        .submit(
            asked.assert_shows("button").assert_shows("new connection, hue").assert_shows("file:devices/hue"),
            "pair",
            &[],
        )
        .await;
    assert!(!paired.assert_shows("stored at file:devices/hue").html.contains(HUE_KEY));
    assert_eq!(rig.site.read("secrets/devices/hue"), HUE_KEY);
    assert_eq!(rig.site.audit_events("connection")[0]["connection"], "hue");
    assert_contains(&rig.site.read("connections/hue.toml"), "file:devices/hue");
}
