//! An OpenAPI document becomes actions, and those make the requests that the document describes (LEGATE-SEC-004).

use legate_tests::*;
use serde_json::{Map, Value, json};

const DOCUMENT: &str = r##"
openapi: 3.0.3
servers: [{url: "https://ignored.example/{base}", variables: {base: {default: v2}}}]
paths:
  /files/{path}:
    get:
      operationId: getFile
      tags: [files]
      parameters:
        - {name: path, in: path, required: true, schema: {type: string}}
        - {name: "page[size]", in: query, schema: {type: integer, default: 20, maximum: 50}}
        - {name: since, in: query, schema: {type: string, format: date-time, nullable: true}}
        - {name: X-Tenant, in: header, schema: {type: string}}
      responses: {200: {content: {application/octet-stream: {}}}}
    put:
      operationId: putFile
      tags: [files]
      requestBody: {required: true, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
  /projects/{project-id}/commits/{sha}.diff:
    get:
      operationId: getDiff
      parameters: [{name: project-id, in: path, description: The id or URL-encoded path, schema: {type: string}}]
  /notes/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
    delete: {operationId: deleteNote}
    patch:
      operationId: editNote
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
    post:
      operationId: attach
      requestBody:
        content: {multipart/form-data: {schema: {properties: {file: {type: string, format: binary}, title: {type: string}}}}}
  /login:
    post:
      requestBody: {content: {application/x-www-form-urlencoded: {schema: {properties: {user.name: {type: string}}}}}}
    trace: {}
components:
  schemas:
    Note: {properties: {id: {type: string}, state: {type: string, enum: [on, off, null], nullable: true}}}
"##;

async fn import(rig: &Rig, document: &str, more: &[&str]) -> Output {
    rig.site.write("document", document);
    let (file, origin) = (rig.site.path("document").display().to_string(), rig.origin.url());
    let arguments = [
        "connections",
        "add",
        "shop",
        "--openapi",
        &file,
        "--origin",
        &origin,
        "--secret",
        "token=vault:kv/api#token",
        "--yes",
    ];
    rig.site.legate(&[&arguments, more].concat()).await
}

fn call(name: &str, input: Value) -> Job {
    action(name, input).on("shop")
}

#[tokio::test]
async fn a_query_parameter_that_cannot_be_sent_is_named_with_its_shape() {
    let rig = Rig::new().await;
    let object = json!({ "type": "object", "properties": { "a": { "type": "string" } } });
    let list = json!({ "type": "array", "items": object });
    let cases = [
        ("/nullable", json!({ "anyOf": [list, { "type": "null" }] }), true, "a list of objects"),
        ("/either", json!({ "oneOf": [object, object] }), true, "an object inside `anyOf` or `oneOf`"),
        ("/mixed", json!({ "items": { "oneOf": [object, object] } }), true, "a list of objects"),
        ("/grid", json!({ "type": "array", "items": list }), true, "a list of lists"),
        ("/nested", json!({ "properties": { "n": object } }), true, "an object with only nested members"),
        ("/open", json!({ "type": "object" }), true, "an object with no fixed keys"),
        ("/list", list.clone(), true, "a list of objects"),
        ("/joined", object.clone(), false, "an object that is sent as one value"),
    ];
    let mut paths = json!({ "/plain": { "get": {} } });
    for (path, schema, explode, _) in &cases {
        let parameter =
            json!({ "name": "q", "in": "query", "required": true, "explode": explode, "schema": schema });
        paths[path] = json!({ "get": { "parameters": [parameter] } });
    }
    let imported = import(&rig, &json!({ "openapi": "3.0.3", "paths": paths }).to_string(), &[]).await;
    for (path, .., shape) in cases {
        let reason = format!("left out: GET {path}: it requires the query parameter `q`, which is {shape}");
        assert_contains(&imported.stderr, &reason);
    }
}

#[tokio::test]
async fn a_query_parameter_is_kept_if_some_value_of_it_can_be_sent() {
    let rig = Rig::new().await;
    let object = json!({ "type": "object", "properties": { "a": { "type": "string" } } });
    let list = json!({ "type": "array", "items": object });
    let parameters = json!([
        { "name": "created", "in": "query", "required": true, "schema": { "anyOf": [object, { "type": "integer" }] } },
        { "name": "sort", "in": "query", "required": true, "content": { "application/json": { "schema": list } } },
        { "name": "page", "in": "query", "required": true,
          "schema": { "properties": { "size": { "type": "integer" }, "after": list } } },
    ]);
    let paths = json!({ "/orders": { "get": { "parameters": parameters } } });
    let imported = import(&rig, &json!({ "openapi": "3.0.3", "paths": paths }).to_string(), &[]).await;
    let note =
        "it does not take the member `after` of the query parameter `page`, which is a list of objects";
    assert_contains(&imported.stderr, note);
    assert!(!imported.stderr.contains("left out:"), "{}", imported.stderr);
}

#[tokio::test]
async fn each_kind_of_parameter_and_body_arrives_as_the_document_says() {
    let rig = Rig::new().await;
    let imported = import(&rig, DOCUMENT, &[]).await;
    assert_contains(
        &imported.stderr,
        "left out: TRACE /login: the agent does not send TRACE\nnote: 7 of 8 operations",
    );
    let (_agent, mut link) = rig.start().await;
    assert_eq!(
        link.call(call("edit_note", json!({ "id": 1 }))).await.outcome(),
        "confirm_denied/unapproved no"
    );
    rig.site.append(
        "connections/shop.toml",
        "[[standing]]\nmethods = [\"POST\", \"PUT\", \"PATCH\", \"DELETE\"]\npaths = [\"/**\"]",
    );
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(
        link.call(call("delete_note", json!({ "id": 1 }))).await.outcome(),
        "confirm_denied/irreversible no"
    );

    rig.origin.on("/", |_| Reply::ok("ok"));
    for (name, input, target, header, body) in [
        (
            "get_file",
            json!({ "path": "a b/c.py", "since": null, "X_Tenant": "t1" }),
            "/v2/files/a%20b/c.py?page%5Bsize%5D=20",
            ("x-tenant", "t1"),
            "",
        ),
        (
            "get_diff",
            json!({ "project_id": "group/app", "sha": "abc" }),
            "/v2/projects/group%2Fapp/commits/abc.diff",
            ("accept", "application/json"),
            "",
        ),
        (
            "put_file",
            json!({ "path": "a", "body": { "base64": "AAE=" } }),
            "/v2/files/a",
            ("content-type", "application/octet-stream"),
            "\0\x01",
        ),
        (
            "edit_note",
            json!({ "id": 7, "body_id": "x", "state": null }),
            "/v2/notes/7",
            ("content-type", "application/json"),
            r#"{"id":"x","state":null}"#,
        ),
        (
            "post_login",
            json!({ "user_name": "a&b" }),
            "/v2/login",
            ("content-type", "application/x-www-form-urlencoded"),
            "user.name=a%26b",
        ),
    ] {
        assert_eq!(link.call(call(name, input)).await.outcome(), "200", "{name}");
        let request = rig.origin.last();
        assert_eq!(
            (request.target(), request.headers(header.0), &request.body[..]),
            (target, vec![header.1], body.as_bytes())
        );
    }
    link.call(call(
        "attach",
        json!({ "id": 7, "title": "T", "file": { "filename": "a.txt", "text": "hello" } }),
    ))
    .await;
    let request = rig.origin.last();
    let boundary = request.headers("content-type")[0].strip_prefix("multipart/form-data; boundary=").unwrap();
    let part = |name: &str, rest: &str| {
        format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"{rest}\r\n")
    };
    let file = part("file", "; filename=\"a.txt\"\r\nContent-Type: application/octet-stream\r\n\r\nhello");
    assert_eq!(
        String::from_utf8_lossy(&request.body),
        format!("{file}{}--{boundary}--\r\n", part("title", "\r\n\r\nT"))
    );
}

#[tokio::test]
async fn a_wrong_input_is_told_what_is_wrong_and_never_leaves_its_place() {
    let rig = Rig::new().await;
    import(&rig, DOCUMENT, &[]).await.ok();
    let (_agent, mut link) = rig.start().await;
    let paths = ["../a", "a/./b", "a//b", "/a", "a/", "a/%2e%2e", "a?b", "a\\b"]
        .map(|path| ("get_file", json!({ "path": path }), "`path` must be a path"));
    for (name, input, detail) in paths.into_iter().chain([
        ("get_diff", json!({}), r#"lacks "project_id", "sha""#),
        ("get_diff", json!({ "project_id": "a/..", "sha": "a" }), "`project_id` must be a path"),
        ("get_diff", json!({ "project_id": 1, "sha": "a" }), r#"`project_id` is not of type "string""#),
        ("get_diff", json!({ "project_id": "a", "sha": "a/b" }), "`sha` must be one path segment"),
        (
            "get_file",
            json!({ "path": "a", "page_size": 51 }),
            "`page_size` is greater than the maximum of 50",
        ),
        ("get_file", json!({ "path": "a", "since": "canary" }), r#"`since` is not a "date-time""#),
        ("get_file", json!({ "path": "a", "ref": "canary" }), r#"has the property "ref""#),
        ("get_file", json!({ "path": "a", "X_Tenant": "a\r\nb: canary" }), "`X_Tenant` must be one line"),
        ("edit_note", json!({ "id": 1, "state": "canary" }), r#"`state` must be one of ["on","off",null]"#),
        ("attach", json!({ "id": 1, "file": { "filename": "a\"; name=\"b", "text": "" } }), "no quote"),
    ]) {
        let result = link.call(call(name, input)).await;
        assert_eq!(result.outcome(), "invalid_request/input no");
        let told = result.header["error"]["detail"].as_str().unwrap();
        assert!(told.contains(detail) && !told.contains("canary"), "{told}");
    }
    rig.assert_untouched();
}

#[tokio::test]
async fn a_value_cannot_turn_a_read_into_a_write_that_shares_its_segment() {
    let rig = Rig::new().await;
    let entry = |name: &str, path: &str, class: &str| {
        format!(
            "[actions.{name}]\ndescription = 'a'\nmethod = 'GET'\npath = '{path}'\nclass = '{class}'\ninput = {{ required = ['id'], properties.id.type = 'string' }}\n"
        )
    };
    rig.api("", &(entry("show", "/vm/{id}", "read") + &entry("wipe", "/vm/{id}.wipe", "write_irreversible")));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(
        link.call(action("show", json!({ "id": "a.wipe" }))).await.outcome(),
        "confirm_denied/irreversible no"
    );
}

#[tokio::test]
async fn encoded_slashes_do_not_get_around_the_class_of_another_action() {
    let rig = Rig::new().await;
    let action = |name: &str, path: &str, class: &str| {
        format!(
            "[actions.{name}]\ndescription = 'A'\nmethod = 'POST'\npath = '{path}'\nclass = '{class}'\nencoded_slashes = ['b']\n\
             input = {{ required = ['b'], properties.b.type = 'string' }}\n"
        )
    };
    let actions =
        action("up", "/q/{b}", "write_reversible") + &action("purge", "/q/{b}/purge", "write_irreversible");
    rig.api("", &format!("{actions}[[standing]]\nactions = ['up']"));
    let up = async |value: &str| {
        rig.site.legate(&["call", "api", "--action", "up", "-d", &json!({ "b": value }).to_string()]).await
    };
    for value in ["g/purge", "g/a/purge", "g/a/b/PURGE"] {
        assert_contains(&up(value).await.stderr, "irreversible");
    }
    rig.assert_untouched();
    up("g/a").await.ok();
}

#[tokio::test]
async fn a_second_run_shows_the_difference_and_keeps_the_admins_edits() {
    let rig = Rig::new().await;
    import(&rig, DOCUMENT, &["--tag", "files", "--operation", "getDiff"]).await.ok();
    assert_contains(
        &import(&rig, DOCUMENT, &["--tag", "files", "--operation", "getDiff"]).await.stderr,
        "is up to date",
    );
    rig.site.replace(
        "connections/shop.toml",
        "class = \"write_reversible\"",
        "class = \"write_irreversible\" # It overwrites.",
    );

    let changed =
        DOCUMENT.replace("operationId: putFile", "operationId: putFile\n      summary: Store a file.");
    let second = import(&rig, &changed, &["--tag", "files", "--operation", "deleteNote"]).await;
    for line in [
        "changed actions.put_file.description",
        "added   actions.delete_note.path",
        "removed actions.get_diff.path",
        "actions.put_file.class: stays",
    ] {
        assert_contains(&second.stderr, line);
    }
    let file = rig.site.read("connections/shop.toml");
    assert!(
        file.contains("\"write_irreversible\" # It overwrites.")
            && file.contains("Store a file.")
            && !file.contains("get_diff"),
        "{file}"
    );

    for (document, more, message) in [
        (DOCUMENT, &["--tag", "file"][..], "the document has the tags: files"),
        ("<html></html>", &[], "not a page that shows it"),
        (
            "{\"openapi\": \"3.1.0\", \"webhooks\": {\"a\": {\"post\": {}}}}",
            &[],
            "no operation that can become an action",
        ),
    ] {
        let refused = import(&rig, document, more).await;
        assert!(refused.status != 0 && refused.stderr.contains(message), "{refused:?}");
    }
    assert_eq!(rig.site.read("connections/shop.toml"), file);
}

#[tokio::test]
async fn the_platform_proposes_500_actions_and_their_review_stays_short() {
    let rig = Rig::new().await;
    let operation = json!({ "summary": "Do it. ".repeat(40), "parameters": [{ "name": "q", "in": "query", "type": "string" }] });
    let paths = (0..250).map(|n| {
        (format!("/area{}/thing{n}/{{id}}", n % 10), json!({ "get": operation, "delete": operation }))
    });
    rig.site.write("document", json!({ "swagger": "2.0", "paths": Map::from_iter(paths) }).to_string());
    let (control, _agent) = (Control::start(&rig).await, rig.site.run_agent());
    let mut terms = control
        .command(&["actions", "big", "--openapi", &rig.site.path("document").display().to_string()])
        .await
        .json();
    (terms["kind"], terms["origins"]) = ("none".into(), json!([rig.origin.url()]));
    control.wait_for_agent().await;
    let owner = control.caller("backend", "read,write,use", &[]).await;
    let created =
        owner.post("/v1/connections", json!({ "name": "big", "agent": "acme", "terms": terms })).await.ok();

    let review = rig.site.legate(&["connections", "show", "big"]).await.ok();
    assert!(review.lines().count() < 45, "{review}");
    assert_contains(&review, "DELETE in /area3: 25 actions, 25 irreversible (delete_area3_thing103_id, ");
    assert_eq!(
        rig.site
            .legate(&["connections", "show", "big", "--actions"])
            .await
            .ok()
            .matches("described as")
            .count(),
        500
    );
    rig.site
        .legate(&["connections", "approve", "big", "--digest", created["pending"].as_str().unwrap()])
        .await
        .ok();
    let path = format!("/v1/connections/{}", created["id"].as_str().unwrap());
    until("its actions", async || {
        (owner.get(&path).await.ok()["actions"].as_array()?.len() == 500).then_some(())
    })
    .await;
}
