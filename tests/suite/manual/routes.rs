//! The page of routes, generated from the control plane's OpenAPI document.

use serde_json::Value;

use super::{assert_page_is, cell, run};

const INTRODUCTION: &str = "\
# Control plane routes

This page lists every route of the control plane's API. The Scopes column shows the [scopes](control-plane-api.md#tokens)
that the caller's token needs. For the fields of each request and response, run `legate-control openapi`. For examples,
see [the API's reference](control-plane-api.md).

The paths under `/v1/gateway/` are not listed. [The gateway](gateway.md) forwards those requests to a connection's
target, so the available paths depend on the target's own API.

| Route | Scopes | What it does |
|---|---|---|
";

fn scopes(operation: &Value) -> String {
    let choices = operation["security"].as_array().unwrap().iter().map(|choice| {
        let names = choice["token"].as_array().unwrap().iter().map(|name| format!("`{}`", cell(name)));
        Some(Vec::from_iter(names).join(" and ")).filter(|names| !names.is_empty()).unwrap_or("any".into())
    });
    Some(Vec::from_iter(choices).join(" or "))
        .filter(|choices| !choices.is_empty())
        .unwrap_or("no token".into())
}

#[test]
fn the_routes_are_generated_from_the_openapi_document() {
    let document: Value = serde_json::from_str(&run("legate-control", &["openapi"])).unwrap();
    let mut page = INTRODUCTION.to_owned();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, summary) = (method.to_uppercase(), cell(&operation["summary"]));
            page += &format!("| `{method} {path}` | {} | {summary} |\n", scopes(operation));
        }
    }
    assert_page_is("control-plane-routes.md", &page);
}
