//! Filters the result of an MCP tool.
//!
//! A tool returns its data as `structuredContent`, as JSON inside a text item, or as both. The paths of `keep` and
//! `drop` apply to each of those copies.

use legate_protocol::Reservation;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::filter_record;
use super::records::Records;
use super::{Format, ResponseFilter, Withheld};

const WITHHELD: &str = "[withheld: a filter cannot read this item]";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Vec<Box<RawValue>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Box<RawValue>>,
    is_error: bool,
}

#[derive(Default, Deserialize, Serialize)]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    #[serde(skip_serializing)]
    resource: Option<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    blob: Option<serde::de::IgnoredAny>,
}

/// Returns the filtered result, and how many values were removed from it.
pub(super) fn filter(
    json: &[u8],
    filter: &ResponseFilter,
    memory: &mut Reservation,
) -> Result<(Vec<u8>, u64), Withheld> {
    let mut result: ToolResult = serde_json::from_slice(json).map_err(|_| Withheld::NotJson)?;
    let mut removed = 0;
    if let Some(data) = result.structured_content.as_mut().filter(|_| filter.removes_fields()) {
        let mut filtered = Vec::new();
        removed += filter_record(data.get().as_bytes(), filter, memory, &mut filtered)?;
        *data = serde_json::from_slice(&filtered).map_err(|_| Withheld::NotJson)?;
    }
    for written in result.content.iter_mut().flatten() {
        let item: Item = serde_json::from_str(written.get()).unwrap_or_default();
        let is_text = matches!(item.kind.as_str(), "text" | "resource" | "resource_link")
            && item.resource.is_none_or(|resource| resource.blob.is_none());
        if is_text && !filter.removes_fields() {
            continue;
        }
        let text = item.text.filter(|_| is_text).ok_or(Withheld::NotJson);
        let text = match text
            .and_then(|text| Records::new(Format::Json, memory.sibling()).filter(text.into(), true, filter))
        {
            Ok((records, count)) => {
                removed += count;
                String::from_utf8_lossy(&records).into_owned()
            }
            Err(Withheld::NotJson) => {
                removed += 1;
                filter
                    .removals
                    .iter()
                    .for_each(|removals| removals.add_field("an item of the tool's `content`"));
                WITHHELD.into()
            }
            Err(other) => return Err(other),
        };
        let item = Item { kind: "text".into(), text: Some(text), resource: None };
        *written = serde_json::value::to_raw_value(&item).map_err(|_| Withheld::NotJson)?;
    }
    Ok((serde_json::to_vec(&result).map_err(|_| Withheld::NotJson)?, removed))
}
