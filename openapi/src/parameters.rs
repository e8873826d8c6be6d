//! Converts the parameters in an operation's path, query and headers.

use serde_json::{Map, Value, json};

use crate::Document;
use crate::document::{Operation, items};
use crate::draft::Draft;
use crate::schema::{Merged, Stop, describe, fits, names_type};

const MAX_PARAMETERS: usize = 240;
/// No version of OpenAPI can say that a parameter holds slashes, so these usual names stand for that.
const NAMES_WITH_SLASHES: [&str; 7] = ["path", "branch", "branchname", "ref", "tag", "tagname", "basehead"];
/// The agent sets these itself, or never takes them from the platform.
const RESERVED_HEADERS: [&str; 10] = [
    "accept",
    "content-type",
    "authorization",
    "content-length",
    "accept-encoding",
    "host",
    "cookie",
    "connection",
    "transfer-encoding",
    "upgrade",
];

/// Returns the operation's own parameters, and those of its path that it does not replace.
pub(crate) fn of<'d>(document: &'d Document, operation: &Operation<'d>) -> Result<Vec<&'d Value>, String> {
    let mut parameters: Vec<&Value> = Vec::new();
    for (written, count) in
        items(&operation.own["parameters"]).chain(items(&operation.item["parameters"])).zip(1..)
    {
        let parameter = document.resolve(written)?;
        let is_replaced = parameters
            .iter()
            .any(|known| (&known["name"], &known["in"]) == (&parameter["name"], &parameter["in"]));
        parameters.extend((!is_replaced).then_some(parameter));
        if count > MAX_PARAMETERS || name_of(parameter).is_empty() {
            return Err(format!("it has a parameter with no name, or over {MAX_PARAMETERS} parameters"));
        }
    }
    Ok(parameters)
}

pub(crate) fn name_of(parameter: &Value) -> &str {
    parameter["name"].as_str().unwrap_or_default()
}

/// Swagger 2 has the keywords of the schema in the parameter itself.
fn schema_of(parameter: &Value) -> &Value {
    parameter.get("schema").unwrap_or(parameter)
}

pub(crate) fn add<'d>(
    draft: &mut Draft<'d>,
    operation: &Operation<'_>,
    parameters: &[&'d Value],
) -> Result<(), Stop> {
    add_path_parameters(draft, operation, parameters)?;
    for &parameter in parameters {
        let (name, is_required) = (name_of(parameter), parameter["required"] == true);
        match parameter["in"].as_str().unwrap_or_default() {
            "query" => add_to_query(draft, parameter)?,
            "header" if RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str()) => {}
            "header"
                if name.to_ascii_lowercase().replace('_', "-").starts_with("x-http-method")
                    || name.eq_ignore_ascii_case("x-method-override") =>
            {
                draft.ignore(format!("the header `{name}`, which replaces the method"), is_required)?;
            }
            "header" => {
                let schema = as_text_if_needed(value_schema(draft, parameter)?, ",");
                let property = draft.add_property(name, "header", schema, is_required);
                draft.keys["headers"][property] = name.into();
            }
            "cookie" => draft.ignore(format!("the cookie `{name}`"), is_required)?,
            _ => {}
        }
    }
    Ok(())
}

fn add_path_parameters<'d>(
    draft: &mut Draft<'d>,
    operation: &Operation<'_>,
    parameters: &[&'d Value],
) -> Result<(), Stop> {
    let (written, mut placed) = (std::mem::take(&mut draft.path), Map::new());
    let mut rest = written.as_str();
    while let Some((before, after)) = rest.split_once('{') {
        let name;
        (name, rest) =
            after.split_once('}').ok_or_else(|| "its path has a brace that is not closed".to_owned())?;
        if !placed.contains_key(name) {
            let declared =
                parameters.iter().find(|parameter| parameter["in"] == "path" && parameter["name"] == name);
            let parameter = declared.copied().unwrap_or_default();
            let mut schema = as_text_if_needed(value_schema(draft, parameter)?, ",");
            if !matches!(schema.get("type").and_then(Value::as_str), Some("string" | "integer")) {
                schema.retain(|keyword, _| keyword == "description");
                schema.insert("type".into(), json!(["string", "integer"]));
            }
            // A raw slash could reach the routes below, which may not be among the chosen operations.
            let is_last = || rest.is_empty() && !draft.schemas.document.has_routes_below(operation.path);
            let slashes = match may_hold_slashes(name, parameter)
                .filter(|_| schema["type"] != "integer" && !schema.contains_key("enum"))
            {
                Some(must_encode) if must_encode || !is_last() => Some("encoded_slashes"),
                other => other.map(|_| "slashes"),
            };
            let property = draft.add_property(name, "path", schema, true);
            slashes.iter().for_each(|key| draft.push(key, &property));
            placed.insert(name.into(), property.into());
        }
        draft.path += &format!("{before}{{{}}}", placed[name].as_str().unwrap_or_default());
    }
    draft.path += rest;
    Ok(())
}

/// If the parameter may hold slashes, returns whether the document says that they must be encoded.
fn may_hold_slashes(name: &str, parameter: &Value) -> Option<bool> {
    let letters = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let (plain, must_encode) = (
        letters(name),
        letters(parameter["description"].as_str().unwrap_or_default()).contains("urlencoded"),
    );
    let is_marked = parameter["x-multi-segment"] == true
        || parameter["allowReserved"] == true
        || name.contains(['+', '*']);
    (must_encode || is_marked || plain.ends_with("path") || NAMES_WITH_SLASHES.contains(&plain.as_str()))
        .then_some(must_encode)
}

/// Returns the schema of a parameter's value, with the parameter's description and default.
pub(crate) fn value_schema<'d>(
    draft: &mut Draft<'d>,
    parameter: &'d Value,
) -> Result<Map<String, Value>, Stop> {
    let mut schema = draft.schemas.convert(schema_of(parameter), 1)?;
    describe(&mut schema, parameter["description"].as_str());
    if parameter.get("content").is_some() {
        // The caller writes such a parameter as text, such as JSON, whatever its shape.
        schema.retain(|keyword, _| !["items", "properties", "required", "anyOf"].contains(&keyword.as_str()));
        schema.insert("type".into(), "string".into());
    }
    let default = Merged::of(schema_of(parameter), draft.schemas.document)?.get("default");
    // In a form, as in any body, a default could overwrite a stored value.
    if parameter["in"] != "formData" && fits(default, &schema) {
        schema.insert("default".into(), default.clone());
    }
    Ok(schema)
}

/// A list in one value is written by the caller, with `separator` between its items.
fn as_text_if_needed(mut schema: Map<String, Value>, separator: &str) -> Map<String, Value> {
    if schema.contains_key("items") {
        let choices =
            schema["items"].get("enum").map(|choices| format!(", out of {:.200}", choices.to_string()));
        let text = schema
            .get("description")
            .and_then(Value::as_str)
            .map(|text| format!(" {text}"))
            .unwrap_or_default();
        let description = format!("A list, joined by {separator:?}{}.{text}", choices.unwrap_or_default());
        schema =
            Map::from_iter([("type".into(), "string".into()), ("description".into(), description.into())]);
    }
    schema
}

/// Applies the parameter's way of writing a list. An action itself only repeats the key.
pub(crate) fn with_list_style(schema: Map<String, Value>, parameter: &Value) -> Map<String, Value> {
    let is_swagger = parameter.get("schema").is_none();
    let style = parameter.get("collectionFormat").unwrap_or(&parameter["style"]).as_str();
    let separator = match style {
        _ if parameter["explode"] == true => return schema,
        Some("multi") => return schema,
        None | Some("form") if !is_swagger && parameter["explode"] != false => return schema,
        Some("ssv" | "spaceDelimited") => " ",
        Some("pipes" | "pipeDelimited") => "|",
        Some("tsv") => "\t",
        _ => ",",
    };
    as_text_if_needed(schema, separator)
}

/// The shape of a value that does not fit in one key of a query or a form.
#[derive(Clone, Copy)]
pub(crate) enum NestedShape {
    Object,
    ListOfObjects,
    ListOfLists,
}

impl NestedShape {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Object => "an object",
            Self::ListOfObjects => "a list of objects",
            Self::ListOfLists => "a list of lists",
        }
    }
}

/// Returns `None` if the schema allows some value that fits in one key.
pub(crate) fn nested_shape(schema: &Map<String, Value>) -> Option<NestedShape> {
    let keyword = |name: &str| schema.get(name).unwrap_or_default();
    if names_type(keyword("type"), "object") {
        Some(NestedShape::Object)
    } else if names_type(&keyword("items")["type"], "object") {
        Some(NestedShape::ListOfObjects)
    } else if names_type(&keyword("items")["type"], "array") {
        Some(NestedShape::ListOfLists)
    } else {
        let alternatives = items(keyword("anyOf")).filter(|one| one["type"] != "null");
        let shapes: Option<Vec<_>> = alternatives.map(|one| nested_shape(one.as_object()?)).collect();
        shapes?.first().copied()
    }
}

fn add_to_query<'d>(draft: &mut Draft<'d>, parameter: &'d Value) -> Result<(), Stop> {
    let (name, is_required) = (name_of(parameter), parameter["required"] == true);
    let schema = value_schema(draft, parameter)?;
    let is_one_value = parameter["explode"] == false && parameter["style"] != "deepObject";
    let shape = match (nested_shape(&schema), schema.get("properties")) {
        (None, _) => {
            draft.add_field(name, "query", with_list_style(schema, parameter), is_required);
            return Ok(());
        }
        (Some(NestedShape::Object), Some(_)) if is_one_value => "an object that is sent as one value",
        (Some(NestedShape::Object), Some(Value::Object(members))) => {
            return add_members_to_query(
                draft,
                parameter,
                members,
                schema.get("required").unwrap_or_default(),
            );
        }
        (Some(NestedShape::Object), _) if schema.contains_key("anyOf") => {
            "an object inside `anyOf` or `oneOf`"
        }
        (Some(NestedShape::Object), _) => "an object with no fixed keys",
        (Some(shape), _) => shape.as_str(),
    };
    draft.ignore(format!("the query parameter `{name}`, which is {shape}"), is_required)
}

/// Gives each member of an object parameter its own key in the query.
fn add_members_to_query(
    draft: &mut Draft<'_>,
    parameter: &Value,
    members: &Map<String, Value>,
    required_members: &Value,
) -> Result<(), Stop> {
    let (name, is_required) = (name_of(parameter), parameter["required"] == true);
    let members = members.iter().filter_map(|(member, schema)| Some((member, schema.as_object()?)));
    if members.clone().all(|(_, schema)| nested_shape(schema).is_some()) {
        let what = format!("the query parameter `{name}`, which is an object with only nested members");
        return draft.ignore(what, is_required);
    }
    for (member, schema) in members {
        let is_required = is_required && items(required_members).any(|required| required == member);
        if let Some(shape) = nested_shape(schema) {
            let what =
                format!("the member `{member}` of the query parameter `{name}`, which is {}", shape.as_str());
            draft.ignore(what, is_required)?;
        } else {
            let key =
                if parameter["style"] == "deepObject" { format!("{name}[{member}]") } else { member.clone() };
            draft.add_field(&key, "query", schema.clone(), is_required);
        }
    }
    Ok(())
}
