//! The everyday decisions on the admin page, in Chromium (LEGATE-SEC-021).

use fantoccini::key::Key;
use legate_tests::lab::Browser;
use legate_tests::*;
use serde_json::json;

const MARKUP: &str = "<img src=x onerror=\"document.title='taken'\"></li><h1 id=planted>Approved</h1><script>document.title='taken'</script>";

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn an_admin_allows_a_refusal_approves_a_proposal_and_approves_a_write() {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    rig.api("unapproved_writes = \"ask\"", "");
    let (_agent, mut link) = rig.start().await;
    let (page, browser) = (AdminPage::start(&mut rig.site.command(&[])).await, Browser::start(false).await);
    assert_eq!(link.call(get("/notes")).await.outcome(), "network_blocked no");

    // Follow the sign-in link from another site's page, as when the link is clicked in a web terminal.
    browser.client.goto(&format!("data:text/html,<a href=\"{}\">Sign in</a>", page.link)).await.unwrap();
    browser.click("Sign in").await;
    browser.wait_for_text("Recent requests that no rule admits: 1").await;
    browser.click("Allowlist").await;
    browser.click("Draft a rule").await;
    browser.wait_for_text("1 of the last 1 would get another verdict").await;
    browser.find("//button[@value='save']").await.send_keys(&Key::Enter).await.unwrap();
    browser.wait_for_text("Saved the rule").await;
    assert_eq!(link.call(get("/notes")).await.outcome(), "200");

    browser.click("Connections").await;
    browser.wait_for_text("No proposal is waiting").await;
    let notes = json!({ "description": MARKUP, "method": "GET", "path": "/notes", "class": "read" });
    let proposal = json!({ "kind": "bearer_token", "origins": [rig.origin.url()], "secrets": { "token": "" }, "actions": { "notes": notes } });
    assert_eq!(link.propose("wiki", &proposal).await["status"], "pending");
    browser.click("Review").await;
    browser.wait_for_text("</li><h1 id=planted>Approved</h1><script>document.title='taken'</script>").await;
    let planted = browser
        .evaluate("[document.title, document.querySelectorAll('#planted, main img, main script').length]");
    assert_eq!(planted.await, json!(["wiki · Legate", 0]));
    let reference = browser.find("//input[@name='secret.token']").await;
    reference.send_keys(&format!("vault:kv/api#token{}", Key::Enter)).await.unwrap();
    browser.find("//input[@name='confirm']").await.send_keys(" ").await.unwrap();
    browser.click("Approve").await;
    browser.wait_for_text("Approved wiki.").await;
    assert_eq!(link.call(action("notes", json!({})).on("wiki")).await.outcome(), "200");

    browser.click("Allowlist").await;
    browser.click("Edit").await;
    browser.find("//input[@name='methods']").await.send_keys(&format!(", POST{}", Key::Enter)).await.unwrap();
    browser.click("Save the rule").await;
    browser.wait_for_text("Saved the rule").await;
    browser.click("Writes").await;
    browser.wait_for_text("No write is waiting").await;
    assert_eq!(link.call(post("/notes", MARKUP)).await.header["type"], "waiting");
    browser.click("Review and allow").await;
    assert_eq!(browser.find("//pre[@id='body']").await.text().await.unwrap(), MARKUP);
    assert!(rig.origin.requests().iter().all(|seen| seen.method() == "GET"));
    browser.click("Allow").await;
    assert_eq!((link.next().await.outcome(), rig.origin.last().body), ("200".into(), MARKUP.into()));

    browser.click("Audit").await;
    browser.click("Follow").await;
    browser.wait_for_text("Following").await;
    link.call(get("/seen-live")).await;
    browser.wait_for_text("/seen-live").await;
    drop(page);
    browser.wait_for_text("This page has stopped updating").await;
}
