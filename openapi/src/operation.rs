//! Converts one operation into an action.

use serde_json::{Map, Value, json};

use crate::document::{Operation, items};
use crate::draft::Draft;
use crate::names::shorten;
use crate::schema::{Converter, Stop};
use crate::{Document, body, parameters};

const MAX_DESCRIPTION_CHARS: usize = 500;
/// Each attempt describes fewer levels of the input, until its schemas are few enough for a model to read. The last
/// attempt may have as many as an action can.
const ATTEMPTS: [(usize, usize); 5] = [(4, 60), (3, 60), (2, 60), (1, 60), (0, 240)];

/// Returns the action, and a remark for each optional parameter that the action does not take.
pub(crate) fn convert(
    document: &Document,
    operation: &Operation<'_>,
    base_path: Option<&str>,
) -> Result<(Value, Vec<String>), String> {
    let class = match operation.method.as_str() {
        "GET" | "HEAD" => "read",
        "DELETE" => "write_irreversible",
        "POST" | "PUT" | "PATCH" => "write_reversible",
        other => return Err(format!("the agent does not send {other}")),
    };
    let base = base_path.map_or_else(|| document.base_path(operation), str::to_owned);
    let base =
        Some(base.trim_start_matches(['.', '/']).trim_end_matches('/')).filter(|base| !base.is_empty());
    let path = base.map(|base| format!("/{base}")).unwrap_or_default() + operation.path;
    let is_unusable = |c: char| "*?#\\".contains(c) || c.is_whitespace() || c.is_control();
    if !operation.path.starts_with('/')
        || path.len() > 1000
        || path.contains(is_unusable)
        || path.split('/').any(|part| part == "." || part == "..")
    {
        return Err("its path is not a plain path that starts with a slash".into());
    }
    let mut keys =
        json!({ "description": description(operation), "method": operation.method, "class": class });
    if !produces_json(document, operation) {
        keys["accept"] = "*/*".into();
    }
    let parameters = parameters::of(document, operation)?;

    for (levels, schemas_left) in ATTEMPTS {
        let (schemas, (ignored, properties, required)) =
            (Converter { document, schemas_left }, Default::default());
        let mut draft =
            Draft { schemas, levels, path: path.clone(), keys: keys.clone(), ignored, properties, required };
        match parameters::add(&mut draft, operation, &parameters)
            .and_then(|()| body::add(&mut draft, operation, &parameters))
        {
            Err(Stop::TooLarge) => continue,
            Err(Stop::Unusable(reason)) => return Err(reason),
            Ok(()) => {}
        }
        let Draft { path, mut keys, ignored, properties, required, .. } = draft;
        keys["path"] = path.into();
        if !required.is_empty() {
            keys["input"]["required"] = required.into();
        }
        if !properties.is_empty() {
            keys["input"]["properties"] = properties.into();
        }
        return Ok((keys, ignored));
    }
    Err("it has more parameters and fields than an action can".into())
}

fn description(operation: &Operation<'_>) -> String {
    let [summary, details] =
        ["summary", "description"].map(|key| operation.own[key].as_str().unwrap_or_default().trim());
    let text = match (summary, details) {
        ("", "") => format!("{} {}", operation.method, operation.path),
        (text, "") | ("", text) => text.into(),
        _ if details.starts_with(summary) => details.into(),
        _ => format!("{}. {details:.2000}", summary.trim_end_matches('.')),
    };
    let text = if operation.own["deprecated"] == true { format!("Deprecated. {text}") } else { text };
    Some(shorten(&text, MAX_DESCRIPTION_CHARS))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| operation.method.clone())
}

/// If the document does not say, the response is taken to be JSON.
fn produces_json(document: &Document, operation: &Operation<'_>) -> bool {
    let successes = operation.own["responses"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(status, _)| status.starts_with('2'));
    let contents =
        successes.filter_map(|(_, response)| document.resolve(response).ok()?["content"].as_object());
    let listed =
        items(operation.own.get("produces").unwrap_or(&document.root["produces"])).filter_map(Value::as_str);
    let mut types = contents.flat_map(Map::keys).map(String::as_str).chain(listed).peekable();
    types.peek().is_none() || types.any(|kind| kind.starts_with("application/json"))
}
