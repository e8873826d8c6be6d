//! A slow path to the page, and an agent that hangs (LEGATE-SEC-021).

use std::time::Duration;

use legate_tests::*;
use rustix::process::Signal;
use serde_json::json;

use super::Admin;

/// Clicks twice. A browser then drops the first response, and shows the second.
async fn double_click(admin: &Admin, label: &str, gap_ms: u32, wanted: &str) {
    let button = admin.find(&format!("//button[normalize-space() = '{label}']")).await;
    let script = "const [button, gap] = arguments; button.click(); setTimeout(() => button.click(), gap)";
    admin.client.execute(script, vec![json!(button), json!(gap_ms)]).await.unwrap();
    admin.wait_for_text(wanted).await;
    assert_eq!(
        admin
            .evaluate("document.querySelectorAll('.notice.bad:not([hidden]), .notice.warn[role]').length")
            .await,
        0,
        "{label}"
    );
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn with_200_ms_of_latency_a_double_click_acts_once_and_reports_success() {
    let rig = Rig::new().await;
    rig.api("unapproved_writes = \"ask\"", "");
    let (_agent, mut link) = rig.start().await;
    let mut page = AdminPage::start(&mut rig.site.command(&[])).await;
    let relay = delaying_relay(page.link.socket_addrs(|| None).unwrap()[0], Duration::from_millis(200)).await;
    page.link.set_port(Some(relay.port())).unwrap();
    let admin = Admin::sign_in(page).await;

    // The second click comes while the form is on its way, or while the next page is.
    for gap in [120, 320] {
        for (label, wanted) in [("Approve", "Approved"), ("Reject", "Rejected.")] {
            let name = format!("{}-{gap}", label.to_lowercase());
            link.propose(&name, &json!({ "kind": "none", "origins": [rig.origin.url()] })).await;
            admin.open(&format!("connection?name={name}")).await;
            double_click(&admin, label, gap, wanted).await;
        }
        admin.open(&format!("rule?url=https://10.0.0.1/{gap}")).await;
        double_click(&admin, "Save the rule", gap, "Saved the rule").await;
        let waiting = link.call(post("/deploy", "").on("api")).await;
        admin.open(&format!("write?code={}", waiting.header["code"].as_str().unwrap())).await;
        double_click(&admin, "Allow", gap, "Allowed.").await;
        assert_eq!(link.next().await.outcome(), "200");
    }
    let counts = ["connection", "edit", "confirm"].map(|event| rig.site.audit_events(event).len());
    assert_eq!((counts, rig.origin.count("/deploy")), ([4, 2, 2], 2));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn with_a_hung_agent_no_action_claims_success_or_runs_later() {
    let rig = Rig::new().await;
    rig.api("unapproved_writes = \"ask\"", "");
    let ((agent, mut link), admin) = (rig.start().await, Admin::of(&rig.site).await);
    let waiting = link.call(post("/deploy", "")).await;
    admin.open(&format!("write?code={}", waiting.header["code"].as_str().unwrap())).await;
    agent.signal(Signal::STOP);
    assert_contains(&admin.step("Allow", "Nothing was decided").await, "The agent does not respond");
    admin.open("rule?url=https://10.0.0.1/a").await;
    assert!(
        !admin
            .step("Save the rule", "the agent has not confirmed that it is in force")
            .await
            .contains("Saved the rule")
    );

    agent.signal(Signal::CONT);
    admin.step("Writes", "Review and allow").await;
    assert_eq!(rig.origin.count("/deploy"), 0);
}
