//! `[[filter]]`: what is removed from a response before it leaves the agent (LEGATE-SEC-027).

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use legate_allowlist::{Path, PathPattern};
use legate_redact::{FieldPath, FilterRule, Mask, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Connection, Protocol};
use crate::toml_reader::{List, ParseError, Text, WithLine, Word, did_you_mean};

/// Each filter is tried for every job, and each path and pattern reads the whole response.
const MAX_FILTERS: usize = 256;
const MAX_PATHS: usize = 128;
const MAX_PATTERNS: usize = 16;

/// A filter removes fields from responses, or replaces values with labels such as `[EMAIL:3f9a1c]`. Every
/// filter that matches a job applies. A filter with neither `paths` nor `actions` matches every job. A
/// proposal cannot add, change or remove a filter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FilterEntry {
    /// The paths whose responses are filtered, whatever the request's method. An entry also matches other
    /// spellings of its path, such as `/API/Customers` for `/api/customers`. A connection with a `protocol`
    /// cannot use this key.
    paths: Option<List<Text<PathPattern>>>,
    /// The actions whose responses are filtered. The filter also matches a raw request to the path of one of
    /// these actions.
    actions: Option<List<Text<Word>>>,
    /// The only fields that stay in the response. The objects and arrays that enclose these fields stay too.
    /// With this key, the agent withholds any response that is not JSON.
    keep: Option<Vec<Text<FieldPath>>>,
    /// The fields that are removed, even if `keep` names them. With this key, the agent withholds any
    /// response that is not JSON.
    drop: Option<Vec<Text<FieldPath>>>,
    /// The kinds of value that are replaced with labels, such as `[EMAIL:3f9a1c]`. With this key, the agent
    /// withholds any response that is not UTF-8 text.
    mask: Option<List<Text<Mask>>>,
    /// Your own masks, each written as a name and a regular expression, as in
    /// `patterns = { employee = 'E-\d{6}' }`. The name becomes the start of the label that replaces a match,
    /// as in `[EMPLOYEE:5d21c9]`. In JSON, the agent matches the expression against each value. In other
    /// text, it matches the expression against each line. A filter has at most 16 patterns.
    patterns: Option<BTreeMap<String, WithLine<String>>>,
}

/// One validated entry of `[[filter]]`.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// The paths that the filter matches, in any spelling.
    pub paths: Vec<PathPattern>,
    /// The actions that the filter matches.
    pub actions: Vec<String>,
    /// What the filter removes.
    pub rule: Arc<FilterRule>,
}

pub(crate) fn validate_filters(
    entries: Vec<WithLine<FilterEntry>>,
    actions: &BTreeMap<String, Action>,
    protocol: Option<&Protocol>,
    missing_label_key: Option<&str>,
) -> Result<Vec<Filter>, ParseError> {
    if let Some(surplus) = entries.get(MAX_FILTERS) {
        return Err(surplus.error(format!("a connection has at most {MAX_FILTERS} filters; merge some")));
    }
    let validate = |WithLine { line, value }: WithLine<FilterEntry>| {
        let filter = value.validate(line, protocol)?;
        let unknown = filter.actions.iter().find(|name| !actions.contains_key(*name));
        if let Some(name) = unknown {
            let choice = did_you_mean(name, actions.keys().map(String::as_str));
            return Err(ParseError::at(line, format!("there is no action `{name}`; {choice}")));
        }
        match missing_label_key.filter(|_| filter.rule.masks_values()) {
            Some(why) => Err(ParseError::at(line, why)),
            None => Ok(filter),
        }
    };
    entries.into_iter().map(validate).collect()
}

impl FilterEntry {
    pub(crate) fn is_scoped(&self) -> bool {
        self.paths.is_some() || self.actions.is_some()
    }

    fn validate(self, line: usize, protocol: Option<&Protocol>) -> Result<Filter, ParseError> {
        let refuse = |why: &str| Err(ParseError::at(line, why));
        if self.paths.is_some() && protocol.is_some() {
            return refuse("a `protocol` sends every action to one path; replace `paths` with `actions`");
        }
        if [&self.keep, &self.drop].into_iter().flatten().any(|paths| !(1..=MAX_PATHS).contains(&paths.len()))
        {
            return refuse(&format!(
                "`keep` and `drop` take 1 to {MAX_PATHS} paths; change the list, or leave the key out"
            ));
        }
        let patterns = self.patterns.unwrap_or_default();
        if patterns.len() > MAX_PATTERNS {
            return refuse(&format!("a filter has at most {MAX_PATTERNS} patterns; join some with `|`"));
        }
        let compile = |(name, expression): (&String, &WithLine<String>)| {
            // In TOML, a key that is added after [filter.patterns] lands in that table.
            let compiled = match name.as_str() {
                "paths" | "actions" | "keep" | "drop" | "mask" => {
                    Err("move this key above the table of patterns".into())
                }
                _ => Pattern::new(name, &expression.value),
            };
            compiled.map_err(|why| expression.error(format!("the pattern `{name}`: {why}")))
        };
        let field_paths = |paths: Vec<Text<FieldPath>>| Vec::from_iter(paths.into_iter().map(|path| path.0));
        let mut rule = FilterRule {
            keep: self.keep.map(field_paths),
            drop: self.drop.map(field_paths).unwrap_or_default(),
            masks: self.mask.map(List::into_values).unwrap_or_default(),
            patterns: patterns.iter().map(compile).collect::<Result<_, _>>()?,
        };
        if !rule.removes_fields() && !rule.masks_values() {
            return refuse("this filter removes nothing; add `keep`, `drop`, `mask` or `patterns`");
        }
        if let Some(protocol) = protocol {
            protocol.adapt_filter(&mut rule).map_err(|why| ParseError::at(line, why))?;
        }
        let actions = self.actions.map(List::into_values).unwrap_or_default();
        Ok(Filter {
            paths: self.paths.map(List::into_values).unwrap_or_default(),
            actions: actions.into_iter().map(|name| name.0).collect(),
            rule: rule.into(),
        })
    }
}

impl Filter {
    /// Whether the filter has neither `paths` nor `actions`.
    pub fn matches_everything(&self) -> bool {
        self.paths.is_empty() && self.actions.is_empty()
    }

    /// Describes the responses that the filter matches.
    pub fn scope(&self) -> String {
        let paths = self.paths.iter().map(ToString::to_string);
        let named = Vec::from_iter(paths.chain(self.actions.iter().map(|name| format!("the action {name}"))));
        if named.is_empty() { "every response".into() } else { named.join(", ") }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FilterRule { keep, drop, masks, patterns } = &*self.rule;
        let patterns =
            patterns.iter().map(|pattern| format!("{} = {}", pattern.name(), pattern.expression()));
        let parts: [(&str, Vec<String>); 3] = [
            ("keep only", keep.iter().flatten().map(ToString::to_string).collect()),
            ("drop", drop.iter().map(ToString::to_string).collect()),
            ("mask", masks.iter().map(ToString::to_string).chain(patterns).collect()),
        ];
        let parts = parts.iter().filter(|(_, items)| !items.is_empty());
        let parts = Vec::from_iter(parts.map(|(verb, items)| format!("{verb} {}", items.join(", "))));
        write!(f, "{}: {}", self.scope(), parts.join("; "))
    }
}

impl Connection {
    /// Returns the filters that match a job. `action` is `None` for a raw request.
    pub fn filters_for<'a>(
        &'a self,
        action: Option<(&'a str, &'a Action)>,
        path: &'a Path,
    ) -> impl Iterator<Item = &'a Filter> {
        // A job must not get a filtered action's response by another route. As with classes, two actions on one
        // path differ in their bodies, so each has only its own filters.
        let reaches = move |filtered: &Action| {
            let is_other_route =
                action.is_none_or(|(_, own)| !own.has_path_of(filtered) && self.protocol.is_none());
            is_other_route && super::Route::Action(filtered).matches(path, action.map(|(_, own)| own))
        };
        let names_job = move |name: &String| {
            action.is_some_and(|(own, _)| own == name) || self.actions.get(name).is_some_and(reaches)
        };
        let is_for_admin = action.is_some_and(|(name, _)| !self.actions.contains_key(name));
        self.filters.iter().filter(move |filter| {
            !is_for_admin
                && (filter.matches_everything()
                    || filter.paths.iter().any(|pattern| pattern.matches_loosely(path))
                    || filter.actions.iter().any(names_job))
        })
    }
}
