//! Tests approving a proposal when a connection reads a value from a store (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::{Value, json};

use super::{FILE, ProposalSource, proposed};

const STORED_USER: &str = "username = { from = \"vault:kv/login#user\" }";

/// Builds a proposal that has a blank `username` in `table`.
fn with_user_under(table: &str, provider: &str) -> Value {
    let mut proposal = json!({
        "kind": "basic_auth", "provider": provider, "origins": ["https://a.test"], "secrets": { "password": "" },
    });
    proposal[table]["username"] = "".into();
    proposal
}

/// Approves a connection, and then moves its user name from `[secrets]` to `[values]` as an admin would.
async fn with_stored_user() -> ProposalSource {
    let mut source = ProposalSource::new(false).await;
    source.propose(&with_user_under("secrets", "First")).await;
    let secrets = "--secret username=vault:kv/login#user --secret password=vault:kv/login#password";
    source.approve(&format!("{secrets} --confirm secret:username --confirm secret:password")).await.ok();
    source.rig.site.replace(FILE, "username = \"vault:kv/login#user\"\n", "");
    source.rig.site.append(FILE, &format!("[values]\n{STORED_USER}"));
    source
}

#[tokio::test]
async fn a_stored_value_stays_in_whichever_table_the_proposal_has_the_field() {
    let mut source = with_stored_user().await;
    let edited = source.file();
    // This is how the last release left the file.
    source.rig.site.write(FILE, format!("approved_proposal = \"sha256:00\"\n{edited}"));
    for (table, provider, is_import) in
        [("secrets", "A", false), ("values", "B", false), ("secrets", "C", false)]
            .into_iter()
            .chain([("secrets", "D", true)])
    {
        if is_import {
            source.rig.site.write(FILE, &edited);
        }
        source.is_import = is_import;
        source.propose(&with_user_under(table, provider)).await;
        source.approve("").await.ok();
        assert_eq!(source.file(), edited.replace("First", provider));
    }

    source.is_import = false;
    source.propose(&with_user_under("secrets", "E")).await;
    let flags = "--take values.username --secret username=vault:kv/login#user --confirm secret:username";
    source.approve(&format!("{flags} --confirm secret:password")).await.ok();
    assert_contains(&source.file(), "username = \"vault:kv/login#user\"");
    assert!(!source.file().contains("[values]"), "{}", source.file());
}

#[tokio::test]
async fn the_page_approves_a_change_to_a_file_with_a_stored_value() {
    let mut source = with_stored_user().await;
    source.propose(&with_user_under("secrets", "Second")).await;
    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    page.submit(&shown, "approve", &[("action", "approve")]).await.assert_shows("Approved tickets.");
    assert_contains(&source.file(), STORED_USER);
}

#[tokio::test]
async fn an_approval_that_would_put_another_connection_out_of_force_is_refused() {
    let mut source = ProposalSource::new(false).await;
    let secrets = "[secrets]\npassword = \"vault:kv/login#password\"";
    let other = format!(
        "kind = \"basic_auth\"\norigins = [\"https://b.test\"]\n{secrets}\n[values]\n{STORED_USER}\n"
    );
    source.rig.site.write("connections/wiki.toml", other);
    let mut proposal = proposed();
    proposal["secrets"]["token"] = "vault:kv/login#user".into();
    source.propose(&proposal).await;

    let refused = source.approve("--confirm secret:token").await;
    assert_contains(&refused.stderr, "the connection `wiki` would stop serving");
    assert_contains(&refused.stderr, "give that reference for `token`");
    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    let approve = [("action", "approve"), ("confirm", "secret:token")];
    page.submit(&shown, "approve", &approve).await.assert_shows("would stop serving");
    assert!(!source.rig.site.path(FILE).exists());

    source.approve("--secret token=vault:kv/api#token --confirm secret:token").await.ok();
    source.rig.site.legate(&["check"]).await.ok();
}
