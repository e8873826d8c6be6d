//! Tests where each kind of connection puts its credential in a request.

use legate_tests::*;

/// Makes one call with this connection file, and returns the request that the target received.
async fn request_under(connection: &str) -> ReceivedRequest {
    let rig = Rig::new().await;
    rig.site.write("secrets/key", "k3y/+ &");
    rig.site.write("secrets/user", "sk_live");
    rig.connection("api", connection);
    rig.site.legate(&["call", "api", "/a?x=1"]).await.ok();
    rig.origin.last()
}

#[tokio::test]
async fn each_kind_has_its_default_placement() {
    let none = request_under("kind = \"none\"").await;
    assert_eq!(none.head.lines().count(), 5, "{}", none.head);

    let key = request_under("kind = \"api_key\"\n[secrets]\napi_key = \"file:key\"").await;
    assert_eq!(key.headers("x-api-key"), ["k3y/+ &"]);

    let bearer = request_under("kind = \"bearer_token\"\n[secrets]\ntoken = \"file:key\"").await;
    assert_eq!(bearer.headers("authorization"), ["Bearer k3y/+ &"]);

    let basic = request_under(
        "kind = \"basic_auth\"\n[values]\nusername = \"svc\"\n[secrets]\npassword = \"file:key\"",
    )
    .await;
    assert_eq!(basic.headers("authorization"), ["Basic c3ZjOmszeS8rICY="]);

    let key_as_user = request_under(
        "kind = \"basic_auth\"\n[values]\npassword = \"\"\n[secrets]\nusername = \"file:user\"",
    )
    .await;
    assert_eq!(key_as_user.headers("authorization"), ["Basic c2tfbGl2ZTo="]);
}

#[tokio::test]
async fn a_template_that_names_a_secret_replaces_the_default_and_others_add_to_it() {
    let start = "kind = \"bearer_token\"\n[secrets]\ntoken = \"file:key\"\n";
    let with_org = format!("{start}[values]\norg = \"7\"\n");

    let replaced =
        request_under(&format!("{with_org}[headers]\nX-Token = \"org={{{{org}}}}, key={{{{ token }}}}\""))
            .await;
    assert_eq!(
        (replaced.headers("x-token"), replaced.headers("authorization")),
        (vec!["org=7, key=k3y/+ &"], vec![])
    );

    let in_query = request_under(&format!("{start}[query]\nappid = \"{{{{token}}}}\"\n\"=limit\" = 5")).await;
    assert_eq!(
        (in_query.target(), in_query.headers("authorization")),
        ("/a?x=1&appid=k3y%2F%2B%20%26&limit=5", vec![])
    );

    let added = request_under(&format!("{with_org}[headers]\nX-Org = \"{{{{org}}}}\"")).await;
    assert_eq!((added.headers("x-org"), added.headers("authorization")), (vec!["7"], vec!["Bearer k3y/+ &"]));
}

#[tokio::test]
async fn a_job_cannot_use_templates() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (_agent, mut link) = rig.start().await;
    link.call(post("/a?q={{token}}", "{{token}}").headers(&[("accept", "{{token}}")])).await;
    let seen = rig.origin.last();
    assert_eq!(
        (seen.head.matches(SECRET).count(), seen.headers("accept"), &seen.body[..]),
        (1, vec!["{{token}}"], &b"{{token}}"[..])
    );
}

#[tokio::test]
async fn the_manuals_static_examples_work() {
    let fields = serde_json::json!({ "token": "t0ken", "password": "pw", "key": "k3y" });
    for (name, target, header, value) in [
        ("status", "/a", "authorization", None),
        ("grafana", "/a", "authorization", Some("Bearer t0ken")),
        ("jenkins", "/a", "authorization", Some("Basic bGVnYXRlOnB3")),
        ("metrics", "/a?appid=k3y", "x-tenant", Some("payments")),
    ] {
        let rig = Rig::new().await;
        rig.write_manual_example(name, &rig.origin.url(), &fields);
        rig.site.legate(&["call", "api", "/a"]).await.ok();
        let seen = rig.origin.last();
        assert_eq!((seen.target(), seen.headers(header)), (target, Vec::from_iter(value)), "{name}");
    }
}
