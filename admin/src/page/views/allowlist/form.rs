//! Converts between a rule and the fields of a form.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Context, anyhow};
use legate_allowlist::RuleSpec;
use serde_json::{Value, json};

use crate::new_rule::parse_expiry;
use crate::page::request::Fields;
use crate::page::views::texts;
use crate::rule_parts;

pub(super) const FIELDS: [&str; 9] =
    ["name", "hosts", "networks", "ports", "methods", "paths", "plain_http", "via_proxy", "expires"];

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
        hosts: parse_list("hosts", fields.get("hosts"))?,
        networks: parse_list("networks", fields.get("networks"))?,
        ports: parse_list("ports", fields.get("ports"))?,
        methods: parse_list("methods", fields.get("methods"))?,
        paths: parse_list("paths", fields.get("paths"))?,
        plain_http: fields.given("plain_http").is_some(),
        via_proxy: fields.given("via_proxy").is_some(),
        expires,
    })
}

/// Parses a list. Only a blank field means "all". A field with nothing but commas is an empty list, which no
/// rule accepts.
pub(super) fn parse_list<T: FromStr<Err: Display>>(key: &str, text: &str) -> anyhow::Result<Option<Vec<T>>> {
    // A comma may be inside a path.
    let entries = text.split(|c: char| c.is_whitespace() || c == ',' && key != "paths");
    let entries = entries.map(|entry| entry.trim_end_matches(',')).filter(|entry| !entry.is_empty());
    let entries =
        entries.map(|entry| entry.parse().map_err(|error| anyhow!("{key}: `{entry:.80}`: {error}")));
    (!text.is_empty()).then(|| entries.collect()).transpose()
}
