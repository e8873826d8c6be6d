//! Tests claiming a credential with a setup token, against a mock of SimpleFIN.

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_tests::*;
use serde_json::Value;

#[tokio::test]
async fn both_urls_are_held_to_the_origins_and_only_a_proven_credential_is_stored() {
    let rig = Rig::new().await;
    let (origin, host, other) = (rig.origin.url(), rig.origin.address, rig.store.address);
    rig.site.replace(
        "agent.toml",
        "directory = \"secrets\"",
        "directory = \"secrets\"\nwritable = [\"bank\"]",
    );
    let fields = ["--secret", "username=file:bank#user", "--secret", "password=file:bank#password"];
    rig.site
        .legate(&[&["connections", "add", "simplefin", "--yes", "--origin", &origin][..], &fields].concat())
        .await
        .ok();
    rig.origin.on("/simplefin/accounts", |seen| match seen.headers("authorization")[..] {
        ["Basic dXNlcjpjYW5hcnkv"] => Reply::ok(r#"{"accounts":[]}"#),
        _ => Reply::new(403, &[], ""),
    });
    let link = async |url: String, response: Reply| {
        rig.origin.on("/claim", move |_| response.clone());
        rig.site
            .legate_with_input(&["connections", "link", "simplefin"], BASE64_STANDARD.encode(url) + "\n")
            .await
    };
    let (claim, good) =
        (format!("{origin}/claim/canary"), Reply::ok(format!("https://user:canary%2F@{host}/simplefin")));
    for (url, response, words) in [
        (format!("https://{other}/claim/canary"), good.clone(), "leads outside"),
        (format!("http://{host}/claim/canary"), good.clone(), "leads outside"),
        (format!("https://canary@{host}/claim"), good.clone(), "leads outside"),
        (claim.clone(), Reply::new(302, &[("Location", &format!("https://{other}/"))], ""), "did not take"),
        (claim.clone(), Reply::new(403, &[], "canary"), "has been used"),
        (claim.clone(), Reply::ok(format!("https://user:canary%2F@{other}/simplefin")), "access URL is not"),
        (claim.clone(), Reply::ok(format!("https://user:canary%2F@{host}/simplefin/x")), "access URL is not"),
        (claim.clone(), Reply::ok(format!("https://user:wrong-canary@{host}/simplefin")), "does not work"),
    ] {
        let refused = link(url, response).await;
        assert_contains(&refused.stderr, words);
        assert!(
            refused.status == 1
                && !refused.stderr.contains("canary")
                && !rig.site.path("secrets/bank").exists()
        );
    }
    assert_eq!(
        link(claim, good).await.ok(),
        "simplefin is linked, and its credential is stored at file:bank\n"
    );
    let stored: Value = serde_json::from_str(&rig.site.read("secrets/bank")).unwrap();
    assert!(stored["password"] == "canary/" && stored["claim_verified_at"].is_string());
    rig.site.legate(&["connections", "test", "simplefin"]).await.ok();
    assert_eq!(rig.store.sockets(), 0);
}
