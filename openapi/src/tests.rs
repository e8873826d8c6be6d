//! The rules of the conversion. `tests/suite/openapi.rs` runs the actions that it makes.

use serde_json::json;

use super::*;

fn convert(document: Value) -> Converted {
    Document::parse(&document.to_string())
        .unwrap()
        .convert(&Options { connection: "api", ..Options::default() })
        .unwrap()
}

fn with_body(schema: Value, schemas: Value) -> Value {
    let body = json!({ "required": true, "content": { "application/json": { "schema": schema } } });
    json!({ "openapi": "3.0.3", "paths": { "/a": { "post": { "requestBody": body } } }, "components": { "schemas": schemas } })
}

#[test]
fn names_are_unique_and_fit_in_a_tools_name() {
    let paths =
        [json!("getHTTPLog"), json!("a.b"), json!("a/b"), json!("3d"), json!("very".repeat(30)), Value::Null];
    let paths = paths
        .iter()
        .zip(0..)
        .map(|(id, n)| (format!("/p{n}/{{id}}"), json!({ "get": { "operationId": id } })));
    let converted = convert(json!({ "swagger": "2.0", "paths": Map::from_iter(paths) }));
    let names = Vec::from_iter(converted.actions.keys());
    assert!(names[..2].iter().all(|name| name.starts_with("a_b_") && name.len() == 10), "{names:?}");
    assert_eq!(names[2..5], ["get_http_log", "get_p3_id", "get_p5_id"]);
    assert_eq!(format!("api__{}", names[5]).len(), 64);
}

#[test]
fn a_route_below_counts_whatever_its_parameters_are_called() {
    for below in ["/f/{other}/keys", "/f/admin/keys", "/{any}/x/keys"] {
        let converted = convert(
            json!({ "swagger": "2.0", "paths": { "/f/{path}": { "get": { "operationId": "f" } }, below: {} } }),
        );
        assert_eq!(converted.actions["f"]["encoded_slashes"], json!(["path"]), "{below}");
    }
}

#[test]
fn a_small_document_cannot_give_endless_actions() {
    let parameters =
        Vec::from_iter((0..200).map(|n| json!({ "name": format!("{n}{}", "n".repeat(900)), "in": "query" })));
    let paths = Map::from_iter((0..10_000).map(|n| (format!("/p{n}"), json!({ "$ref": "#/shared" }))));
    let document =
        json!({ "swagger": "2.0", "paths": paths, "shared": { "get": { "parameters": parameters } } });
    let converted = Document::parse(&document.to_string()).unwrap().convert(&Options::default());
    assert!(converted.err().unwrap().0.contains("over 16 MiB"));
}

#[test]
fn a_slash_is_sent_as_it_is_only_where_no_other_route_is_below() {
    let paths = ["/raw/{filepath}", "/b/{branch}", "/b/{branch}/protection", "/u/{name}"];
    let converted = convert(
        json!({ "swagger": "2.0", "paths": Map::from_iter(paths.map(|path| (path.into(), json!({ "get": {} })))) }),
    );
    let slashes =
        converted.actions.values().map(|action| json!([action["slashes"], action["encoded_slashes"]]));
    assert_eq!(
        Value::from_iter(slashes),
        json!([[null, ["branch"]], [null, ["branch"]], [["filepath"], null], [null, null]])
    );
}

#[test]
fn a_schema_that_loops_or_doubles_is_cut_off() {
    let to = |name: &str| json!({ "$ref": format!("#/components/schemas/{name}") });
    let wide = Map::from_iter((0..30).map(|n| (format!("p{n}"), to("Node"))));
    let schemas = json!({ "Node": { "allOf": [to("Node"), to("Node")], "properties": wide } });
    let converted = convert(with_body(to("Node"), schemas));
    assert_eq!(converted.actions["post_a"]["input"]["properties"]["p29"], json!({ "type": "object" }));
}

#[test]
fn a_reference_outside_the_document_leaves_out_only_its_operation() {
    let mut document = with_body(json!({ "$ref": "https://example.com/pet.json" }), json!({}));
    document["paths"]["/a"]["get"] = json!({});
    document["paths"]["/a"]["options"] = json!({});
    let converted = convert(document);
    assert_eq!(Vec::from_iter(converted.actions.keys()), ["get_a"]);
    let reasons = Vec::from_iter(converted.left_out.iter().map(ToString::to_string));
    assert!(
        reasons[0].starts_with("POST /a: it refers to `https://example.com/pet.json`, which is outside"),
        "{reasons:?}"
    );
    assert_eq!(reasons[1], "OPTIONS /a: the agent does not send OPTIONS");
}

#[test]
fn a_bodys_default_is_never_sent_and_a_field_that_the_server_sets_is_not_required() {
    let properties = json!({ "id": { "readOnly": true }, "open": { "type": "boolean", "default": true } });
    let converted = convert(with_body(json!({ "required": ["id"], "properties": properties }), json!({})));
    let open = json!({ "type": "boolean", "description": "The server's default is true." });
    assert_eq!(converted.actions["post_a"]["input"], json!({ "properties": { "open": open } }));
}
