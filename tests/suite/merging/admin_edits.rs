//! Approving a changed proposal keeps the admin's own edits to the connection file (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::json;

use super::{ADMINS_KEYS, FILE, ProposalSource, proposed, reworded};

#[tokio::test]
async fn rewording_a_description_changes_nothing_else_in_the_file() {
    for is_import in [false, true] {
        let mut source = ProposalSource::approved(&proposed(), is_import).await;
        source.add_keys(ADMINS_KEYS);
        let site = &source.rig.site;
        site.replace(FILE, "[actions.list]\n", "# Checked with the vendor.\n[actions.list] # Paged.\n");
        site.replace(FILE, "path = \"/tickets\"", "path = \"/v2/tickets\" # Ours is newer.");
        let users = "[actions.users]\nclass = \"read\"\ndescription = \"Old words.\"\nmethod = \"GET\"\npath = \"/users\"\n";
        site.replace(FILE, users, "");
        site.append(FILE, "[headers]\nX-Tenant = \"ours\"\n\n[actions.mine]\ndescription = \"Mine.\"\nmethod = \"GET\"\npath = \"/mine\"\nclass = \"read\"");
        let edited = source.file();

        source.propose(&reworded()).await;
        source.approve_with_all_confirmations().await;
        assert_eq!(source.file(), edited.replacen("Old words.", "New words.", 1));
        assert_eq!(source.call(action("list", json!({}))).await, "200");
        assert_eq!(
            source.call(action("list", json!({})).with("consumer", "sales")).await,
            "not_approved/consumer no"
        );

        // The admin's edits also survive the next approval.
        source.propose(&proposed()).await;
        assert_eq!(source.required_confirmations().await, [""; 0]);
        source.approve("").await.ok();
        assert_eq!(source.file(), edited);
    }
}

#[tokio::test]
async fn where_both_changed_a_field_the_admins_value_stays_until_the_other_is_taken() {
    let mut proposal = proposed();
    proposal["limit"] = "60/1h".into();
    let mut source = ProposalSource::approved(&proposal, false).await;
    source.rig.site.replace(FILE, "\"60/1h\"", "\"10/1h\" # Agreed with the owners.");
    proposal["limit"] = "90/1h".into();
    source.propose(&proposal).await;
    let diff = source.rig.site.legate(&["connections", "diff", "tickets"]).await.ok();
    assert_contains(&diff, "kept    limit: stays \"10/1h\" (proposed: \"90/1h\")");

    assert_contains(&source.approve("--take limits").await.stderr, "do not differ in `limits`");
    assert_contains(&source.approve("--take limit").await.stderr, "--confirm widen:limit");
    source.approve("--take limit --confirm widen:limit").await.ok();
    assert_contains(&source.file(), "limit = \"90/1h\" # Agreed with the owners.");
    assert_contains(&source.file(), &source.rig.origin.url());
}

#[tokio::test]
async fn a_file_that_does_not_name_its_proposal_loses_nothing() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    source.add_keys(ADMINS_KEYS);
    let edited = source.file();
    for mark in ["", "approved_proposal = \"sha256:00\"\n"] {
        source.rig.site.write(FILE, format!("{mark}{edited}"));
        source.propose(&reworded()).await;
        source.approve_with_all_confirmations().await;
        assert_eq!(source.file(), edited.replacen("Old words.", "New words.", 1));
    }
}

#[tokio::test]
async fn a_file_that_says_exactly_what_was_approved_follows_the_proposal() {
    let mut proposal = json!({ "kind": "none", "origins": ["https://a.test"], "paths": ["/a", "/b"] });
    let mut source = ProposalSource::new(false).await;
    source.propose(&proposal).await;
    let digest = source.pending_proposal().await["digest"].take();
    source.approve_with_all_confirmations().await;
    source.rig.site.write(FILE, format!("approved_proposal = {digest}\n{}", source.file()));

    proposal["paths"] = json!(["/a"]);
    source.propose(&proposal).await;
    source.approve("").await.ok();
    assert_contains(&source.file(), "paths = [\"/a\"]");
}

#[tokio::test]
async fn the_admins_devices_outlast_a_change_of_origin_and_the_line_endings_stay() {
    let mut proposal = json!({ "kind": "none", "origins": ["https://a.test"] });
    let mut source = ProposalSource::new(false).await;
    source.propose(&proposal).await;
    source.approve("--device bmc-*").await.ok();
    source.rig.site.write(FILE, source.rig.site.read(FILE).replace('\n', "\r\n"));
    let chosen = source.file();

    proposal["origins"] = json!(["https://b.test"]);
    source.propose(&proposal).await;
    source.approve("").await.ok();
    assert_eq!(source.file(), chosen);

    proposal["origins"] = json!(["https://c.test"]);
    source.propose(&proposal).await;
    source.approve("--take origins --confirm widen:origins").await.ok();
    assert_eq!(source.file(), "kind = \"none\"\r\norigins = [\"https://c.test\"]\r\n");
}

#[tokio::test]
async fn what_the_admin_imported_outlasts_the_platforms_next_proposal() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    let mut imported = proposed();
    imported["consumers"] = json!(["oncall"]);
    source.is_import = true;
    source.propose(&imported).await;
    source.approve_with_all_confirmations().await;
    source.is_import = false;
    source.propose(&reworded()).await;
    source.approve_with_all_confirmations().await;
    assert_contains(&source.file(), "consumers = [\"oncall\"]");
}

#[tokio::test]
async fn dropping_all_actions_leaves_raw_requests_off_and_keeps_the_comments() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    source.rig.site.replace(FILE, "[actions.list]", "# Reviewed in March.\n[actions.list]");
    let mut proposal = proposed();
    proposal.as_object_mut().unwrap().remove("actions");
    (proposal["test"], proposal["origins"]) = ("/health".into(), json!([source.rig.origin.url()]));
    source.propose(&proposal).await;
    source.approve_with_all_confirmations().await;
    assert_eq!(source.call(get("/admin")).await, "outside_connection/raw_http no");
    assert_eq!(source.call(action("list", json!({}))).await, "outside_connection/action no");
    assert_contains(&source.file(), "# Reviewed in March.");
}

#[tokio::test]
async fn a_proposal_that_repeats_the_admins_edits_does_not_take_them_over() {
    for has_baseline in [true, false] {
        let mut first = proposed();
        first["concurrency"] = 2.into();
        let mut source = ProposalSource::approved(&first, false).await;
        source.add_keys("limit = \"10/1h\"\n");
        source.rig.site.replace(FILE, "path = \"/users\"", "path = \"/v2/users\"");
        if has_baseline {
            source.rig.site.replace(FILE, "concurrency = 2\n", "");
        } else {
            source.rig.site.write(FILE, source.file());
        }
        let edited = source.file();

        let mut repeated = reworded();
        (repeated["limit"], repeated["origins"]) = ("10/1h".into(), json!([source.rig.origin.url()]));
        repeated["actions"]["users"]["path"] = "/v2/users".into();
        let mut dropped = first.clone();
        dropped["actions"].as_object_mut().unwrap().remove("users");
        let mut changed = first.clone();
        changed["limit"] = "5/1h".into();
        for next in [dropped, changed] {
            for proposal in [&repeated, &next] {
                source.propose(proposal).await;
                source.approve_with_all_confirmations().await;
            }
            assert_eq!(source.file(), edited, "{next}");
        }
    }
}

#[tokio::test]
async fn a_field_that_was_taken_follows_later_proposals() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    source.rig.site.replace(FILE, "path = \"/users\"", "path = \"/v2/users\"");
    source.propose(&reworded()).await;
    source.approve("--take actions.users.path --confirm widen:actions.users").await.ok();
    let mut proposal = proposed();
    proposal["actions"].as_object_mut().unwrap().remove("users");
    source.propose(&proposal).await;
    source.approve("").await.ok();
    assert!(!source.file().contains("users"), "{}", source.file());
    source.propose(&proposed()).await;
    source.approve_with_all_confirmations().await;
    assert_contains(&source.file(), "path = \"/users\"");
}
