//! An input schema that is kept as text until a job needs it.
//!
//! A compiled schema takes many times the memory of its text, and most actions of a large policy are never called.

use std::fmt;
use std::sync::OnceLock;

use serde_json::Value;

use super::input::InputSchema;

pub(super) struct LazySchema {
    text: Box<str>,
    pub(super) patterns: usize,
    pub(super) is_mcp_tool: bool,
    has_alternatives: bool,
    compiled: OnceLock<Result<Box<InputSchema>, String>>,
}

/// Only a schema that has compiled once can be kept, so a fault in a schema is still found when its file is loaded.
impl From<&InputSchema> for LazySchema {
    fn from(schema: &InputSchema) -> Self {
        Self {
            text: schema.json.to_string().into(),
            patterns: schema.patterns,
            is_mcp_tool: schema.is_mcp_tool(),
            has_alternatives: schema.has_alternatives,
            compiled: OnceLock::new(),
        }
    }
}

impl LazySchema {
    pub(super) fn json(&self) -> Value {
        // The text was written from JSON. If it did not parse, `null` would not compile, and every input would be refused.
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    pub(super) fn compiled(&self) -> Result<&InputSchema, String> {
        let compile = || match self.is_mcp_tool {
            true => InputSchema::of_tool(self.json()),
            false => InputSchema::compile(self.json(), self.patterns, self.has_alternatives),
        };
        self.compiled.get_or_init(|| compile().map(Box::new)).as_deref().map_err(String::clone)
    }
}

impl PartialEq for LazySchema {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text || self.json() == other.json()
    }
}

impl Eq for LazySchema {}

impl fmt::Debug for LazySchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
