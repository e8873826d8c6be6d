//! Filters audit lines. Only lines that contain the wanted bytes are parsed, so that a long log is searched
//! quickly.

use memchr::memmem::Finder;
use serde_json::{Value, json};

use crate::page::request::Fields;

/// The fields of the filter form. Each field except `text` is a key of an audit line.
pub(super) const FIELDS: [&str; 7] = ["text", "event", "outcome", "connection", "consumer", "rule", "id"];

pub(super) struct Filter(Vec<Condition>);

struct Condition {
    key: &'static str,
    wanted: String,
    bytes: Finder<'static>,
}

impl Filter {
    pub(super) fn new(fields: &Fields) -> Self {
        let condition = |key| {
            let wanted = fields.given(key)?;
            let quoted = json!(wanted).to_string();
            let bytes = if key == "text" {
                quoted[1..quoted.len() - 1].to_owned()
            } else {
                format!("\"{key}\":{quoted}")
            };
            Some(Condition { key, wanted: wanted.into(), bytes: Finder::new(&bytes).into_owned() })
        };
        Self(FIELDS.into_iter().filter_map(condition).collect())
    }

    pub(super) fn pass(&self, line: &[u8]) -> Option<Value> {
        self.0.iter().try_for_each(|condition| condition.bytes.find(line).map(drop))?;
        let line: Value = serde_json::from_slice(line).ok().filter(Value::is_object)?;
        self.0.iter().all(|condition| condition.holds(&line)).then_some(line)
    }
}

impl Condition {
    fn holds(&self, line: &Value) -> bool {
        if self.key != "text" {
            return line[self.key] == self.wanted;
        }
        let mut facts = line.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with("prev"));
        facts.any(|(_, value)| {
            value.as_str().map_or_else(
                || !value.is_null() && value.to_string().contains(&self.wanted),
                |text| text.contains(&self.wanted),
            )
        })
    }
}
