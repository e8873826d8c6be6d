//! A changed proposal cannot reuse an approval that was given for something else (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::{Value, json};

fn granted(rig: &Rig) -> Value {
    let action =
        |method, path, class| json!({ "description": "A.", "method": method, "path": path, "class": class });
    json!({
        "kind": "bearer_token", "origins": [rig.origin.url()], "secrets": { "token": "vault:kv/api#token" },
        "values": { "user": "bot" }, "headers": { "Sudo": "{{user}}" },
        "actions": {
            "comment": action("POST", "/comments", "write_reversible"),
            "reboot": action("POST", "/reboot", "write_irreversible"),
            "purge": action("GET", "/purge", "write_irreversible"),
            "search": action("POST", "/search", "read"),
        },
    })
}

#[tokio::test]
async fn each_change_of_meaning_is_confirmed_again_and_nothing_else_is() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let digest = link.propose("tickets", &granted(&rig)).await["digest"].take();
    let agreed = ["secret:token", "header:sudo", "read:search"].map(|item| ["--confirm", item]).concat();
    let approve = ["connections", "approve", "tickets", "--digest", digest.as_str().unwrap()];
    rig.site.legate(&[&approve[..], &agreed].concat()).await.ok();
    rig.site.append("connections/tickets.toml", "\n[[standing]]\nactions = [\"comment\"]\n");

    let twin = json!({ "description": "A.", "method": "GET", "path": "/purge", "class": "read" });
    let cases: [(&[&str], Value, &[&str]); 9] = [
        (&["actions", "comment", "description"], json!("Better."), &[]),
        (&["actions", "comment", "method"], json!("DELETE"), &["standing:comment"]),
        (&["actions", "comment", "path"], json!("/reboot"), &["standing:comment", "milder:comment"]),
        (&["actions", "reboot", "class"], json!("write_reversible"), &["milder:reboot"]),
        (&["actions", "peek"], twin, &["milder:peek"]),
        (&["values", "user"], json!("root"), &["header:sudo"]),
        (&["query", "op"], json!("delete"), &["read:search", "standing:comment", "widen:query"]),
        (
            &["query", "text"],
            json!("{{token}}"),
            &["secret:token", "read:search", "standing:comment", "widen:query", "widen:headers"],
        ),
        (
            &["headers", "Accept"],
            json!("a/b; x={{token}}"),
            &["secret:token", "header:accept", "widen:headers"],
        ),
    ];
    for (place, value, expected) in cases {
        let mut changed = granted(&rig);
        *place.iter().fold(&mut changed, |json, key| &mut json[key]) = value;
        assert_eq!(link.propose("tickets", &changed).await["status"], "pending", "{place:?}");
        let shown = rig.site.legate(&["connections", "show", "tickets", "--json"]).await.json();
        let asked = shown["proposal"]["review"]["confirmations"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(asked.iter().map(|item| item["id"].as_str().unwrap())),
            expected,
            "{place:?}"
        );
    }
}

#[tokio::test]
async fn the_platform_cannot_replace_an_import() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    rig.site.write(
        "export.json",
        json!({ "version": 1, "connections": { "tickets": granted(&rig) } }).to_string(),
    );
    rig.site.legate(&["connections", "import", rig.site.path("export.json").to_str().unwrap()]).await.ok();
    let other = json!({ "kind": "none", "origins": ["https://other.test"] });
    assert_eq!(link.propose("tickets", &other).await["status"], "refused");
    let shown = rig.site.legate(&["connections", "show", "tickets", "--json"]).await.json();
    assert_eq!(shown["proposal"]["terms"], granted(&rig));
}

#[tokio::test]
async fn a_target_is_judged_with_what_the_connection_adds() {
    for (table, expected) in [
        ("[headers]\nContent-Type = \"application/json\"", "200"),
        ("[headers]\nContent-Type = \"application/x-www-form-urlencoded\"", "confirm_denied/target no"),
        ("[query]\nthread = \"t-99\"", "confirm_denied/target no"),
    ] {
        let rig = Rig::new().await;
        let tables = format!(
            r#"{table}
            [actions.reply]
            description = "Reply."
            method = "POST"
            path = "/t-42"
            class = "write_reversible"
            input.properties.thread = {{}}
            [[standing]]
            actions = ["reply"]
            target = {{ is = ["t-42"], path_segment = 1, body_field = "thread" }}"#
        );
        rig.api("", &tables);
        let (_agent, mut link) = rig.start().await;
        assert_eq!(
            link.call(action("reply", json!({ "thread": "t-42" }))).await.outcome(),
            expected,
            "{table}"
        );
    }
}
