//! The parts of a rule, as text to show.

use legate_allowlist::RuleSpec;

/// Returns each list of a rule with its key. A list that the rule leaves out is `None`.
pub fn lists(rule: &RuleSpec) -> [(&'static str, Option<Vec<String>>); 5] {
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

/// Returns when the rule expires, if it does.
pub fn expires(rule: &RuleSpec) -> Option<jiff::Timestamp> {
    rule.expires?.try_into().ok()
}
