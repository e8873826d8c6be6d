//! Converts an operation's request body.

use serde_json::{Map, Value, json};

use crate::document::{Operation, items};
use crate::draft::Draft;
use crate::parameters::{name_of, nested_shape, value_schema, with_list_style};
use crate::schema::{Merged, Stop, describe};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
/// A body with more fields than this becomes one property.
const MAX_FIELDS: usize = 100;

struct Body<'d> {
    content_type: String,
    schema: &'d Value,
    description: Option<&'d str>,
    is_required: bool,
}

pub(crate) fn add<'d>(
    draft: &mut Draft<'d>,
    operation: &Operation<'d>,
    parameters: &[&'d Value],
) -> Result<(), Stop> {
    let document = draft.schemas.document;
    let consumes =
        items(operation.own.get("consumes").unwrap_or(&document.root["consumes"])).filter_map(Value::as_str);
    let form = Vec::from_iter(parameters.iter().copied().filter(|parameter| parameter["in"] == "formData"));
    let written = match parameters.iter().find(|parameter| parameter["in"] == "body") {
        Some(parameter) => parameter,
        None => document.resolve(&operation.own["requestBody"])?,
    };
    let is_required =
        written["required"] == true || form.iter().any(|parameter| parameter["required"] == true);
    if written.is_null() && form.is_empty() {
        return Ok(());
    } else if matches!(operation.method.as_str(), "GET" | "HEAD") {
        return draft
            .ignore(format!("a body, which the agent does not send with {}", operation.method), is_required);
    } else if !form.is_empty() {
        return add_swagger_form(
            draft,
            &form,
            consumes.clone().any(|kind| kind == FORM) || !consumes.clone().any(|kind| kind == MULTIPART),
        );
    }
    let in_content = written["content"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(kind, media)| (kind.as_str(), &media["schema"]));
    let in_swagger =
        consumes.chain(["*/*"]).map(|kind| (kind, &written["schema"])).filter(|_| written["in"] == "body");
    let choices = in_content.chain(in_swagger).map(|(kind, schema)| {
        (kind.split(';').next().unwrap_or_default().trim().to_ascii_lowercase(), schema)
    });
    let Some((content_type, schema)) = choices.min_by_key(|(kind, _)| rank(kind)) else { return Ok(()) };
    add_body(
        draft,
        operation,
        Body { content_type, schema, description: written["description"].as_str(), is_required },
    )
}

/// Orders content types by how easily a caller can write the body.
fn rank(content_type: &str) -> u8 {
    match content_type {
        JSON => 0,
        "application/merge-patch+json" => 1,
        "application/json-patch+json" => 3,
        json if json.ends_with("+json") && !json.contains('*') => 2,
        FORM => 4,
        MULTIPART => 5,
        any if any.contains('*') => 7,
        _ => 6,
    }
}

fn add_body<'d>(draft: &mut Draft<'d>, operation: &Operation<'_>, body: Body<'d>) -> Result<(), Stop> {
    let Body { content_type, schema: written, description, is_required } = body;
    let schema = Merged::of(written, draft.schemas.document)?;
    let content_type = match content_type.as_str() {
        any if any.contains('*') && schema.is_file() => "application/octet-stream",
        any if any.contains('*') => JSON,
        other => other,
    };
    if content_type != JSON {
        draft.keys["content_type"] = content_type.into();
    }
    let (is_form, is_json) =
        ([FORM, MULTIPART].contains(&content_type), content_type == JSON || content_type.ends_with("+json"));
    let has_fixed_fields = (1..=MAX_FIELDS).contains(&schema.properties().take(MAX_FIELDS + 1).count())
        && schema.alternatives().next().is_none()
        && !schema.get("additionalProperties").is_object()
        && schema.get("additionalProperties") != true
        && content_type != "application/json-patch+json";
    if is_form && schema.properties().next().is_none() {
        return Err("its form has no fixed fields".to_owned().into());
    }
    if is_form || is_json && has_fixed_fields {
        // Documents often forget to mark the body of a POST as required.
        return add_fields(draft, &schema, content_type, is_required || operation.method != "DELETE");
    }
    let mut whole = match (
        is_json,
        schema.is_file() || !content_type.starts_with("text/") && !content_type.contains("xml"),
    ) {
        (true, _) if content_type == "application/json-patch+json" && !schema.types().contains(&"array") => {
            object(json!({ "type": "array", "items": { "type": "object" } }))
        }
        (true, _) => draft.schemas.convert(written, draft.levels)?,
        (false, true) => file_schema(false),
        (false, false) => {
            object(json!({ "type": "string", "description": format!("The body, as {content_type}.") }))
        }
    };
    describe(&mut whole, description);
    draft.keys["whole_body"] = draft.add_property("body", "request", whole, is_required).into();
    Ok(())
}

fn add_fields<'d>(
    draft: &mut Draft<'d>,
    body: &Merged<'d>,
    content_type: &str,
    is_required: bool,
) -> Result<(), Stop> {
    let mut seen = Vec::new();
    for (name, written) in body.properties() {
        if seen.contains(&name) || name.is_empty() || draft.schemas.is_read_only(written)? {
            continue;
        }
        seen.push(name);
        let (mut schema, is_required) =
            (draft.schemas.convert(written, draft.levels)?, is_required && body.requires(name));
        let field = Merged::of(written, draft.schemas.document)?;
        let holds_files = Merged::of(field.get("items"), draft.schemas.document)?.is_file();
        if content_type == MULTIPART && (field.is_file() || holds_files) {
            add_file(draft, name, holds_files, field.get("description").as_str(), is_required)?;
        } else if let Some(shape) = nested_shape(&schema).filter(|_| content_type == FORM) {
            draft.ignore(format!("the form field `{name}`, which is {}", shape.as_str()), is_required)?;
        } else {
            // A default that was sent could overwrite a stored value, so the caller is only told of it.
            if let Some(default) =
                Some(field.get("default")).filter(|default| crate::schema::fits(default, &schema))
            {
                let text = format!(
                    "{} The server's default is {default}.",
                    schema.get("description").and_then(Value::as_str).unwrap_or_default()
                );
                schema.insert("description".into(), text.trim_start().into());
            }
            draft.add_field(name, "body", schema, is_required);
        }
    }
    Ok(())
}

fn add_swagger_form<'d>(draft: &mut Draft<'d>, fields: &[&'d Value], may_be_plain: bool) -> Result<(), Stop> {
    let has_file = fields.iter().any(|field| field["type"] == "file");
    draft.keys["content_type"] = if may_be_plain && !has_file { FORM } else { MULTIPART }.into();
    for &field in fields {
        let (name, is_required) = (name_of(field), field["required"] == true);
        if field["type"] == "file" {
            add_file(draft, name, false, field["description"].as_str(), is_required)?;
        } else {
            let schema = with_list_style(value_schema(draft, field)?, field);
            draft.add_field(name, "body", schema, is_required);
        }
    }
    Ok(())
}

fn add_file(
    draft: &mut Draft<'_>,
    name: &str,
    is_list: bool,
    description: Option<&str>,
    is_required: bool,
) -> Result<(), Stop> {
    draft.schemas.schemas_left = draft.schemas.schemas_left.checked_sub(6).ok_or(Stop::TooLarge)?;
    let mut schema = if is_list {
        object(json!({ "type": "array", "items": file_schema(true) }))
    } else {
        file_schema(true)
    };
    describe(&mut schema, description);
    let property = draft.add_field(name, "body", schema, is_required);
    draft.push("files", &property);
    Ok(())
}

fn file_schema(has_name: bool) -> Map<String, Value> {
    let mut properties = json!({
        "text": { "type": "string", "description": "The file's content, if it is text." },
        "base64": { "type": "string", "description": "The file's content in base64, in place of `text`." },
    });
    if has_name {
        properties["filename"] = json!({ "type": "string" });
    }
    object(json!({ "type": "object", "properties": properties, "additionalProperties": false }))
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(object) = value { object } else { Map::new() }
}
