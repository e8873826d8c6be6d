//! Formats a new entry of `allowlist.toml`.

use std::fmt::{self, Display};

use jiff::Timestamp;
use legate_allowlist::{Origin, PortRange, RuleSpec};
use legate_dial::Pin;

use legate_policy::DeviceName;

/// A longer list gets a line for each entry, so that later diffs are small.
const INLINE_LIST_CHARS: usize = 80;

/// The named sections of `allowlist.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// `[[allow]]`
    Allow,
    /// `[[deny]]`
    Deny,
    /// `[[device]]`
    Device,
}

impl EntryKind {
    pub(super) const ALL: [Self; 3] = [Self::Allow, Self::Deny, Self::Device];

    /// Returns the table's name, such as `allow`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Device => "device",
        }
    }
}

impl Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Returns a rule as it is written into the file.
pub fn rule_text(kind: EntryKind, rule: &RuleSpec) -> String {
    let lines = rule_keys(rule).into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?)));
    format!("[[{kind}]]\n") + &lines.collect::<String>()
}

/// The value of one key of a rule, as TOML text.
#[derive(PartialEq)]
pub(super) enum KeyValue {
    One(String),
    List(Vec<String>),
}

impl Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(text) => f.write_str(text),
            Self::List(entries) if entries.join(", ").len() <= INLINE_LIST_CHARS => {
                write!(f, "[{}]", entries.join(", "))
            }
            Self::List(entries) => write!(f, "[\n    {},\n]", entries.join(",\n    ")),
        }
    }
}

/// Returns every key that a rule may have, each with its value.
pub(super) fn rule_keys(rule: &RuleSpec) -> [(&'static str, Option<KeyValue>); 9] {
    let port = |range: &PortRange| {
        let text = range.to_string();
        if text.contains('-') { quoted(text) } else { text }
    };
    [
        ("name", Some(KeyValue::One(quoted(&rule.name)))),
        ("hosts", list(&rule.hosts, quoted)),
        ("networks", list(&rule.networks, quoted)),
        ("ports", list(&rule.ports, port)),
        ("methods", list(&rule.methods, quoted)),
        ("paths", list(&rule.paths, quoted)),
        ("plain_http", rule.plain_http.then(|| KeyValue::One("true".into()))),
        ("via_proxy", rule.via_proxy.then(|| KeyValue::One("true".into()))),
        // An expiry that is out of range becomes 1970, so that the rule never ends up without an expiry.
        (
            "expires",
            rule.expires.map(|end| KeyValue::One(Timestamp::try_from(end).unwrap_or_default().to_string())),
        ),
    ]
}

pub(super) fn device_text(name: &DeviceName, origin: &Origin, pin: Pin) -> String {
    let (name, address, port, pin) =
        (quoted(name.as_str()), quoted(origin.host()), origin.port(), quoted(pin));
    format!("[[device]]\nname = {name}\naddress = {address}\nport = {port}\npin = {pin}\n")
}

pub(super) fn quoted(value: impl Display) -> String {
    toml_edit::Value::from(value.to_string()).to_string()
}

fn list<'a, T>(entries: &'a Option<Vec<T>>, write: impl Fn(&'a T) -> String) -> Option<KeyValue> {
    Some(KeyValue::List(entries.as_ref()?.iter().map(write).collect()))
}
