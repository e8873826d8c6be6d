//! Tests the audit log on the admin page (LEGATE-SEC-021).

use legate_tests::*;

fn paths(shown: &PageResponse) -> Vec<usize> {
    shown
        .text()
        .split(" path /n")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn pages_run_back_across_files_without_a_gap_while_the_audit_log_grows() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\nfile_size = \"64KiB\"");
    let (_agent, mut link) = rig.start().await;
    let mut call = async |number: usize| {
        link.call(get(&format!("/n{number}")).with("consumer", ["even", "odd"][number % 2])).await
    };
    for number in 0..400 {
        call(number).await;
    }
    assert!(rig.site.state_dir().join("audit.000002.jsonl").exists());
    let page = AdminPage::signed_in(&rig.site).await;
    let mut shown = page.get("audit?consumer=odd").await;
    let mut seen = paths(&shown);
    while shown.html.contains("id=\"older\"") {
        for _ in 0..60 {
            call(1001).await;
        }
        shown = page.get(&shown.link("Older")).await;
        seen.extend(paths(&shown));
    }
    assert_eq!(seen, Vec::from_iter((1..400).step_by(2).rev()));
    assert_eq!(paths(&page.get("audit?text=/n39&consumer=even&outcome=ok").await), [398, 396, 394, 392, 390]);
    page.get("audit?consumer=od").await.assert_shows("No line matches");
    assert_eq!(page.get("audit.csv?consumer=even").await.html.lines().count(), 201);
}

#[tokio::test]
async fn the_export_holds_no_formula_and_verify_finds_an_edit() {
    let rig = Rig::new().await;
    let (agent, mut link) = rig.start().await;
    link.call(get("/a;=cmd").with("consumer", "=HYPERLINK(\"x\",\"y\")").with("id", "@SUM(1)")).await;
    drop(agent);
    let page = AdminPage::signed_in(&rig.site).await;
    let export = page.get(&page.get("audit?event=job").await.link("Export these as CSV")).await;
    let mut table = csv::Reader::from_reader(export.html.strip_prefix('\u{feff}').unwrap().as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        table.deserialize().map(Result::unwrap).collect();
    let cells = ["id", "consumer", "path", "status", "details"].map(|column| rows[0][column].as_str());
    assert_eq!(
        (rows.len(), cells),
        (1, ["'@SUM(1)", "'=HYPERLINK(\"x\",\"y\")", "/a;'=cmd", "200", "{\"redactions\":0}"])
    );

    let (form, head) = (
        page.get("audit").await,
        rig.site.legate(&["audit", "verify", "--json"]).await.json()["head"].clone(),
    );
    page.submit(&form, "verify", &[]).await.assert_shows("is whole");
    page.submit(&form, "verify", &[("head", head.as_str().unwrap())]).await.assert_shows("proved up to");
    page.submit(&form, "verify", &[("head", &"0".repeat(64))]).await.assert_shows("No line has that head");
    std::fs::write(
        rig.site.state_dir().join("audit.jsonl"),
        rig.site.audit_text().replacen("\"policy\"", "\"edited\"", 1),
    )
    .unwrap();
    assert!(
        !page
            .submit(&form, "verify", &[])
            .await
            .assert_shows("The chain is broken")
            .text()
            .contains("is whole")
    );
}
