//! Builds rules from a one-line notation: `name key=a,b key=c plain_http`.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::fmt::Debug;
use std::str::FromStr;

use legate_allowlist::*;

pub(crate) fn spec(text: &str) -> RuleSpec {
    let mut words = text.split(' ');
    let mut spec = RuleSpec { name: words.next().unwrap().into(), ..RuleSpec::default() };
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("hosts", values) => spec.hosts = list(values),
            ("networks", values) => spec.networks = list(values),
            ("ports", values) => spec.ports = list(values),
            ("methods", values) => spec.methods = list(values),
            ("paths", values) => spec.paths = list(values),
            ("plain_http", _) => spec.plain_http = true,
            ("via_proxy", _) => spec.via_proxy = true,
            (key, _) => panic!("unknown key {key}"),
        }
    }
    spec
}

fn list<T: FromStr<Err: Debug>>(values: &str) -> Option<Vec<T>> {
    Some(values.split_terminator(',').map(|value| value.parse().unwrap()).collect())
}

/// Each rule's line number is its position in its own list, starting at 1.
pub(crate) fn allowlist(allow: &[impl AsRef<str>], deny: &[impl AsRef<str>]) -> Allowlist {
    let at = |text: &str, line| RuleSpec { line, ..spec(text) };
    Allowlist::new(
        allow.iter().zip(1..).map(|(text, line)| AllowRule::new(at(text.as_ref(), line)).unwrap()).collect(),
        deny.iter().zip(1..).map(|(text, line)| DenyRule::new(at(text.as_ref(), line)).unwrap()).collect(),
    )
}
