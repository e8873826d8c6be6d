//! Health, readiness and metrics.

use legate_tests::*;

#[tokio::test]
async fn ready_means_an_authenticated_link_and_alive_does_not_depend_on_the_platform() {
    let rig = Rig::new().await;
    rig.observe();
    let agent = rig.site.run_agent();
    let health = async || [rig.observed(&agent, "/healthz").await.0, rig.observed(&agent, "/readyz").await.0];
    let unwelcomed = rig.plane.accept_hello().await;
    assert_eq!(health().await, [200, 503]);
    drop(unwelcomed);

    let mut link = rig.plane.accept().await;
    link.call(get("/echo")).await;
    link.call(get("/a").on("made-up-by-the-platform")).await;
    assert_eq!(health().await, [200, 200]);
    let metrics = rig.observed(&agent, "/metrics").await.1;
    for line in [
        r#"legate_jobs_total{connection="api",outcome="ok"} 1"#,
        r#"legate_jobs_total{connection="",outcome="not_approved"} 1"#,
        "legate_redactions_total 1",
        "legate_link_up 1",
    ] {
        assert_contains(&metrics, line);
    }
    drop(link);
    until("the agent to be unready", async || (health().await == [200, 503]).then_some(())).await;
}

#[tokio::test]
async fn a_json_log_has_each_failure_under_its_jobs_id() {
    let mut rig = Rig::new().await;
    rig.site.set_env("LEGATE_LOG_FORMAT", "json");
    let (agent, mut link) = rig.start().await;
    link.call(get("/a").on("absent").with("id", "a \"quoted\" id")).await;
    let lines: Vec<serde_json::Value> =
        agent.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["job"] == "a \"quoted\" id" && line["code"] == "not_approved"),
        "{lines:?}"
    );
}
