//! The forms change only what the admin changed, and warn about a change that cannot work (LEGATE-SEC-021).

use legate_tests::*;

const PREVIEW: (&str, &str) = ("action", "preview");
const SAVE: (&str, &str) = ("action", "save");
const EDIT: &str = "edit-connection";

/// Writes the connection `crm` with these keys, and opens its form.
async fn open(rig: &Rig, keys: &str) -> (AdminPage, PageResponse) {
    rig.site.write("connections/crm.toml", format!("origins = [\"{}\"]\n{keys}\n", rig.origin.url()));
    let page = AdminPage::signed_in(&rig.site).await;
    let form = page.get("edit-connection?name=crm").await;
    (page, form)
}

async fn preview(page: &AdminPage, form: &PageResponse, typed: &[(&str, &str)]) -> PageResponse {
    page.submit(form, EDIT, &[typed, &[PREVIEW]].concat()).await
}

fn saved(rig: &Rig, key: &str) -> Vec<String> {
    let file: toml::Table = rig.site.read("connections/crm.toml").parse().unwrap();
    file[key].as_array().unwrap().iter().map(|entry| entry.as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_entry_that_the_platform_chose_stays_one_entry() {
    let rig = Rig::new().await;
    let keys = r#"kind = "none"
query = { t = "{{tenant}}" }
values = { tenant = "a\u200Bb" }
paths = ["/old", "/status,/**"]
consumers = ["Jane Doe", "ops"]"#;
    let (page, form) = open(&rig, keys).await;
    let untouched = preview(&page, &form, &[]).await;
    untouched.assert_shows("This changes nothing.");
    let typed = [("paths", "/old\r\n/status,/**\r\n/n,/m"), ("consumers", "Jane Doe\r\nbob")];
    page.submit(&preview(&page, &form, &typed).await, EDIT, &[SAVE])
        .await
        .assert_shows("Saved the connection");
    assert_eq!(saved(&rig, "paths"), ["/old", "/status,/**", "/n", "/m"]);
    assert_eq!(saved(&rig, "consumers"), ["Jane Doe", "bob"]);
    assert_contains(&rig.site.read("connections/crm.toml"), r#"tenant = "a\u200Bb""#);

    rig.site.write("allowlist.toml", "");
    let drafted = page.get(&format!("rule?method=GET&url={}/health,/admin", rig.origin.url())).await;
    page.submit(&drafted, "rule", &[SAVE]).await.assert_shows("Saved the rule");
    assert_contains(&rig.site.read("allowlist.toml"), r#"paths = ["/health,/admin"]"#);
}

#[tokio::test]
async fn a_secret_that_was_pasted_into_the_file_is_never_shown() {
    let rig = Rig::new().await;
    for secrets in ["[secrets]\ntoken = \"canary\\u0041\"", "secrets = { token = 'canary:x' }"] {
        let (page, form) = open(&rig, &format!("kind = \"bearer_token\"\npaths = [\"/a\"]\n{secrets}")).await;
        let shown = preview(&page, &form, &[("secret.token", "file:crm")]).await;
        assert!(
            !form.html.contains("canary") && !shown.assert_shows("token = (hidden)").html.contains("canary")
        );
        page.submit(&shown, EDIT, &[SAVE]).await.assert_shows("Saved the connection");
        assert!(!rig.site.read("connections/crm.toml").contains("canary"));
    }
}

#[tokio::test]
async fn the_rule_for_a_standing_approval_admits_only_its_own_paths() {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    let keys =
        "kind = \"none\"\npaths = [\"/api/**\"]\n[standing]\nmethods = [\"PUT\"]\npaths = [\"/api/x\"]";
    let (page, form) = open(&rig, keys).await;
    form.assert_shows("Standing approval 1");
    let typed =
        [("standing.1.methods", "POST"), ("standing.1.paths", "/api/y\n/outside"), ("add_rule", "on")];
    let shown = preview(&page, &form, &typed).await;
    shown.assert_shows("no request of this connection can have the path /outside");
    page.submit(&shown, EDIT, &[SAVE]).await.assert_shows("Added its allow rule");
    let rules = rig.site.read("allowlist.toml");
    for (method, path) in [("GET", "/api/**"), ("POST", "/api/y"), ("PUT", "/api/x")] {
        assert_contains(&rules, &format!("methods = [\"{method}\"]\npaths = [\"{path}\"]"));
    }
    assert_eq!(rules.matches("[[allow]]").count(), 3);
}

#[tokio::test]
async fn a_change_that_cannot_work_gets_a_warning_or_an_error() {
    let rig = Rig::new().await;
    let (page, form) = open(&rig, "kind = \"none\"\npaths = [\"/api/**\"]\ntest = \"/api\"").await;
    for (typed, wanted) in [
        (&[("paths", "/v2/**")][..], "the test, /api, is outside"),
        (&[("filter.0.paths", "/apx/**"), ("filter.0.drop", "$.ssn")], "can have the path /apx/**"),
        (&[("origins", "")], "must not be blank"),
    ] {
        preview(&page, &form, typed).await.assert_shows(wanted);
    }

    rig.site.write("allowlist.toml", "[[allow");
    let shown = preview(&page, &form, &[("limit", "5/1m")]).await;
    page.submit(shown.assert_shows("The allowlist does not load"), EDIT, &[SAVE]).await;
    assert_contains(&rig.site.read("connections/crm.toml"), "limit = \"5/1m\"");
}

#[tokio::test]
async fn an_admins_test_names_the_admin_and_counts_no_bytes_as_having_left() {
    let rig = Rig::new().await;
    let (page, _) = open(&rig, "kind = \"none\"\npaths = [\"/a\"]\ntest = \"/a\"").await;
    let (_agent, _link) = rig.start().await;
    page.submit(&page.get("connection?name=crm").await, "test", &[]).await.assert_shows("It works");
    let line = rig.site.audit_events("job").remove(0);
    assert!(line["admin"].is_string() && line["response_bytes"] == 0, "{line}");
}
