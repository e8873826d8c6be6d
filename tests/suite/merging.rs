//! Approving a changed proposal keeps the admin's edits, and widens nothing unasked (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::{Value, json};

const FILE: &str = "connections/tickets.toml";
const ADMINS_KEYS: &str = r#"# Only the on-call team.
consumers = ["oncall"]
methods = ["GET"] # No writes yet.
limit = "100/1h"
expires = 2099-01-31
max_response_bytes = "4MiB"
"#;

fn reader(path: &str) -> Value {
    json!({ "description": "Old words.", "method": "GET", "path": path, "class": "read" })
}

fn proposed() -> Value {
    json!({
        "kind": "bearer_token", "origins": ["https://tickets.example.test"], "secrets": { "token": "" },
        "actions": { "list": reader("/tickets"), "users": reader("/users"), "stats": reader("/stats") },
    })
}

fn reworded() -> Value {
    let mut terms = proposed();
    terms["actions"]["list"]["description"] = "New words.".into();
    terms
}

/// An agent, and one of the two sources of proposals.
struct Source {
    rig: Rig,
    _agent: Process,
    link: PlaneLink,
    is_import: bool,
}

impl Source {
    async fn new(is_import: bool) -> Self {
        let rig = Rig::new().await;
        let (_agent, link) = rig.start().await;
        Self { rig, _agent, link, is_import }
    }

    /// With `terms` approved for the test's own target.
    async fn approved(terms: &Value, is_import: bool) -> Self {
        let mut source = Self::new(is_import).await;
        source.offer(terms).await;
        let origin = source.rig.origin.url();
        source
            .approve(&format!("--origin {origin} --secret token=vault:kv/api#token --confirm secret:token"))
            .await
            .ok();
        source
    }

    async fn offer(&mut self, terms: &Value) {
        self.rig.site.legate(&["reload"]).await.ok();
        if self.is_import {
            let export = json!({ "version": 1, "connections": { "tickets": terms } });
            self.rig.site.write("../export.json", export.to_string());
            let file = self.rig.site.path("../export.json");
            self.rig.site.legate(&["connections", "import", file.to_str().unwrap()]).await.ok();
        } else {
            assert_eq!(self.link.propose("tickets", terms).await["status"], "pending", "{terms}");
        }
    }

    async fn shown(&self) -> Value {
        self.rig.site.legate(&["connections", "show", "tickets", "--json"]).await.json()["proposal"].take()
    }

    async fn approve(&self, flags: &str) -> Output {
        let digest = self.shown().await["digest"].take();
        let command = ["connections", "approve", "tickets", "--digest", digest.as_str().unwrap()];
        self.rig.site.legate(&Vec::from_iter(command.into_iter().chain(flags.split_whitespace()))).await
    }

    /// Approves, and agrees to whatever is asked.
    async fn agree(&self) {
        let flags: String = self.asked().await.iter().map(|id| format!(" --confirm {id}")).collect();
        self.approve(&flags).await.ok();
    }

    async fn asked(&self) -> Vec<String> {
        let shown = self.shown().await;
        let items = shown["review"]["confirmations"].as_array().unwrap();
        items.iter().map(|item| item["id"].as_str().unwrap().into()).collect()
    }

    fn add_keys(&self, keys: &str) {
        self.rig.site.write(FILE, keys.to_owned() + &self.rig.site.read(FILE));
    }

    /// Without the lines that an approval keeps for itself.
    fn file(&self) -> String {
        let is_mark = |line: &&str| {
            ["approved_proposal", "proposed_fields", "imported_fields"]
                .iter()
                .any(|key| line.starts_with(key))
        };
        self.rig.site.read(FILE).split_inclusive('\n').filter(|line| !is_mark(line)).collect()
    }

    async fn call(&mut self, job: Job) -> String {
        self.link.call(job.on("tickets")).await.outcome()
    }
}

#[tokio::test]
async fn rewording_a_description_changes_nothing_else_in_the_file() {
    for is_import in [false, true] {
        let mut source = Source::approved(&proposed(), is_import).await;
        source.add_keys(ADMINS_KEYS);
        let site = &source.rig.site;
        site.replace(FILE, "[actions.list]\n", "# Checked with the vendor.\n[actions.list] # Paged.\n");
        site.replace(FILE, "path = \"/tickets\"", "path = \"/v2/tickets\" # Ours is newer.");
        let users = "[actions.users]\nclass = \"read\"\ndescription = \"Old words.\"\nmethod = \"GET\"\npath = \"/users\"\n";
        site.replace(FILE, users, "");
        site.append(FILE, "[headers]\nX-Tenant = \"ours\"\n\n[actions.mine]\ndescription = \"Mine.\"\nmethod = \"GET\"\npath = \"/mine\"\nclass = \"read\"");
        let edited = source.file();

        source.offer(&reworded()).await;
        source.agree().await;
        assert_eq!(source.file(), edited.replacen("Old words.", "New words.", 1));
        assert_eq!(source.call(action("list", json!({}))).await, "200");
        assert_eq!(
            source.call(action("list", json!({})).with("consumer", "sales")).await,
            "not_approved/consumer no"
        );

        // The edits are still the admin's at the next approval.
        source.offer(&proposed()).await;
        assert_eq!(source.asked().await, [""; 0]);
        source.approve("").await.ok();
        assert_eq!(source.file(), edited);
    }
}

#[tokio::test]
async fn where_both_changed_a_field_the_admins_value_stays_until_the_other_is_taken() {
    let mut terms = proposed();
    terms["limit"] = "60/1h".into();
    let mut source = Source::approved(&terms, false).await;
    source.rig.site.replace(FILE, "\"60/1h\"", "\"10/1h\" # Agreed with the owners.");
    terms["limit"] = "90/1h".into();
    source.offer(&terms).await;
    let diff = source.rig.site.legate(&["connections", "diff", "tickets"]).await.ok();
    assert_contains(&diff, "kept    limit: stays \"10/1h\" (proposed: \"90/1h\")");

    assert_contains(&source.approve("--take limits").await.stderr, "do not differ in `limits`");
    assert_contains(&source.approve("--take limit").await.stderr, "--confirm widen:limit");
    source.approve("--take limit --confirm widen:limit").await.ok();
    assert_contains(&source.file(), "limit = \"90/1h\" # Agreed with the owners.");
    assert_contains(&source.file(), &source.rig.origin.url());
}

#[tokio::test]
async fn a_file_with_no_record_of_its_proposal_loses_nothing() {
    let mut source = Source::approved(&proposed(), false).await;
    source.add_keys(ADMINS_KEYS);
    let edited = source.file();
    for mark in ["", "approved_proposal = \"sha256:00\"\n"] {
        source.rig.site.write(FILE, format!("{mark}{edited}"));
        source.offer(&reworded()).await;
        source.agree().await;
        assert_eq!(source.file(), edited.replacen("Old words.", "New words.", 1));
    }
}

#[tokio::test]
async fn a_file_that_says_exactly_what_was_approved_follows_the_proposal() {
    let mut terms = json!({ "kind": "none", "origins": ["https://a.test"], "paths": ["/a", "/b"] });
    let mut source = Source::new(false).await;
    source.offer(&terms).await;
    let digest = source.shown().await["digest"].take();
    source.agree().await;
    source.rig.site.write(FILE, format!("approved_proposal = {digest}\n{}", source.file()));

    terms["paths"] = json!(["/a"]);
    source.offer(&terms).await;
    source.approve("").await.ok();
    assert_contains(&source.file(), "paths = [\"/a\"]");
}

#[tokio::test]
async fn the_admins_devices_outlast_a_change_of_origin_and_the_line_endings_stay() {
    let mut terms = json!({ "kind": "none", "origins": ["https://a.test"] });
    let mut source = Source::new(false).await;
    source.offer(&terms).await;
    source.approve("--device bmc-*").await.ok();
    source.rig.site.write(FILE, source.rig.site.read(FILE).replace('\n', "\r\n"));
    let chosen = source.file();

    terms["origins"] = json!(["https://b.test"]);
    source.offer(&terms).await;
    source.approve("").await.ok();
    assert_eq!(source.file(), chosen);

    terms["origins"] = json!(["https://c.test"]);
    source.offer(&terms).await;
    source.approve("--take origins --confirm widen:origins").await.ok();
    assert_eq!(source.file(), "kind = \"none\"\r\norigins = [\"https://c.test\"]\r\n");
}

#[tokio::test]
async fn what_the_admin_imported_outlasts_the_platforms_next_proposal() {
    let mut source = Source::approved(&proposed(), false).await;
    let mut imported = proposed();
    imported["consumers"] = json!(["oncall"]);
    source.is_import = true;
    source.offer(&imported).await;
    source.agree().await;
    source.is_import = false;
    source.offer(&reworded()).await;
    source.agree().await;
    assert_contains(&source.file(), "consumers = [\"oncall\"]");
}

#[tokio::test]
async fn dropping_all_actions_leaves_raw_requests_off_and_keeps_the_comments() {
    let mut source = Source::approved(&proposed(), false).await;
    source.rig.site.replace(FILE, "[actions.list]", "# Reviewed in March.\n[actions.list]");
    let mut terms = proposed();
    terms.as_object_mut().unwrap().remove("actions");
    (terms["test"], terms["origins"]) = ("/health".into(), json!([source.rig.origin.url()]));
    source.offer(&terms).await;
    source.agree().await;
    assert_eq!(source.call(get("/admin")).await, "outside_connection/raw_http no");
    assert_eq!(source.call(action("list", json!({}))).await, "outside_connection/action no");
    assert_contains(&source.file(), "# Reviewed in March.");
}

#[tokio::test]
async fn a_secret_that_the_proposal_renames_is_asked_for_again() {
    let keyed = |field: &str| {
        let header = format!("{{{{{field}}}}}");
        json!({ "kind": "api_key", "origins": ["https://tickets.example.test"], "secrets": { field: "" }, "headers": { "X-Api-Key": header } })
    };
    let mut source = Source::approved(&keyed("token"), false).await;
    let mut renamed = keyed("key");
    renamed["origins"] = json!([source.rig.origin.url()]);
    source.offer(&renamed).await;
    source.approve("--secret key=vault:kv/api#token --confirm secret:key").await.ok();
    assert_eq!(source.call(get("/a")).await, "200");
}

#[tokio::test]
async fn each_widening_needs_its_own_confirmation_and_a_narrowing_needs_none() {
    let mut list = reader("/api/tickets");
    (list["query"], list["input"]) =
        (json!(["page"]), json!({ "properties": { "page": { "type": "integer" } } }));
    let granted = json!({
        "kind": "none", "origins": ["https://a.test"], "consumers": ["oncall", "sales"], "methods": ["GET", "HEAD"],
        "paths": ["/api/**"], "query_keys": ["page"], "limit": "60/1h", "expires": "2099-01-31", "concurrency": 2,
        "max_request_bytes": 1000, "max_response_bytes": 1000, "headers": { "Accept": "a/b" },
        "query": { "tenant": "ours" }, "actions": { "list": list },
    });
    let mut source = Source::new(false).await;
    source.offer(&granted).await;
    source.agree().await;

    for (place, value, widened) in [
        ("origins", json!(["https://b.test"]), "origins"),
        ("consumers", Value::Null, "consumers"),
        ("consumers", json!(["oncall", "all"]), "consumers"),
        ("consumers", json!(["oncall"]), ""),
        ("methods", Value::Null, "methods"),
        ("methods", json!(["GET"]), ""),
        ("paths", json!(["/**"]), "paths"),
        ("paths", json!(["/api/*"]), ""),
        ("query_keys", json!(["page", "all"]), "query_keys"),
        ("limit", Value::Null, "limit"),
        ("limit", json!("2/1m"), "limit"),
        ("limit", json!("100/1d"), "limit"),
        ("limit", json!("1/1m"), ""),
        ("expires", json!("2099-02-01"), "expires"),
        ("expires", json!("2098-01-31"), ""),
        ("concurrency", json!(3), "concurrency"),
        ("max_request_bytes", Value::Null, "max_request_bytes"),
        ("max_response_bytes", json!(1001), "max_response_bytes"),
        ("response_headers", json!(["x-debug"]), "response_headers"),
        ("headers", Value::Null, "headers"),
        ("query.tenant", json!("theirs"), "query"),
        ("actions.keys", reader("/api/keys"), "actions.keys"),
        ("actions.list.path", json!("/api/keys"), "actions.list"),
        ("actions.list.input.properties.page.type", json!("string"), "actions.list"),
        ("actions.list.input.properties.page.description", json!("From 1."), ""),
    ] {
        let mut changed = granted.clone();
        *place.split('.').fold(&mut changed, |json, key| &mut json[key]) = value.clone();
        changed.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        source.offer(&changed).await;
        let expected = Vec::from_iter((!widened.is_empty()).then(|| format!("widen:{widened}")));
        assert_eq!(source.asked().await, expected, "{place} = {value}");
    }
}

#[tokio::test]
async fn the_page_keeps_edits_and_asks_for_each_widening() {
    let mut source = Source::approved(&proposed(), false).await;
    source.add_keys(ADMINS_KEYS);
    let mut terms = reworded();
    terms["actions"]["keys"] = reader("/keys");
    source.offer(&terms).await;

    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    shown.says("limit: stays \"100/1h\" (proposed: left out)").says("`keys` is a new action");
    let taken = page.submit(&shown, "approve", &[("action", "review"), ("take", "limit")]).await;
    let approve = [
        ("action", "approve"),
        ("take", "limit"),
        ("confirm", "widen:actions.keys"),
        ("confirm", "widen:limit"),
    ];
    page.submit(taken.says("`limit` is dropped"), "approve", &approve[..3]).await.says("a yes of its own");
    page.submit(&taken, "approve", &approve).await.says("Approved tickets.");
    assert!(source.file().starts_with(&ADMINS_KEYS.replace("limit = \"100/1h\"\n", "")), "{}", source.file());
}

fn entry(methods: &[&str], path: &str, class: &str) -> Value {
    json!({ "methods": methods, "paths": [path], "class": class })
}

#[tokio::test]
async fn a_write_keeps_its_class_on_every_path_unless_the_admin_agrees() {
    let strict = |methods: &[&str], path| entry(methods, path, "write_irreversible");
    let (reset, both) = (strict(&["GET"], "/reset/*"), ["GET", "POST"]);
    let reversible = entry(&["POST"], "/a/*", "write_reversible");
    let mut source = Source::new(false).await;
    for (granted, proposed, is_asked) in [
        (json!([reset]), json!([strict(&["GET"], "/reset/x")]), true),
        (json!([reset]), json!([strict(&["HEAD"], "/reset/*")]), true),
        (json!([reset]), json!([entry(&["GET"], "/reset/*", "write_reversible")]), true),
        (json!([reset]), json!([strict(&both, "/reset/**")]), false),
        (json!([strict(&both, "/reset/*")]), json!([reset]), true),
        (json!([strict(&both, "/reset/*")]), json!([reset, strict(&["POST"], "/**")]), false),
        (json!([strict(&["GET"], "/reset/**")]), json!([strict(&["GET"], "/reset")]), true),
        (json!([strict(&["GET"], "/a%2Fb")]), json!([strict(&["GET"], "/*")]), true),
        (json!([reset, reversible]), json!([reset]), false),
        (
            json!([entry(&["POST"], "/a/b", "read"), reversible]),
            json!([entry(&["POST"], "/a/b", "read")]),
            true,
        ),
    ] {
        let terms = |classify| json!({ "kind": "none", "origins": ["https://a.test"], "classify": classify });
        std::fs::remove_file(source.rig.site.path(FILE)).ok();
        source.offer(&terms(&granted)).await;
        source.agree().await;
        source.offer(&terms(&proposed)).await;
        assert_eq!(
            source.asked().await,
            Vec::from_iter(is_asked.then_some("widen:classify")),
            "{granted} to {proposed}"
        );
    }
}

#[tokio::test]
async fn a_write_action_that_shrinks_or_goes_does_not_leave_its_route_to_a_read() {
    let route = |path: &str, class: &str| {
        let mut action = json!({ "description": "A.", "method": "GET", "path": path, "class": class });
        if path.contains("{id}") {
            action["input"] = json!({ "required": ["id"], "properties": { "id": { "type": "string" } } });
        }
        action
    };
    let (list, reset) = (reader("/list"), route("/{id}/reset", "write_irreversible"));
    let terms = |actions| json!({ "kind": "none", "origins": ["https://a.test"], "actions": actions });
    let shrunk = route("/x/reset", "write_irreversible");
    let mut source = Source::new(false).await;
    for (keys, other, changed, asked) in [
        ("raw_http = true\n", &list, Some(&shrunk), "widen:classify"),
        ("raw_http = true\n", &list, None, "widen:classify"),
        ("", &list, None, ""),
        ("", &route("/{id}/RESET", "read"), Some(&shrunk), "milder:other widen:actions.reset"),
        ("", &route("/db/reset.json", "read"), None, "milder:other"),
    ] {
        std::fs::remove_file(source.rig.site.path(FILE)).ok();
        source.offer(&terms(json!({ "other": other, "reset": reset }))).await;
        source.agree().await;
        source.add_keys(keys);
        let mut actions = json!({ "other": other });
        changed.into_iter().for_each(|changed| actions["reset"] = changed.clone());
        source.offer(&terms(actions)).await;
        assert_eq!(source.asked().await.join(" "), asked, "{keys} {other} {changed:?}");
    }
}

#[tokio::test]
async fn a_proposal_that_repeats_the_admins_edits_does_not_take_them_over() {
    for has_baseline in [true, false] {
        let mut first = proposed();
        first["concurrency"] = 2.into();
        let mut source = Source::approved(&first, false).await;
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
            for terms in [&repeated, &next] {
                source.offer(terms).await;
                source.agree().await;
            }
            assert_eq!(source.file(), edited, "{next}");
        }
    }
}

#[tokio::test]
async fn a_field_that_was_taken_follows_later_proposals() {
    let mut source = Source::approved(&proposed(), false).await;
    source.rig.site.replace(FILE, "path = \"/users\"", "path = \"/v2/users\"");
    source.offer(&reworded()).await;
    source.approve("--take actions.users.path --confirm widen:actions.users").await.ok();
    let mut terms = proposed();
    terms["actions"].as_object_mut().unwrap().remove("users");
    source.offer(&terms).await;
    source.approve("").await.ok();
    assert!(!source.file().contains("users"), "{}", source.file());
    source.offer(&proposed()).await;
    source.agree().await;
    assert_contains(&source.file(), "path = \"/users\"");
}

const STORED_USER: &str = "username = { from = \"vault:kv/login#user\" }";

/// A proposal that has a blank `username` in `table`.
fn with_user_under(table: &str, provider: &str) -> Value {
    let mut terms = json!({
        "kind": "basic_auth", "provider": provider, "origins": ["https://a.test"], "secrets": { "password": "" },
    });
    terms[table]["username"] = "".into();
    terms
}

/// The admin has moved the user name from `[secrets]` to `[values]`.
async fn with_stored_user() -> Source {
    let mut source = Source::new(false).await;
    source.offer(&with_user_under("secrets", "First")).await;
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
        source.offer(&with_user_under(table, provider)).await;
        source.approve("").await.ok();
        assert_eq!(source.file(), edited.replace("First", provider));
    }

    source.is_import = false;
    source.offer(&with_user_under("secrets", "E")).await;
    let flags = "--take values.username --secret username=vault:kv/login#user --confirm secret:username";
    source.approve(&format!("{flags} --confirm secret:password")).await.ok();
    assert_contains(&source.file(), "username = \"vault:kv/login#user\"");
    assert!(!source.file().contains("[values]"), "{}", source.file());
}

#[tokio::test]
async fn the_page_approves_a_change_to_a_file_with_a_stored_value() {
    let mut source = with_stored_user().await;
    source.offer(&with_user_under("secrets", "Second")).await;
    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    page.submit(&shown, "approve", &[("action", "approve")]).await.says("Approved tickets.");
    assert_contains(&source.file(), STORED_USER);
}

#[tokio::test]
async fn an_approval_that_would_put_another_connection_out_of_force_is_refused() {
    let mut source = Source::new(false).await;
    let secrets = "[secrets]\npassword = \"vault:kv/login#password\"";
    let other = format!(
        "kind = \"basic_auth\"\norigins = [\"https://b.test\"]\n{secrets}\n[values]\n{STORED_USER}\n"
    );
    source.rig.site.write("connections/wiki.toml", other);
    let mut terms = proposed();
    terms["secrets"]["token"] = "vault:kv/login#user".into();
    source.offer(&terms).await;

    let refused = source.approve("--confirm secret:token").await;
    assert_contains(&refused.stderr, "the connection `wiki` would stop serving");
    assert_contains(&refused.stderr, "--secret token=STORE:PATH");
    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    let approve = [("action", "approve"), ("confirm", "secret:token")];
    page.submit(&shown, "approve", &approve).await.says("would stop serving");
    assert!(!source.rig.site.path(FILE).exists());

    source.approve("--secret token=vault:kv/api#token --confirm secret:token").await.ok();
    source.rig.site.legate(&["check"]).await.ok();
}
