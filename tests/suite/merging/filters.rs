//! No proposal removes a filter, and none gets around one unnoticed (LEGATE-SEC-027).

use super::*;

const FILTER: &str = "[[filter]]\nactions = [\"users\"]\ndrop = [\"$..salary\"]";

#[tokio::test]
async fn a_filter_outlasts_a_changed_proposal_and_moving_its_action_needs_a_confirmation() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    source.add_keys("bytes_limit = \"1GiB/1d\"\n");
    source.rig.site.append(FILE, FILTER);
    source.propose(&reworded()).await;
    source.approve("").await.ok();
    assert!(source.file().contains(FILTER) && source.file().contains("bytes_limit"), "{}", source.file());

    let mut moved = reworded();
    moved["actions"]["users"] = reader("/health");
    moved["actions"]["people"] = reader("/users");
    source.propose(&moved).await;
    assert!(source.required_confirmations().await.contains(&"widen:filter".into()));

    let mut renamed = reworded();
    renamed["actions"]["people"] = renamed["actions"].as_object_mut().unwrap().remove("users").unwrap();
    source.propose(&renamed).await;
    let shown = source.rig.site.legate(&["connections", "show", "tickets"]).await;
    assert_contains(&shown.stderr, "it would not load: there is no action `users`");
    assert!(source.file().contains(FILTER) && !source.file().contains("people"));
}

#[tokio::test]
async fn a_second_connection_to_a_filtered_target_needs_a_confirmation() {
    let mut source = ProposalSource::new(false).await;
    source.rig.api("", "[[filter]]\npaths = [\"/users/**\"]\nmask = [\"email\"]");
    let mut proposal = proposed();
    proposal["origins"] = json!([source.rig.origin.url()]);
    source.propose(&proposal).await;
    assert!(source.required_confirmations().await.contains(&"filter:api".into()));
}

#[tokio::test]
async fn an_export_never_has_a_connection_without_its_restrictions() {
    let rig = Rig::new().await;
    for (key, text) in [
        ("[[filter]]", "[[filter]]\nmask = [\"email\"]"),
        ("bytes_limit", "bytes_limit = \"1MiB/1d\""),
        ("[graphql]", "[graphql]\npaths = [\"/graphql\"]"),
    ] {
        rig.site.write(
            "connections/api.toml",
            format!("kind = \"none\"\norigins = [\"https://a.test\"]\n{text}"),
        );
        let exported = rig.site.legate(&["connections", "export"]).await;
        assert_eq!(exported.json()["connections"], json!({}));
        assert_contains(&exported.stderr, &format!("api: `{key}` is local only"));
    }
}
