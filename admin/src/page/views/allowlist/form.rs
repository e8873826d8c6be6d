//! Converts between a rule and the fields of a form.

use anyhow::Context;
use legate_allowlist::RuleSpec;
use serde_json::{Value, json};

use crate::new_rule::parse_expiry;
use crate::page::form::Fields;
use crate::page::views::texts;
use crate::rule_parts;

pub(super) const FIELDS: [&str; 10] = [
    "name",
    "hosts",
    "networks",
    "ports",
    "methods",
    "paths",
    "whole_paths",
    "plain_http",
    "via_proxy",
    "expires",
];

pub(super) fn lists(rule: &RuleSpec) -> [(&'static str, Vec<String>); 5] {
    rule_parts::lists(rule).map(|(key, entries)| (key, entries.unwrap_or_default()))
}

fn end_of(rule: &RuleSpec) -> String {
    texts(rule_parts::expires(rule)).concat()
}

pub(super) fn of(rule: &RuleSpec) -> Value {
    let tick = |is_on| if is_on { "on" } else { "" };
    let mut form = json!({ "name": rule.name, "plain_http": tick(rule.plain_http), "via_proxy": tick(rule.via_proxy), "expires": end_of(rule) });
    for (key, entries) in lists(rule) {
        form[key] = entries.join(if matches!(key, "ports" | "methods") { ", " } else { "\n" }).into();
    }
    let paths = texts(rule.paths.iter().flatten());
    form["whole_paths"] =
        Vec::from_iter(paths.iter().map(String::as_str).filter(|path| path.contains([',', ';'])))
            .join(" ")
            .into();
    form
}

/// Parses the form. `old` is the rule that is being edited, which may keep an expiry that has already passed.
pub(super) fn read(fields: &Fields, old: Option<&RuleSpec>) -> anyhow::Result<RuleSpec> {
    let expires = match (fields.given("expires"), old) {
        (Some(text), Some(old)) if text == end_of(old) => old.expires,
        (text, _) => text.map(parse_expiry).transpose().context("expires")?,
    };
    Ok(RuleSpec {
        name: fields.get("name").into(),
        line: 0,
        hosts: fields.list("hosts")?,
        networks: fields.list("networks")?,
        ports: fields.list("ports")?,
        methods: fields.list("methods")?,
        paths: fields.list_with("paths", &fields.get("whole_paths").split_whitespace().collect())?,
        plain_http: fields.given("plain_http").is_some(),
        via_proxy: fields.given("via_proxy").is_some(),
        expires,
    })
}
