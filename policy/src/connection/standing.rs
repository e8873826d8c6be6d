//! `[[standing]]`: a recorded yes for some reversible writes (LEGATE-SEC-005).

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use legate_allowlist::{Method, PathPattern, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use super::quiet_hours::QuietHours;
use super::target::Target;
use super::{Action, Class, Connection, Scope};
use crate::reading::{List, Text, Word, did_you_mean};
use crate::{Moment, Rate};

/// It needs `actions`, or both `methods` and `paths`, so that a forgotten line never approves everything.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [{ "required": ["actions"] }, { "required": ["methods", "paths"] }]))]
pub(super) struct StandingEntry {
    actions: Option<List<Text<Word>>>,
    methods: Option<List<Text<Method>>>,
    paths: Option<List<Text<PathPattern>>>,
    /// Whom it is for.
    consumers: Option<List<Text<Word>>>,
    expires: Option<Moment>,
    quiet_hours: Option<QuietHours>,
    target: Option<Target>,
    limit: Option<Rate>,
}

/// One approval.
#[derive(Debug, PartialEq, Eq)]
pub struct Standing {
    actions: Option<Vec<String>>,
    scope: Scope,
    consumers: Option<Vec<String>>,
    expires: Option<Timestamp>,
    quiet_hours: Option<QuietHours>,
    target: Option<Target>,
    limit: Option<Rate>,
}

/// A reversible write, as standing approvals see it.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are the job's own")]
pub struct Write<'a> {
    pub consumer: &'a str,
    pub action: Option<&'a str>,
    pub method: Method,
    pub url: &'a RequestUrl,
    pub content_types: Vec<&'a str>,
    pub body: &'a [u8],
    pub now: Timestamp,
}

/// What the standing approvals say of a write.
#[derive(Debug)]
pub enum Opinion<'a> {
    /// Yes, within the limits of all of these: the first that covers it, and any before that one
    /// that cover another spelling of its path.
    Approved(Vec<&'a Standing>),
    /// Its path and its body do not name the same target, so nobody should be asked either.
    Contradictory,
    /// None covers it.
    None,
}

impl StandingEntry {
    pub(super) fn validate(
        self,
        known: &BTreeMap<String, Action>,
        has_protocol: bool,
    ) -> Result<Standing, String> {
        if has_protocol && self.actions.is_none() {
            return Err("a `protocol` sends every action to one path, so this would approve them all; name them in `actions`".into());
        }
        let names =
            |list: List<Text<Word>>| list.into_values().into_iter().map(|word| word.0).collect::<Vec<_>>();
        let actions = self.actions.map(names);
        for name in actions.iter().flatten() {
            match known.get(name).map(|action| action.class) {
                Some(Class::WriteReversible) => {}
                Some(Class::Read) => {
                    return Err(format!("`{name}` is a read, and needs no approval; take it out"));
                }
                Some(Class::WriteIrreversible) => {
                    return Err(format!(
                        "`{name}` is irreversible, so it always needs a person; take it out"
                    ));
                }
                None => {
                    return Err(format!(
                        "there is no action `{name}`; {}",
                        did_you_mean(name, known.keys().map(String::as_str))
                    ));
                }
            }
        }
        for (key, is_given) in [("methods", self.methods.is_some()), ("paths", self.paths.is_some())] {
            if actions.is_none() && !is_given {
                return Err(format!("the key `{key}` is missing; add it, or name `actions`"));
            }
        }
        Ok(Standing {
            actions,
            scope: Scope::new(self.methods, self.paths),
            consumers: self.consumers.map(names),
            expires: self.expires.map(|moment| moment.0),
            quiet_hours: self.quiet_hours,
            target: self.target,
            limit: self.limit,
        })
    }
}

impl Standing {
    /// A cap on the writes that it approves.
    pub fn limit(&self) -> Option<Rate> {
        self.limit
    }

    /// Names the approval by what it covers, so that its count survives edits to its limit and its times.
    pub fn identity(&self) -> String {
        let join = |items: Vec<String>| items.join(", ");
        let parts = [
            self.actions.clone().map(join),
            self.scope.methods.as_ref().map(|methods| join(methods.iter().map(Method::to_string).collect())),
            self.scope.paths.as_ref().map(|paths| join(paths.iter().map(PathPattern::to_string).collect())),
            self.target.as_ref().map(|target| format!("on {}", join(target.is.to_vec()))),
            self.consumers.clone().map(|consumers| format!("for {}", join(consumers))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// Whether some job could have it for the action `name` or, with none, for a raw request.
    pub fn may_cover(&self, action: Option<(&String, &Action)>) -> bool {
        let Some((name, action)) = action else { return self.actions.is_none() };
        self.actions.as_ref().is_none_or(|names| names.contains(name)) && self.scope.has_method(action.method)
    }

    fn covers(&self, write: &Write<'_>, matches: fn(&PathPattern, &legate_allowlist::Path) -> bool) -> bool {
        let lists = |names: &Option<Vec<String>>, name: Option<&str>| {
            names.as_ref().is_none_or(|names| names.iter().any(|listed| Some(listed.as_str()) == name))
        };
        lists(&self.actions, write.action)
            && lists(&self.consumers, Some(write.consumer))
            && self.scope.has_method(write.method)
            && self.scope.has_path(write.url.path(), matches)
            && self.expires.is_none_or(|expires| write.now < expires)
            && !self.quiet_hours.as_ref().is_some_and(|hours| hours.cover(write.now))
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity())?;
        self.target.iter().try_for_each(|Target { path_segment, body_field, .. }| {
            write!(f, " (path segment {path_segment}, and `{body_field}` in the body)")
        })?;
        match self.limit {
            Some(limit) => write!(f, ", up to {limit}")?,
            None => f.write_str(", with no limit")?,
        }
        self.quiet_hours.iter().try_for_each(|hours| write!(f, ", but not {hours}"))?;
        self.expires.iter().try_for_each(|expires| write!(f, ", until {expires}"))
    }
}

impl Connection {
    /// Its standing approvals, in the file's order.
    pub fn standing(&self) -> &[Standing] {
        &self.standing
    }

    /// Whether some job could run the action `name` with nobody asked.
    pub fn may_run_unattended(&self, name: &str) -> bool {
        self.actions.get_key_value(name).is_some_and(|(name, action)| match action.class {
            Class::Read => true,
            Class::WriteReversible => {
                self.standing.iter().any(|standing| standing.may_cover(Some((name, action))))
            }
            Class::WriteIrreversible => false,
        })
    }

    /// What they say of `write`.
    pub fn opinion_on(&self, write: &Write<'_>) -> Opinion<'_> {
        let mut binding = Vec::new();
        for standing in
            self.standing.iter().filter(|standing| standing.covers(write, PathPattern::matches_loosely))
        {
            match standing.target.as_ref().map(|target| (target, target.named_by(write, &self.credential))) {
                Some((_, None)) => return Opinion::Contradictory,
                Some((target, Some(named))) if !target.is.contains(&named) => continue,
                _ => binding.push(standing),
            }
            if standing.covers(write, PathPattern::matches) {
                return Opinion::Approved(binding);
            }
        }
        Opinion::None
    }
}
