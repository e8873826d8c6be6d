//! The allowlist on the admin page (LEGATE-SEC-021).

use std::os::unix::fs::PermissionsExt;

use legate_tests::*;

const FILE: &str = "allowlist.toml";
const WEB: &str =
    "# Ours.\n[[allow]]\nname = \"web\"\nhosts = [\"a.test\"]  # Keep this.\nmethods = [\"GET\"]\n";
const PREVIEW: (&str, &str) = ("action", "preview");
const SAVE: (&str, &str) = ("action", "save");

async fn page_on(allowlist: &str) -> (Rig, AdminPage) {
    let rig = Rig::new().await;
    rig.site.write(FILE, allowlist);
    let page = AdminPage::signed_in(&rig.site).await;
    (rig, page)
}

#[tokio::test]
async fn a_refusal_becomes_its_narrowest_rule_and_removing_that_is_replayed() {
    let (rig, page) = page_on("").await;
    let (_agent, mut link) = rig.start().await;
    for _ in 0..2 {
        assert_eq!(link.call(get("/a?private=1")).await.outcome(), "network_blocked no");
    }
    page.get("overview")
        .await
        .assert_shows("Recent requests that no rule admits: 1.")
        .assert_shows("0 answered 2 refused 0 failed");
    let offered = page.get(&page.get("allowlist").await.link("Draft a rule")).await;
    offered
        .assert_shows("+methods = [\"GET\"] +paths = [\"/a\"]")
        .assert_shows("2 of the last 2 would get another verdict");
    assert_eq!(rig.site.read(FILE), "");

    page.submit(&offered, "rule", &[SAVE]).await.assert_shows("Saved the rule 127.0.0.1.");
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_eq!(link.call(get("/b")).await.outcome(), "network_blocked no");
    let listed = page.get("allowlist").await;
    assert_eq!(
        (listed.text().matches("Draft a rule").count(), listed.link("1")),
        (1, "audit?rule=127.0.0.1".into())
    );

    let removal = page.get(&listed.link("Remove")).await;
    removal.assert_shows("3 of the last 4").assert_shows("would be refused");
    page.submit(&removal, "rule", &[SAVE]).await.assert_shows("There are no rules");
    assert_eq!(link.call(get("/a")).await.outcome(), "network_blocked no");
}

#[tokio::test]
async fn an_edit_changes_only_its_keys_and_bad_input_is_kept_and_named() {
    let (rig, page) = page_on(WEB).await;
    let form = page.get("rule?name=web").await;
    for (field, text, cause) in [
        ("networks", "10.0.0.300", "networks: 10.0.0.300"),
        ("methods", ",", "methods is an empty list"),
        ("hosts", "", "must say where it leads"),
        ("expires", "2020-01-01", "that has passed"),
    ] {
        let refused = page.submit(&form, "rule", &[(field, text), ("paths", "/kept"), SAVE]).await;
        let kept = refused.assert_shows(cause).form("rule");
        assert!(
            [(field, text), ("paths", "/kept"), ("old", "web")]
                .iter()
                .all(|(name, text)| kept.contains(&(name.to_string(), text.to_string())))
        );
    }
    let typed = [
        ("name", "site"),
        ("methods", "get, post"),
        ("paths", "/a,b, \r\n/c/**"),
        ("expires", "12h"),
        PREVIEW,
    ];
    let previewed = page.submit(&form, "rule", &typed).await;
    page.submit(&previewed, "rule", &[("paths", "/**"), SAVE]).await.assert_shows("Nothing was saved");
    assert_eq!(rig.site.read(FILE), WEB);
    page.submit(&previewed, "rule", &[SAVE]).await.assert_shows("Saved the rule site.");
    let saved = rig.site.read(FILE);
    assert!(saved.starts_with("# Ours.\n[[allow]]\nname = \"site\"\n"), "{saved}");
    for line in [
        "hosts = [\"a.test\"]  # Keep this.\n",
        "methods = [\"GET\", \"POST\"]\n",
        "paths = [\"/a,b\", \"/c/**\"]\n",
        "expires = 2",
    ] {
        assert_contains(&saved, line);
    }
    page.submit(&page.get("rule?kind=deny").await, "rule", &[("name", "site"), ("hosts", "b.test"), PREVIEW])
        .await
        .assert_shows("is taken");
}

#[tokio::test]
async fn an_edit_made_on_disk_meanwhile_is_never_overwritten() {
    let (rig, page) = page_on(WEB).await;
    let previewed =
        page.submit(&page.get("rule?name=web").await, "rule", &[("ports", "8443"), PREVIEW]).await;
    rig.site.append(FILE, "[[deny]]\nname = \"theirs\"\nhosts = [\"b.test\"]");
    let theirs = rig.site.read(FILE);
    let again = page.submit(&previewed, "rule", &[SAVE]).await;
    assert_eq!(rig.site.read(FILE), theirs, "{}", again.assert_shows("has changed since the preview").status);

    rig.site.replace(FILE, "\"GET\"", "\"HEAD\"");
    let refused = page.submit(&again, "rule", &[SAVE]).await;
    page.submit(refused.assert_shows("someone has changed this rule"), "rule", &[SAVE])
        .await
        .assert_shows("someone has changed this rule");
    rig.site.write(FILE, "[[allow");
    let again = page.submit(&again, "rule", &[SAVE]).await;
    rig.site.write(FILE, &theirs);
    let again = page.submit(again.assert_shows("Edit web"), "rule", &[PREVIEW]).await;
    page.submit(&again, "rule", &[SAVE]).await.assert_shows("Saved");
    assert!(rig.site.read(FILE).contains("theirs") && rig.site.read(FILE).contains("ports = [8443]"));
}

#[tokio::test]
async fn where_the_file_is_read_only_the_edit_ends_in_what_to_commit() {
    let (rig, page) = page_on(&WEB.replace('\n', "\r\n")).await;
    std::fs::set_permissions(rig.site.path(FILE), PermissionsExt::from_mode(0o444)).unwrap();
    let offered = page.get("rule?url=https://b.test/x&address=10.0.0.5").await;
    let to_commit = page.submit(&offered, "rule", &[SAVE]).await;
    let file = to_commit.assert_shows("Nothing was saved").preformatted("file");
    assert!(
        file.starts_with(WEB)
            && file.contains("networks = [\"10.0.0.5\"]")
            && !rig.site.read(FILE).contains("b.test")
    );
    assert!(to_commit.preformatted("values").starts_with("allowlist: |\n  # Ours.\n  [[allow]]\n"));
    assert_eq!(page.get(&to_commit.link("Download allowlist.toml")).await.html, file.replace('\n', "\r\n"));
}

#[tokio::test]
async fn the_page_explains_a_url_and_a_long_list_is_paged_and_filtered() {
    let many: String =
        (0..120).map(|n| format!("[[allow]]\nname = \"r{n}\"\nnetworks = [\"10.1.{n}.0/24\"]\n")).collect();
    let (_rig, page) =
        page_on(&format!("{WEB}{many}[[deny]]\nname = \"cards\"\nnetworks = [\"10.9.0.0/16\"]\n")).await;
    page.get("allowlist?url=https://10.1.7.1/")
        .await
        .assert_shows("Allowed:")
        .assert_shows("rule r7")
        .assert_shows("1 to 50 of 122");
    page.get("allowlist?url=https://a.test/&method=POST&address=8.8.8.8")
        .await
        .assert_shows("Refused:")
        .assert_shows("in rule web");
    assert!(
        !page
            .get("allowlist?url=https://10.9.0.1/")
            .await
            .assert_shows("deny wins")
            .html
            .contains("narrowest rule")
    );
    page.get("rule?url=https://169.254.169.254/").await.assert_shows("No allow rule can help");
    page.get("rule?url=https://10.2.0.1/a/*/b").await.assert_shows("reads as a pattern. Complete this one");
    page.get("allowlist?url=/relative").await.assert_shows("give the whole URL");
    page.get("allowlist?page=99").await.assert_shows("101 to 122 of 122");
    let filtered = page.get("allowlist?q=10.1.11").await;
    assert_eq!(filtered.text().matches(" Edit ").count(), 11);
}
