//! `[mcp]`: an MCP server, and the tools that were approved, word for word (LEGATE-SEC-022).

use std::collections::BTreeMap;

use http::HeaderName;
use legate_allowlist::{Method, PathPattern, RequestUrl, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Around, Declared, Protocol, Table};
use crate::connection::flow::Kind;
use crate::connection::input::InputSchema;
use crate::{Action, Class};

const MOST_TOOLS: usize = 256;
const LONGEST_NAME: usize = 128;
const LARGEST_DEFINITION: usize = 64 << 10;
const MIRROR: &str = "x-mcp-header";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpTable {
    /// The server's endpoint, such as /mcp.
    path: String,
    /// Written by `legate connections pin`.
    #[serde(default)]
    tools: BTreeMap<String, ToolEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolEntry {
    class: Class,
    #[serde(default)]
    description: String,
    /// In JSON, since TOML has no null.
    input_schema: String,
    output_schema: Option<String>,
}

/// An MCP server.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mcp {
    /// What was approved, by name.
    pub tools: BTreeMap<String, Tool>,
    /// What an admin runs to see the server's tools. No job from the link can name it.
    pub listing: Action,
}

/// All of a tool's definition that the platform is told. The server's hints and titles are no part of it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as in MCP")]
#[non_exhaustive]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
}

impl Mcp {
    /// The name of [`Self::listing`], which no tool can have.
    pub const LISTING: &str = "(list tools)";
}

impl Table for McpTable {
    fn declare(self, around: &Around<'_>) -> Result<Declared, String> {
        if around.origins.len() > 1 || around.origins.iter().any(|origin| origin.scheme() == Scheme::Tcp) {
            return Err("a server has one origin, which starts with https:// or http://".into());
        }
        if around.kind == Some(Kind::DigestAuth) {
            return Err("MCP has no Digest; choose another `kind`".into());
        }
        if self.tools.len() > MOST_TOOLS {
            return Err(format!("it may pin {MOST_TOOLS} tools; unpin some"));
        }
        let url =
            RequestUrl::parse(&self.path).ok().filter(|url| url.origin().is_none() && url.query().is_none());
        let pattern = url
            .and_then(|url| PathPattern::only(url.path()))
            .ok_or("write `path` as a plain path, such as \"/mcp\"")?;
        let action = |class, description: &str, does, input| {
            Action::of_protocol(Method::Post, &pattern, class, description, does, input)
        };

        let (mut tools, mut actions) = (BTreeMap::new(), BTreeMap::new());
        for (name, entry) in self.tools {
            let json = |text: &str| {
                serde_json::from_str(text).map_err(|error| {
                    format!("a schema of the tool `{name}` is not JSON ({error}); pin it again")
                })
            };
            let (input_schema, output_schema) =
                (json(&entry.input_schema)?, entry.output_schema.as_deref().map(json).transpose()?);
            let tool = Tool {
                name: name.clone(),
                description: Some(entry.description),
                input_schema,
                output_schema,
            };
            let input = tool.input().map_err(|why| format!("the tool `{name}`: {why}"))?;
            actions
                .insert(name.clone(), action(entry.class, tool.description(), "the MCP tool".into(), input));
            tools.insert(name, tool);
        }
        let listing = action(Class::Read, "", String::new(), InputSchema::new(None)?);
        let remark = match tools.is_empty() {
            true => "No tool is pinned, so no job can run. `legate connections tools` shows the server's.",
            false => "Each tool is off while the server describes it otherwise than it is pinned.",
        };
        Ok(Declared {
            remarks: vec![remark.into()],
            ..Declared::new(Protocol::Mcp(Mcp { tools, listing }), actions, Method::Post, vec![pattern])
        })
    }
}

impl Tool {
    /// Empty if it has none.
    pub fn description(&self) -> &str {
        self.description.as_deref().unwrap_or_default()
    }

    /// What is pinned, by the file's keys.
    pub fn definition(&self) -> Value {
        let mut definition = json!({ "description": self.description(), "input_schema": self.input_schema });
        self.output_schema.iter().for_each(|schema| definition["output_schema"] = schema.clone());
        definition
    }

    /// Why it cannot be pinned, if so.
    pub fn objection(&self) -> Option<String> {
        self.input().err()
    }

    fn input(&self) -> Result<InputSchema, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte);
        if !(1..=LONGEST_NAME).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            return Err(format!("its name must be 1 to {LONGEST_NAME} letters, digits and _ - . /"));
        }
        if self.definition().to_string().len() > LARGEST_DEFINITION {
            return Err("its definition is over 64 KiB".into());
        }
        self.mirrored()?;
        InputSchema::of_tool(self.input_schema.clone())
    }

    /// The arguments that also go in headers: each header, with a JSON Pointer.
    pub fn mirrored(&self) -> Result<Vec<(HeaderName, String)>, String> {
        let mut found = Vec::new();
        find_mirrored(&self.input_schema, "", &mut found);
        let mut headers: Vec<_> = found.into_iter().flatten().collect();
        headers.sort_by(|one, other| one.0.as_str().cmp(other.0.as_str()));
        headers.dedup_by(|one, other| one.0 == other.0);
        let is_sound = headers.len() == count_marks(&self.input_schema);
        is_sound
            .then_some(headers)
            .ok_or_else(|| format!("an `{MIRROR}` is repeated, misspelt, or not on a plain property"))
    }
}

fn find_mirrored(schema: &Value, pointer: &str, found: &mut Vec<Option<(HeaderName, String)>>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let is_plain = matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
        let name = property[MIRROR].as_str().filter(|name| is_plain && !name.is_empty());
        found.push(name.and_then(|name| Some((format!("mcp-param-{name}").parse().ok()?, pointer.clone()))));
        find_mirrored(property, &pointer, found);
    }
}

fn count_marks(schema: &Value) -> usize {
    match schema {
        Value::Object(keys) => {
            usize::from(keys.get(MIRROR).is_some_and(Value::is_string))
                + keys.values().map(count_marks).sum::<usize>()
        }
        Value::Array(items) => items.iter().map(count_marks).sum(),
        _ => 0,
    }
}
