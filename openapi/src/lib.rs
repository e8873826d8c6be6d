//! Turns the operations of an OpenAPI document into actions, for a connection file or a proposal.
//!
//! It reads Swagger 2, OpenAPI 3.0 and OpenAPI 3.1. It fetches nothing, and its output grants nothing until an admin
//! approves it.

mod body;
mod document;
mod draft;
mod names;
mod operation;
mod parameters;
mod schema;

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Map, Value};

pub use self::document::Document;
use self::document::Operation;

/// Operations can share their schemas, so a small document could otherwise give actions that fill the memory.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// A document that cannot be used at all. The text gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Which operations to convert, and how.
#[derive(Default)]
pub struct Options<'a> {
    /// The connection's name. A tool's name has both this and the action's name, and must fit in 64 characters.
    pub connection: &'a str,
    /// An operation is chosen if it has one of these tags, or is among `operations`. If both are empty, all are chosen.
    pub tags: &'a [String],
    /// The ids of operations, or the names of their actions.
    pub operations: &'a [String],
    /// What each path starts with, in place of the document's own base path.
    pub base_path: Option<&'a str>,
}

/// The chosen operations.
#[derive(Default)]
pub struct Converted {
    /// The value of the connection's `actions`.
    pub actions: Map<String, Value>,
    /// The chosen operations that have no action.
    pub left_out: Vec<Remark>,
    /// The optional parameters that their actions do not take.
    pub ignored: Vec<Remark>,
}

/// What was left out, and why.
pub struct Remark {
    /// The operation's method, path and id, as the document has them.
    pub operation: String,
    /// The reason, which may quote the document.
    pub reason: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.300}: {:.300}", self.operation, self.reason)
    }
}

impl Converted {
    /// Fails if there is no action, because a connection with none takes any raw request.
    pub fn require_actions(&self) -> Result<(), Error> {
        if self.actions.is_empty() {
            return Err(Error(
                "the document has no operation that can become an action; callbacks and webhooks give none"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Returns `actions`, and the `request_headers` that those need, as keys of a connection.
    pub fn terms(&self) -> Map<String, Value> {
        let headers =
            self.actions.values().filter_map(|action| action["headers"].as_object()).flat_map(Map::values);
        let headers = BTreeSet::from_iter(headers.filter_map(Value::as_str).map(str::to_ascii_lowercase));
        let headers = (!headers.is_empty()).then(|| ("request_headers".into(), Value::from_iter(headers)));
        [("actions".into(), self.actions.clone().into())].into_iter().chain(headers).collect()
    }
}

impl Document {
    /// Converts the operations that `options` chooses.
    pub fn convert(&self, options: &Options<'_>) -> Result<Converted, Error> {
        let (operations, unreadable) = self.operations();
        let named =
            Vec::from_iter(names::of_actions(&operations, options.connection).into_iter().zip(&operations));
        let has_tag = |operation: &Operation<'_>, tag: &String| {
            operation.tags().any(|own| own.eq_ignore_ascii_case(tag))
        };
        let has_id = |(name, operation): &(String, &Operation<'_>), id: &String| {
            name == id || operation.id() == Some(id)
        };
        if let Some(tag) =
            options.tags.iter().find(|tag| !operations.iter().any(|operation| has_tag(operation, tag)))
        {
            let tags =
                Vec::from_iter(BTreeSet::from_iter(operations.iter().flat_map(Operation::tags))).join(", ");
            let tags = if tags.is_empty() { "none".into() } else { tags };
            return Err(Error(format!(
                "no operation has the tag `{tag}`; the document has the tags: {tags:.2000}"
            )));
        }
        if let Some(id) = options.operations.iter().find(|id| !named.iter().any(|named| has_id(named, id))) {
            return Err(Error(format!(
                "no operation has the id `{id}`; give an `operationId` exactly as the document has it"
            )));
        }
        let takes_all = options.tags.is_empty() && options.operations.is_empty();
        let is_chosen = |named: &&(String, &Operation<'_>)| {
            takes_all
                || options.tags.iter().any(|tag| has_tag(named.1, tag))
                || options.operations.iter().any(|id| has_id(named, id))
        };

        let mut converted = Converted { left_out: unreadable, ..Converted::default() };
        let mut bytes = 0;
        for (name, operation) in named.iter().filter(is_chosen) {
            let remark = |reason| Remark { operation: operation.to_string(), reason };
            match operation::convert(self, operation, options.base_path) {
                Ok((action, ignored)) => {
                    bytes += action.to_string().len() + ignored.iter().map(String::len).sum::<usize>();
                    if bytes > MAX_OUTPUT_BYTES {
                        return Err(Error(
                            "the actions would have over 16 MiB; choose fewer with --tag or --operation"
                                .into(),
                        ));
                    }
                    converted.actions.insert(name.clone(), action);
                    converted.ignored.extend(ignored.into_iter().map(remark));
                }
                Err(reason) => converted.left_out.push(remark(reason)),
            }
        }
        Ok(converted)
    }
}

#[cfg(test)]
mod tests;
