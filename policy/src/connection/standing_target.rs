//! The `target` of a standing approval: ids that a write must name in both path and body (LEGATE-SEC-005).

use std::num::NonZeroU32;

use legate_allowlist::Query;
use legate_protocol::{MAX_PARSED_BYTES, parsed_size};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Credential;
use super::standing::Write;
use crate::toml_reader::List;

/// A larger body is not parsed, so it never matches a target.
const MAX_BODY_BYTES: usize = 1 << 20;

/// Limits a standing approval to certain ids. The path and the JSON body of a write must name the same id. If
/// the ids differ, or the agent cannot be sure that they are the same, the write is refused and no person is
/// asked. For an action, list the path parameter in the action's `body` too.
#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// The ids that the approval covers.
    pub(super) is: List<String>,
    /// The segment of the path that holds the id, counted from 1. In `/api/threads/t-42/replies`, the id is
    /// in segment 3.
    pub(super) path_segment: NonZeroU32,
    /// The field of the JSON body that holds the id. Write `a.b` for a nested field.
    pub(super) body_field: String,
}

impl Target {
    /// Whether this target covers every write that `other` covers.
    pub fn covers(&self, other: &Self) -> bool {
        (self.path_segment, &self.body_field) == (other.path_segment, &other.body_field)
            && other.is.iter().all(|id| self.is.contains(id))
    }

    /// Returns the id if the path and the body name the same one, however a server might parse them.
    pub(super) fn named_by(&self, write: &Write<'_>, credential: &Credential) -> Option<String> {
        let segment = write.url.path().as_str().split('/').nth(self.path_segment.get() as usize)?;
        let in_path = percent_decode_str(segment).decode_utf8().ok()?;
        // Some servers merge the query into the body, and would read JSON of another type as a form.
        let top = self.body_field.split('.').next()?;
        let is_in_query =
            write.url.query().is_some_and(|query| query.keys().any(|key| Query::may_read_as(&key, top)))
                || credential.query.iter().any(|(key, _)| Query::may_read_as(key, top));
        if is_in_query || !is_json(&write.content_types) || !is_small(write.body) {
            return None;
        }
        let body = legate_protocol::parse_unambiguous(write.body)?;
        let in_body = match self.body_field.split('.').try_fold(&body, only_field)? {
            Value::String(text) => text.clone(),
            Value::Number(number) if !number.is_f64() => number.to_string(),
            _ => return None,
        };
        (in_body == in_path).then_some(in_body)
    }
}

fn is_small(body: &[u8]) -> bool {
    body.len() <= MAX_BODY_BYTES && parsed_size(body) <= MAX_PARSED_BYTES
}

fn is_json(content_types: &[&str]) -> bool {
    let [only] = content_types else { return false };
    let plain = only.to_ascii_lowercase().replace([' ', '"'], "");
    let kind = plain.strip_suffix(";charset=utf-8").unwrap_or(&plain);
    kind == "application/json" || (kind.ends_with("+json") && !kind.contains([';', ',']))
}

/// Returns the field `name`, unless the object also has a variant of that name. Many servers ignore case and
/// separators, so a variant would be a second value.
fn only_field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let fold = |name: &str| name.to_uppercase().to_lowercase().replace(['_', '-'], "");
    let variants = object.as_object()?.keys().filter(|key| fold(key) == fold(name)).count();
    object.get(name).filter(|_| variants == 1)
}
