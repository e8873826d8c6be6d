//! The parts of a rule, as they are shown.

use legate_allowlist::RuleSpec;

/// A list that the rule leaves out is none.
pub(crate) fn lists(rule: &RuleSpec) -> [(&'static str, Option<Vec<String>>); 5] {
    fn texts<T: ToString>(list: Option<&[T]>) -> Option<Vec<String>> {
        list.map(|entries| entries.iter().map(T::to_string).collect())
    }
    [
        ("hosts", texts(rule.hosts.as_deref())),
        ("networks", texts(rule.networks.as_deref())),
        ("ports", texts(rule.ports.as_deref())),
        ("methods", texts(rule.methods.as_deref())),
        ("paths", texts(rule.paths.as_deref())),
    ]
}

pub(crate) fn expires(rule: &RuleSpec) -> Option<jiff::Timestamp> {
    rule.expires?.try_into().ok()
}
