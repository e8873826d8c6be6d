//! Proposals, grants and reach on the admin page (LEGATE-SEC-018).

use std::os::unix::fs::PermissionsExt;

use legate_tests::*;
use serde_json::{Value, json};

const REVIEW: (&str, &str) = ("action", "review");
const APPROVE: [(&str, &str); 2] = [("action", "approve"), ("confirm", "secret:token")];
const TOKEN_REFERENCE: (&str, &str) = ("secret.token", "vault:kv/api#token");

fn proposal_with(rig: &Rig, paths: &str) -> Value {
    json!({ "kind": "bearer_token", "origins": [rig.origin.url()], "paths": [paths], "secrets": { "token": "" }, "test": "/a" })
}

#[tokio::test]
async fn only_the_reviewed_proposal_is_approved_and_only_item_by_item() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    link.propose("wiki", &proposal_with(&rig, "/a")).await;
    let page = AdminPage::signed_in(&rig.site).await;
    let blank =
        page.get(&page.get("overview").await.assert_shows("A proposal for wiki waits").link("Open")).await;
    page.submit(&blank, "approve", &APPROVE).await.assert_shows("still blank");
    let pasted = page.submit(&blank, "approve", &[("secret.token", "canary:pasted"), REVIEW]).await;
    assert!(!pasted.assert_shows("never the secret itself").html.contains("canary"));

    let reviewed = page.submit(&blank, "approve", &[TOKEN_REFERENCE, REVIEW]).await;
    page.submit(&reviewed, "approve", &APPROVE[..1]).await.assert_shows("its own confirmation");
    page.submit(&reviewed, "approve", &[APPROVE[0], APPROVE[1], ("secret.token", "vault:kv/other#token")])
        .await
        .assert_shows("nothing was approved");
    link.propose("wiki", &proposal_with(&rig, "/**")).await;
    page.submit(&reviewed, "approve", &APPROVE).await.assert_shows("The proposal has changed");
    page.submit(&reviewed, "reject", &[]).await.assert_shows("no such proposal");
    assert!(!rig.site.path("connections/wiki.toml").exists());

    link.propose("wiki", &proposal_with(&rig, "/a")).await;
    let approved = page.submit(&reviewed, "approve", &APPROVE).await;
    assert_eq!(link.call(get("/a").on("wiki")).await.outcome(), "200");
    page.submit(approved.assert_shows("Approved wiki."), "test", &[])
        .await
        .assert_shows("It works: /a answered with status 200.");

    link.propose("wiki", &proposal_with(&rig, "/**")).await;
    let change = page.get("connection?name=wiki").await;
    page.submit(change.assert_shows("What would change paths [\"/a\"] [\"/**\"]"), "reject", &[])
        .await
        .assert_shows("Rejected.");
    page.submit(&change, "revoke", &[]).await.assert_shows("tick the box");
    assert_eq!(link.call(get("/a").on("wiki")).await.outcome(), "200");
    page.submit(&change, "revoke", &[("sure", "on")]).await.assert_shows("wiki is revoked");
    assert_eq!(link.call(get("/a").on("wiki")).await.outcome(), "not_approved/revoked no");
    let decisions: Vec<_> =
        rig.site.audit_events("connection").iter().map(|line| line["decision"].clone()).collect();
    assert_eq!(decisions, ["approved", "rejected", "revoked"]);
}

#[tokio::test]
async fn on_a_read_only_folder_approving_and_revoking_end_in_what_to_commit() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    link.propose("wiki", &proposal_with(&rig, "/a")).await;
    let set_mode = |mode| {
        std::fs::set_permissions(rig.site.path("connections"), PermissionsExt::from_mode(mode)).unwrap()
    };
    set_mode(0o555);
    let page = AdminPage::signed_in(&rig.site).await;
    let reviewed =
        page.submit(&page.get("connection?name=wiki").await, "approve", &[TOKEN_REFERENCE, REVIEW]).await;
    let granted = page.submit(&reviewed, "approve", &APPROVE).await;
    assert!(granted.preformatted("values").starts_with("connections:\n  \"wiki\": |\n    kind = "));
    let revoked = page.submit(&page.get("connection?name=api").await, "revoke", &[("sure", "on")]).await;
    assert!(
        revoked
            .assert_shows("api stays in use until this is committed")
            .preformatted("file")
            .starts_with("revoked_at = ")
    );

    set_mode(0o755);
    rig.site.write("connections/wiki.toml", granted.preformatted("file"));
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/a").on("wiki")).await.outcome(), "200");
    page.get("connections").await.assert_shows("No proposal is waiting");
}

#[tokio::test]
async fn the_reach_page_shows_each_route_with_its_risk_and_connects_to_nothing() {
    let rig = Rig::new().await;
    let rules = "[[allow]]\nname = \"look\"\nnetworks = [\"10.1.0.0/16\"]\nmethods = [\"GET\"]\n\
        [[allow]]\nname = \"touch\"\nnetworks = [\"10.1.0.1\"]\npaths = [\"/notes/**\"]\n\
        [[deny]]\nname = \"cards\"\nnetworks = [\"10.1.9.0/24\"]\n";
    rig.site.append("allowlist.toml", rules);
    let wiki = "kind = \"bearer_token\"\nunapproved_writes = \"ask\"\n\
        origins = [\"https://10.1.0.1\", \"https://10.1.9.1\", \"https://10.2.0.1\"]\n[secrets]\ntoken = \"vault:kv/api#token\"";
    rig.site.write("connections/wiki.toml", wiki);
    let page = AdminPage::signed_in(&rig.site).await;
    let reach = page.get("reach").await;
    reach.assert_shows("vault:kv/api#token Also used by wiki api Writes are refused loopback reads https");
    reach.assert_shows("touch writes look reads https://10.1.0.1 Denied by cards https://10.1.9.1 No rule admits it https://10.2.0.1");
    assert!(!page.get("reach?q=10.2.0").await.assert_shows("touch").text().contains("loopback"));
    rig.assert_untouched();
}

#[tokio::test]
async fn reach_marks_a_write_that_lies_beside_reads() {
    let rig = Rig::new().await;
    rig.site.append("allowlist.toml", "paths = [\"/api/**\"]");
    let page = AdminPage::signed_in(&rig.site).await;
    let classify = |method, path, class| {
        format!("[[classify]]\nmethods = [\"{method}\"]\npaths = [\"{path}\"]\nclass = \"{class}\"")
    };
    for (method, entry, shown) in [
        ("POST", classify("POST", "/api", "read"), "loopback writes"),
        ("POST", classify("POST", "/api/**", "read"), "loopback reads"),
        ("GET", classify("GET", "/*/reboot", "write_irreversible"), "loopback irreversible writes"),
        ("HEAD", classify("GET", "/API/reboot/", "write_reversible"), "loopback writes"),
        ("GET", classify("GET", "/other/reboot", "write_irreversible"), "loopback reads"),
    ] {
        rig.api(&format!("unapproved_writes = \"ask\"\nmethods = [\"{method}\"]"), &entry);
        page.get("reach").await.assert_shows(shown);
    }
}

#[tokio::test]
async fn with_a_broken_file_the_page_reports_it_and_can_still_revoke() {
    let rig = Rig::new().await;
    let (early, (_agent, mut link)) = (AdminPage::signed_in(&rig.site).await, rig.start().await);
    assert!(!early.get("reach").await.text().contains("enforces other files"));
    rig.site.append("allowlist.toml", "# Widened.");
    rig.site.legate(&["reload"]).await.ok();
    rig.site.write("allowlist.toml", "[[allow");
    early.get("reach").await.assert_shows("enforces other files");

    let late = AdminPage::signed_in(&rig.site).await;
    late.submit(&late.get("connections").await, "revoke", &[("name", "api"), ("sure", "on")])
        .await
        .assert_shows("api is revoked");
    assert_eq!(link.call(get("/a")).await.outcome(), "not_approved/revoked no");
}
