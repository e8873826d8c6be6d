//! Edits of the allowlist lose nothing, and save what was meant (LEGATE-SEC-021).

use std::os::unix::fs::PermissionsExt;

use legate_tests::lab::tool;
use legate_tests::*;

use super::Admin;

const FILE: &str = "allowlist.toml";
const RULES: &str = "# Ours.\n\n# --- Monitoring ---\n[[allow]]\nname = \"old\"\nhosts = [\"old.test\"]\n\n\
    [[allow]]\nname = \"web\"\nhosts = [\"a.test\"]\npaths = [\n  \"/a\",  # For the dashboard.\n  \"/b\",  # For alerts.\n]";

async fn admin_of(rules: &str) -> (Rig, Admin) {
    let rig = Rig::new().await;
    rig.site.write(FILE, rules);
    let admin = Admin::of(&rig.site).await;
    (rig, admin)
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn comments_survive_and_back_does_not_submit_again() {
    let (rig, admin) = admin_of(RULES).await;
    admin.open("rule?name=web").await;
    admin.fill("paths", "/a\n/b\n/c").await;
    admin.step("Preview", "The platform can newly connect to: a.test; port 443; every method on").await;
    admin.step("Save the rule", "Saved the rule web.").await;
    assert_eq!(rig.site.read(FILE), RULES.replace("\n]", "\n  \"/c\",\n]"));
    admin.client.back().await.unwrap();
    admin.wait_for_text("What would change").await;

    admin.open("rule?name=old&remove=1").await;
    rig.site.replace(FILE, "name = \"old\"", "name = \"old\"  # Still needed, see me.");
    let again = admin.step("Remove the rule", "Nothing was saved").await;
    assert!(again.contains("Still needed") && rig.site.read(FILE).contains("Still needed"));
    admin.step("Remove the rule", "Removed the rule old.").await;
    assert!(rig.site.read(FILE).starts_with("# Ours.\n\n# --- Monitoring ---\n\n[[allow]]\nname = \"web\""));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn each_tab_downloads_its_own_edit_and_git_applies_the_patch() {
    let (rig, admin) = admin_of(RULES).await;
    std::fs::set_permissions(rig.site.path(FILE), PermissionsExt::from_mode(0o444)).unwrap();
    let first = admin.client.window().await.unwrap();
    admin.step("Allowlist", "The config is read-only here.").await;
    admin.open("rule?url=https://10.0.0.1/first").await;
    admin.step("Show what to commit", "Nothing was saved").await;
    admin.client.switch_to_window(admin.client.new_window(true).await.unwrap().handle).await.unwrap();
    admin.open("rule?url=https://10.0.0.2/second").await;
    admin.step("Show what to commit", "Nothing was saved").await;
    admin.client.switch_to_window(first).await.unwrap();

    let file = admin.download("Download allowlist.toml").await;
    assert!(file.contains("/first") && !file.contains("/second"));
    let copied = admin.evaluate("document.querySelector('.diff').textContent").await;
    for patch in [&admin.download("Download the patch").await, copied.as_str().unwrap()] {
        rig.site.write("../copy/allowlist.toml", RULES);
        rig.site.write("../copy/legate.patch", patch);
        Output::of(tool("git").args(["apply", "legate.patch"]).current_dir(rig.site.path("../copy")))
            .await
            .ok();
        assert_eq!(rig.site.read("../copy/allowlist.toml"), file);
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_missing_file_is_created_and_paths_with_a_comma_are_two_paths() {
    let (rig, admin) = admin_of("[[allow]]\nname = \"lan\"\nnetworks = [\"10.0.0.0/16\"]\n").await;
    let lan = rig.site.read(FILE);
    std::fs::remove_file(rig.site.path(FILE)).unwrap();
    admin.step("Allowlist", "There are no rules").await;
    admin.open("rule?url=https://10.0.0.1/a").await;
    admin.wait_for_text("This change widens what the platform can do.").await;
    assert_contains(&admin.text().await, "--- /dev/null +++ b/allowlist.toml");
    admin.step("Save the rule", "Saved the rule").await;

    rig.site.write(FILE, lan);
    admin.step("Add a deny rule", "Paths").await;
    for (name, text) in [("name", "closed"), ("networks", "10.0.0.0/16"), ("paths", "/a,/b")] {
        admin.fill(name, text).await;
    }
    admin.step("Preview", "+paths = [\"/a\", \"/b\"]").await;
    admin.step("Save the rule", "Saved the rule closed.").await;
    for path in ["/a", "/b"] {
        admin.fill("url", &format!("https://10.0.0.1{path}")).await;
        admin.step("Explain", "Refused: denied by rule closed").await;
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_suggestion_for_tcp_works_and_widens_no_http_rule() {
    let (_rig, admin) =
        admin_of("[[allow]]\nname = \"web\"\nnetworks = [\"10.0.0.1\"]\nmethods = [\"GET\"]\n").await;
    admin.step("Allowlist", "Explain a URL").await;
    admin.fill("url", "tcp://10.0.0.1:5432").await;
    assert!(!admin.step("Explain", "Refused:").await.contains("smallest change"));
    admin.step("Draft the narrowest rule", "+ports = [5432]").await;
    admin.step("Save the rule", "Saved the rule").await;
    admin.fill("url", "tcp://10.0.0.1:5432").await;
    admin.step("Explain", "Allowed:").await;
}
