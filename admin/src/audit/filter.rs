//! Selects audit lines. Only lines that contain the wanted bytes are parsed in full, so that a long log is searched quickly.

use std::ops::Range;

use jiff::Timestamp;
use legate_policy::Class;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};

/// The values of the filter on `class`. `write` stands for both classes of write.
pub const CLASSES: [&str; 4] = ["read", "write", "write_reversible", "write_irreversible"];
const MAX_WANTED_BYTES: usize = 2048;

/// Conditions that a line must all meet. Upper and lower case are the same.
pub struct Filter {
    span: Range<Timestamp>,
    conditions: Vec<Condition>,
}

struct Condition {
    /// `None` means that any value of the line may contain the text.
    key: Option<&'static str>,
    in_bytes: Regex,
    in_value: Regex,
}

/// What a [`Filter`] makes of a line.
pub enum Line {
    /// The line meets every condition. It was written at this time.
    Match(Timestamp, Value),
    /// The line does not meet some condition.
    Other,
    /// The line may meet the conditions, but is not a whole audit line.
    Damaged,
}

impl Filter {
    /// Selects the lines in `span` that have each key with its value. The key `text` stands for a part of any value.
    pub fn new<'a>(
        span: Range<Timestamp>,
        wanted: impl IntoIterator<Item = (&'static str, Option<&'a str>)>,
    ) -> anyhow::Result<Self> {
        let conditions = wanted.into_iter().filter_map(|(key, wanted)| Some(Condition::new(key, wanted?)));
        Ok(Self { span, conditions: conditions.collect::<anyhow::Result<_>>()? })
    }

    /// Matches one line.
    pub fn read(&self, bytes: &[u8]) -> Line {
        let time = time_of(bytes);
        if time.is_some_and(|time| !self.span.contains(&time)) {
            return Line::Other;
        }
        if !self.conditions.iter().all(|condition| condition.in_bytes.is_match(bytes)) {
            // A line that was cut may have lost the very value that is wanted. Parsing every line would be slow.
            let looks_whole = time.is_some() && bytes.trim_ascii_end().ends_with(b"}");
            return if looks_whole || legate_state::is_audit_line(bytes) {
                Line::Other
            } else {
                Line::Damaged
            };
        }
        let line = serde_json::from_slice::<Value>(bytes).ok().filter(|line| line["event"].is_string());
        match line.and_then(|line| Some((line["time"].as_str()?.parse().ok()?, line))) {
            Some((time, line))
                if self.span.contains(&time)
                    && self.conditions.iter().all(|condition| condition.holds(&line)) =>
            {
                Line::Match(time, line)
            }
            Some(_) => Line::Other,
            None => Line::Damaged,
        }
    }
}

/// Reads a line's time without parsing the line. The agent writes `time` before any text that the platform chose.
fn time_of(bytes: &[u8]) -> Option<Timestamp> {
    const KEY: &[u8] = br#""time":""#;
    let rest = &bytes[memchr::memmem::find(bytes, KEY)? + KEY.len()..];
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?.parse().ok()
}

impl Condition {
    fn new(key: &'static str, wanted: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            wanted.len() <= MAX_WANTED_BYTES,
            "a filter has at most {MAX_WANTED_BYTES} bytes; search for a part of the text"
        );
        let values = match key {
            "class" if wanted == "write" => {
                vec![Class::WriteReversible.as_str(), Class::WriteIrreversible.as_str()]
            }
            _ => vec![wanted],
        };
        let any_of = |spell: fn(&str) -> String| {
            Vec::from_iter(values.iter().map(|value| regex::escape(&spell(value)))).join("|")
        };
        let as_json = |value: &str| {
            let quoted = json!(value).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let (written, plain) = (any_of(as_json), any_of(str::to_owned));
        let (key, in_bytes, in_value) = match key {
            "text" => (None, written, plain),
            _ => (Some(key), format!(r#""{key}":"(?:{written})""#), format!("^(?:{plain})$")),
        };
        let compile = |pattern: String| RegexBuilder::new(&pattern).case_insensitive(true).build();
        Ok(Self { key, in_bytes: compile(in_bytes)?, in_value: compile(in_value)? })
    }

    fn holds(&self, line: &Value) -> bool {
        let matches = |value: &Value| match value {
            Value::Null => false,
            Value::String(text) => self.in_value.is_match(text.as_bytes()),
            other => self.in_value.is_match(other.to_string().as_bytes()),
        };
        match self.key {
            Some(key) => matches(&line[key]),
            None => line
                .as_object()
                .into_iter()
                .flatten()
                .any(|(key, value)| !key.starts_with("prev") && matches(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_cut_is_reported_whatever_the_filter() {
        let filter = Filter::new(Timestamp::MIN..Timestamp::MAX, [("connection", Some("a"))]).unwrap();
        let line = br#"{"v":1,"time":"2026-01-01T00:00:00Z","event":"job","connection":"b"}"#;
        assert!(matches!(filter.read(line), Line::Other));
        assert!(matches!(filter.read(&line[..50]), Line::Damaged));
    }
}
