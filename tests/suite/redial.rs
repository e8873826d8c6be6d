//! The agent reconnects to the control plane, however the link was lost.

use legate_tests::*;

#[tokio::test]
async fn a_link_that_goes_silent_is_given_up_and_reconnected() {
    let rig = Rig::new().await;
    rig.observe();
    let (agent, mut silent) = rig.start().await;
    assert_eq!(silent.call(get("/a")).await.outcome(), "200");

    // The first link stays open but is never read, so no pong, FIN or RST reaches the agent.
    let unwelcomed = rig.plane.accept_hello().await;
    assert_eq!(rig.observed(&agent, "/readyz").await.0, 503);
    assert_contains(&agent.wait_for_log("no link").await, "in time");
    drop((silent, unwelcomed));
    assert_eq!(rig.plane.accept().await.call(get("/a")).await.outcome(), "200");
}

#[tokio::test]
async fn a_link_that_goes_silent_before_the_upgrade_is_reconnected() {
    let rig = Rig::new().await;
    let agent = rig.site.run_agent();
    let _silent = with_timeout("the agent to dial", rig.plane.listener.accept()).await.unwrap();
    assert_eq!(rig.plane.accept().await.call(get("/a")).await.outcome(), "200");
    assert_contains(&agent.wait_for_log("no link").await, "in time");
}

#[tokio::test]
async fn a_link_that_goes_silent_before_the_welcome_is_reconnected() {
    let rig = Rig::new().await;
    let agent = rig.site.run_agent();
    let _silent = rig.plane.accept_hello().await;
    assert_eq!(rig.plane.accept().await.call(get("/a")).await.outcome(), "200");
    assert_contains(&agent.wait_for_log("no link").await, "in time");
}

#[tokio::test]
async fn a_busy_gateway_sets_the_wait_up_to_ten_minutes() {
    for (retry_after, wait) in [("90", "90."), ("86400", "600."), ("Fri, 01 Jan 2100 00:00:00 GMT", "600.")] {
        let rig = Rig::new().await;
        let gateway = Origin::start(None).await;
        gateway.on("/", move |_| Reply::new(503, &[("retry-after", retry_after)], ""));
        rig.site.replace("agent.toml", &rig.plane.url(), &format!("ws://{}/v1/link", gateway.address));
        let mut agent = rig.site.run_agent();
        assert_contains(&agent.wait_for_log("HTTP 503").await, &format!("dialling again in {wait}"));

        agent.terminate();
        assert_eq!((agent.exit_status().await, gateway.count("/")), (Some(0), 1));
    }
}
