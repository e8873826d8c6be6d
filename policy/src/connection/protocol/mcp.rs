//! `[mcp]`: an MCP server, and the exact definitions of its approved tools (LEGATE-SEC-022).

use std::collections::BTreeMap;

use http::HeaderName;
use legate_allowlist::{Method, PathPattern, RequestUrl, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Protocol, ProtocolContext, ProtocolSetup, ProtocolTable};
use crate::connection::flow::Kind;
use crate::connection::input::InputSchema;
use crate::{Action, Class};

const MAX_TOOLS: usize = 256;
const MAX_NAME_BYTES: usize = 128;
const MAX_DEFINITION_BYTES: usize = 64 << 10;
const HEADER_KEYWORD: &str = "x-mcp-header";

/// An MCP server, for `protocol = "mcp"`. The platform can call only the tools that you have pinned. The
/// connection has one origin, or has `devices`. Every `kind` works except `digest_auth`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpTable {
    /// The path of the server's endpoint, such as `/mcp`.
    path: String,
    /// Whether a consumer's next call reuses the session of its last call. This is quicker, but the server's state then
    /// carries over between the calls of one consumer. Two consumers never share a session.
    #[serde(default)]
    keep_sessions: bool,
    /// The tools that you have approved (pinned), up to 256, with one `[mcp.tools.NAME]` table for each.
    /// `legate connections pin` writes these tables.
    #[serde(default)]
    tools: BTreeMap<String, ToolEntry>,
}

/// A pinned tool, which a job can call as an action. If the server changes the tool's description or one of
/// its schemas, calls to the tool are refused until you pin it again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolEntry {
    /// The class that you gave the tool: `read`, `write_reversible` or `write_irreversible`. The agent
    /// ignores the server's own hints, such as `readOnlyHint`.
    class: Class,
    /// The server's description of the tool at the time when you pinned it.
    #[serde(default)]
    description: String,
    /// The JSON Schema of the tool's arguments, as JSON text. The arguments of a call must fit this schema.
    input_schema: String,
    /// The JSON Schema of the tool's structured result, as JSON text, if the server gave one.
    output_schema: Option<String>,
}

/// An MCP server.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mcp {
    /// The pinned tools, by name.
    pub tools: BTreeMap<String, Tool>,
    /// The action with which an admin lists the server's tools. No job from the link can call it.
    pub listing: Action,
    /// Whether a session is kept for the same consumer's next call.
    pub keeps_sessions: bool,
}

/// The parts of a tool's definition that the control plane sees. They exclude the server's hints and titles.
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

impl ProtocolTable for McpTable {
    fn declare(self, context: &ProtocolContext<'_>) -> Result<ProtocolSetup, String> {
        if context.origins.len() > 1 || context.origins.iter().any(|origin| origin.scheme() == Scheme::Tcp) {
            return Err("a server has one origin, which starts with https:// or http://".into());
        }
        if context.kind == Some(Kind::DigestAuth) {
            return Err("MCP does not support Digest authentication; choose another `kind`".into());
        }
        if self.tools.len() > MAX_TOOLS {
            return Err(format!("it may pin {MAX_TOOLS} tools; unpin some"));
        }
        let url =
            RequestUrl::parse(&self.path).ok().filter(|url| url.origin().is_none() && url.query().is_none());
        let pattern = url
            .and_then(|url| PathPattern::only(url.path()))
            .ok_or("write `path` as a plain path, such as \"/mcp\"")?;
        let action = |class, description: &str, operation, input| {
            Action::of_protocol(Method::Post, &pattern, class, description, operation, input)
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
        Ok(ProtocolSetup::new(
            Protocol::Mcp(Mcp { tools, listing, keeps_sessions: self.keep_sessions }),
            actions,
            Method::Post,
            vec![pattern],
        ))
    }
}

impl Tool {
    /// Returns the description, which is empty if the tool has none.
    pub fn description(&self) -> &str {
        self.description.as_deref().unwrap_or_default()
    }

    /// Returns the pinned parts of the definition, under the keys that the connection file uses.
    pub fn definition(&self) -> Value {
        let mut definition = json!({ "description": self.description(), "input_schema": self.input_schema });
        self.output_schema.iter().for_each(|schema| definition["output_schema"] = schema.clone());
        definition
    }

    /// Returns the reason why the tool cannot be pinned, if there is one.
    pub fn objection(&self) -> Option<String> {
        self.input().err()
    }

    fn input(&self) -> Result<InputSchema, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            return Err(format!("its name must be 1 to {MAX_NAME_BYTES} letters, digits and _ - . /"));
        }
        if self.definition().to_string().len() > MAX_DEFINITION_BYTES {
            return Err("its definition is over 64 KiB".into());
        }
        self.mirrored()?;
        InputSchema::of_tool(self.input_schema.clone())
    }

    /// Returns the arguments that are also sent as headers. Each is a header's name and a JSON Pointer.
    pub fn mirrored(&self) -> Result<Vec<(HeaderName, String)>, String> {
        let mut found = Vec::new();
        find_mirrored(&self.input_schema, "", &mut found);
        let mut headers: Vec<_> = found.into_iter().flatten().collect();
        headers.sort_by(|one, other| one.0.as_str().cmp(other.0.as_str()));
        headers.dedup_by(|one, other| one.0 == other.0);
        let is_sound = headers.len() == count_header_keywords(&self.input_schema);
        is_sound
            .then_some(headers)
            .ok_or_else(|| format!("an `{HEADER_KEYWORD}` is repeated, misspelt, or not on a plain property"))
    }
}

fn find_mirrored(schema: &Value, pointer: &str, found: &mut Vec<Option<(HeaderName, String)>>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let is_plain = matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
        let name = property[HEADER_KEYWORD].as_str().filter(|name| is_plain && !name.is_empty());
        found.push(name.and_then(|name| Some((format!("mcp-param-{name}").parse().ok()?, pointer.clone()))));
        find_mirrored(property, &pointer, found);
    }
}

fn count_header_keywords(schema: &Value) -> usize {
    match schema {
        Value::Object(keys) => {
            usize::from(keys.get(HEADER_KEYWORD).is_some_and(Value::is_string))
                + keys.values().map(count_header_keywords).sum::<usize>()
        }
        Value::Array(items) => items.iter().map(count_header_keywords).sum(),
        _ => 0,
    }
}
