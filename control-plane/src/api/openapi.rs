//! The OpenAPI document, from the list of routes and their handlers' types.

use http::{Method, StatusCode};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::context::Need;
use super::operation::Operation;
use super::problem::ProblemJson;
use super::resources::hooks;
use super::routes;

/// The API, in OpenAPI 3.1.
pub fn openapi() -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let problem = json!({ "description": "Why not", "content": { "application/problem+json": { "schema": generator.subschema_for::<ProblemJson>() } } });
    let mut paths = json!({ hooks::PATH: { "post": receiving(&problem) } });
    for operation in routes::all() {
        let mut described = describe(&operation, &mut generator);
        described["responses"]["default"] = problem.clone();
        paths[operation.path][operation.method.as_str().to_lowercase()] = described;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Legate control plane", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": generator.take_definitions(true), "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    })
}

fn text_parameter(place: &str, name: &str, is_required: bool, description: &str) -> Value {
    json!({ "in": place, "name": name, "required": is_required, "description": description, "schema": { "type": "string", "minLength": 1 } })
}

fn describe(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let in_path =
        operation.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path.map(|name| text_parameter("path", name, true, "")).collect();
    if operation.method != Method::GET {
        parameters.push(text_parameter(
            "header",
            "Idempotency-Key",
            false,
            "Makes it safe to send this request again, for a day",
        ));
    }
    if matches!(operation.need, Need::Use | Need::ReadOrUse) {
        parameters.push(text_parameter(
            "header",
            "Legate-Consumer",
            false,
            "Whom a token with both `write` and `use` acts for",
        ));
    }
    let (input, output) = ((operation.input)(generator).to_value(), (operation.output)(generator));
    let response = |status: &StatusCode| {
        let mut response = json!({ "description": status.canonical_reason() });
        if *status != StatusCode::NO_CONTENT {
            response["content"] = json!({ "application/json": { "schema": output } });
        }
        (status.as_str().to_owned(), response)
    };
    let mut described = json!({
        "operationId": operation.name,
        "summary": operation.summary,
        "security": Vec::from_iter(operation.need.choices().iter().map(|scopes| json!({ "token": scopes }))),
        "responses": Map::from_iter(operation.statuses.iter().map(response)),
    });
    if operation.method == Method::POST {
        described["requestBody"] = json!({ "required": input["required"].is_array(), "content": { "application/json": { "schema": input } } });
    } else {
        for (name, schema) in input["properties"].as_object().into_iter().flatten() {
            let mut schema = schema.clone();
            // A query has no null.
            schema["type"] = schema["type"].get(0).unwrap_or(&schema["type"]).clone();
            parameters.push(json!({ "in": "query", "name": name, "schema": schema }));
        }
    }
    described["parameters"] = parameters.into();
    described
}

fn receiving(problem: &Value) -> Value {
    let headers = hooks::HEADERS
        .map(|name| text_parameter("header", name, true, "As the Standard Webhooks specification has it"));
    json!({
        "operationId": "receive_message",
        "summary": "Where a webhook's sender posts. Its signature stands in for a token",
        "security": [],
        "parameters": Vec::from_iter([text_parameter("path", "webhook", true, "")].into_iter().chain(headers)),
        "requestBody": { "content": { "application/json": { "schema": {} } } },
        "responses": { "204": { "description": "It is an event now" }, "default": problem },
    })
}
