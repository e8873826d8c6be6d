//! A request cannot override the method, query or path that the gates checked (LEGATE-SEC-004).

use legate_tests::*;
use serde_json::json;

use super::{
    FORM, JSON, KEYS, MULTIPART, OVERRIDE, TABLES, UNREADABLE, field, gzipped, part, post_as, rig, utf16,
};

#[tokio::test]
async fn a_method_override_is_refused_in_every_kind_of_body() {
    let rig = rig().await;
    let (_agent, mut link) = rig.start().await;
    let mut bodies: Vec<(&str, String)> = [
        (FORM, "_method=DELETE"),
        (FORM, "a=b c&_METHOD=DELETE"),
        (FORM, "a=1; %5Fm%65thod=DELETE"),
        (FORM, "+.method=DELETE"),
        (FORM, "_method%00x=DELETE"),
        (FORM, "[_method]=DELETE"),
        (FORM, "_method[]=DELETE"),
        (FORM, "%u005Fmethod=DELETE"),
        (FORM, "X-HTTP-Method-Override=DELETE"),
        (FORM, r#"{"a": "&_method=DELETE&"}"#),
        ("", "a=b c&_method=DELETE"),
        ("text/plain", "_method=DELETE"),
        ("text/plain, Application/X-WWW-Form-Urlencoded", "a=b c&_method=DELETE"),
        ("multipart/form-data", "a=b c&_method=DELETE"),
        (JSON, "_method=DELETE"),
        (JSON, r#"{"a": [1, {}], "_method": "DELETE"}"#),
        (JSON, "\u{feff} {\"\\u005f\\u006dethod\": \"DELETE\"}"),
        (JSON, r#"{"a": 1e999, "b": "\ud800", "_method": "DELETE"}"#),
        (JSON, r#"/* lenient */ {"_\method": "DELETE",}"#),
        ("application/vnd.api+json", r#"{"_METHOD": "DELETE"} trailing"#),
        ("text/plain", r#"{"_method": "DELETE"}"#),
        ("application/xml", "<a><_METHOD>DELETE</_METHOD></a>"),
    ]
    .map(|(media_type, body)| (media_type, body.into()))
    .into();
    for name in ["name=\"_method\"", "NAME = '.method'", "name=\"_\\method\"", "name=\"_met\r\nhod\""] {
        bodies.push((MULTIPART, field(name, "DELETE")));
    }
    bodies.push((MULTIPART, field("name=_method", "DELETE").replace("\r\n", "\n")));
    bodies.push(("multipart/related; boundary=b", part("Content-ID: _method", "DELETE")));
    bodies.push((JSON, format!(r#"{{"a": {}{}, "_method": "PUT"}}"#, "[".repeat(200), "]".repeat(200))));
    bodies.push((FORM, "a=1&".repeat(100_000) + "_method=DELETE"));

    for path in ["/search", "/notes"] {
        for (media_type, body) in &bodies {
            let outcome = link.call(post_as(path, media_type, body.as_str())).await.outcome();
            assert_eq!(outcome, OVERRIDE, "{path} {media_type} {body:.200}");
        }
    }
    let second_type = [("Content-Type", JSON), ("Content-Type", FORM)];
    for job in [
        gzipped("/search", JSON, br#"{"_method": "DELETE"}"#),
        post("/search", r#"{"a": "&_method=DELETE&"}"#).headers(&second_type),
        post_as("/search", "text/xml; charset=utf-16", utf16("<a><_METHOD>PUT</_METHOD></a>")),
        action("search", json!({ "_method": "DELETE" })),
        get("/a?x-http-method-override=DELETE"),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), OVERRIDE, "{}", job.header);
    }
    rig.assert_untouched();
}

#[tokio::test]
async fn a_body_whose_fields_cannot_be_read_is_refused() {
    let rig = rig().await;
    let (agent, mut link) = rig.start().await;
    for job in [
        post_as("/search", JSON, utf16(r#"{"_method": "DELETE"}"#)),
        post_as("/search", "application/json; charset=\"UTF-7\"", r#"{"+AF8-method": "DELETE"}"#),
        post_as("/search", &format!("{FORM};charset=IBM037"), "%6D%94%85%A3%88%96%84=%D7%E4%E3"),
        post_as("/search", "text/plain; charset=utf-7", r#"{"+AF8-method": "DELETE"}"#),
        post_as("/search", MULTIPART, field("name*=utf-8''%5Fmethod", "DELETE")),
        post_as("/search", MULTIPART, field("name=\"=?utf-8?B?X21ldGhvZA==?=\"", "DELETE")),
        post_as("/search", "text/xml", "<!DOCTYPE a [<!ENTITY b '&#60;_METHOD/>'>]><a>&b;</a>"),
        post("/search", "?").headers(&[("Content-Type", JSON), ("Content-Encoding", "br")]),
        gzipped("/search", JSON, &vec![b' '; (8 << 20) + 1]),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), UNREADABLE, "{}", job.header);
    }
    agent.wait_for_log("send it in UTF-8").await;
    rig.assert_untouched();
}

#[tokio::test]
async fn a_form_cannot_replace_what_the_connection_puts_in_the_query() {
    let rig = Rig::new().await;
    rig.api(KEYS, &format!("[query]\ntenant = \"ours\"\n{TABLES}"));
    let (_agent, mut link) = rig.start().await;
    for (media_type, body) in
        [(FORM, "a=1&Tenant[]=theirs".into()), (MULTIPART, field("name=tenant", "theirs"))]
    {
        assert_eq!(
            link.call(post_as("/search", media_type, body)).await.outcome(),
            "outside_connection/query no"
        );
    }
    assert_eq!(link.call(post_as("/search", FORM, "a=tenant")).await.outcome(), "200");
    assert_eq!(rig.origin.last().target(), "/search?tenant=ours");
}

#[tokio::test]
async fn the_type_that_counts_is_the_one_that_the_connection_sets() {
    let rig = Rig::new().await;
    rig.api(KEYS, &format!("[headers]\nContent-Type = \"{FORM}\"\n{TABLES}"));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(action("search", json!({ "a": "&_method=DELETE&" }))).await.outcome(), OVERRIDE);
}

#[tokio::test]
async fn a_format_suffix_does_not_get_round_a_rule_that_restricts() {
    let rig = Rig::new().await;
    rig.api("", "[[classify]]\npaths = [\"/reboot\"]\nclass = \"write_irreversible\"");
    rig.site.append(
        "allowlist.toml",
        "[[deny]]\nname = \"admin\"\nnetworks = [\"127.0.0.0/8\"]\npaths = [\"/admin\"]",
    );
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/admin.json")).await.outcome(), "network_blocked no");
    assert_eq!(link.call(get("/reboot.xml")).await.outcome(), "confirm_denied/irreversible no");
    assert_eq!(link.call(get("/admins.json")).await.outcome(), "200");
}
