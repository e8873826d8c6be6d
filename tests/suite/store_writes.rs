//! `legate secrets put`, on a file store (LEGATE-SEC-006).

use std::os::unix::fs::{PermissionsExt, symlink};

use legate_tests::*;

#[tokio::test]
async fn a_secret_is_written_only_under_the_writable_list() {
    let rig = Rig::new().await;
    rig.site.write("secrets/fixed", "fixed");
    std::fs::set_permissions(rig.site.path("secrets"), PermissionsExt::from_mode(0o755)).unwrap();
    rig.site.replace(
        "agent.toml",
        "directory = \"secrets\"",
        "directory = \"secrets\"\nwritable = [\"own/**\", \"out/**\"]",
    );
    symlink("..", rig.site.path("secrets/out")).unwrap();
    let put =
        async |reference, value| rig.site.legate_with_input(&["secrets", "put", reference], value).await;

    assert_eq!(put("file:own/token", "value\n").await.ok(), "stored at file:own/token\n");
    assert_eq!(rig.site.path("secrets/own/token").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    put("file:own/pair#user", "svc").await.ok();
    put("file:own/pair#pass", "a\"b").await.ok();
    assert_eq!(
        [rig.site.read("secrets/own/token"), rig.site.read("secrets/own/pair")],
        ["value", r#"{"pass":"a\"b","user":"svc"}"#]
    );

    for (reference, value, words) in [
        ("file:fixed", "x", "`writable`"),
        ("vault:kv/api#token", "x", "`writable`"),
        ("file:out/allowlist.toml", "x", "outside the store's directory"),
        ("file:own/token#field", "x", "not a JSON object"),
        ("file:own/token", "\n", "empty"),
    ] {
        let refused = put(reference, value).await;
        assert_eq!(refused.status, 1, "{reference}");
        assert_contains(&refused.stderr, words);
    }
    assert_eq!([rig.site.read("secrets/fixed"), rig.site.read("secrets/own/token")], ["fixed", "value"]);
    assert!(!put("hunter2", "x").await.stderr.contains("hunter2"));
    rig.assert_untouched();
}
