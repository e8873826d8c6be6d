//! `[[standing]]`: approvals that are given in advance, for some reversible writes (LEGATE-SEC-005).

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use legate_allowlist::{Method, PathPattern, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use super::quiet_hours::QuietHours;
use super::standing_target::Target;
use super::{Action, Class, Connection, Scope};
use crate::toml_reader::{List, Text, Word, did_you_mean};
use crate::{Moment, Rate};

/// A standing approval lets some reversible writes run without asking a person. An entry needs `actions`, or
/// both `methods` and `paths`, so that a forgotten line never approves everything. All keys that are given
/// must match. The first entry that covers a write decides.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [{ "required": ["actions"] }, { "required": ["methods", "paths"] }]))]
pub(super) struct StandingEntry {
    /// The actions that the approval covers. Each must have the class `write_reversible`. If the connection
    /// has a `protocol`, every standing approval needs `actions`.
    actions: Option<List<Text<Word>>>,
    /// The HTTP methods that the approval covers. The key is required unless the entry has `actions`.
    methods: Option<List<Text<Method>>>,
    /// The paths that the approval covers. `*` stands for one whole segment, and a final `**` stands for the
    /// rest of the path. The key is required unless the entry has `actions`.
    paths: Option<List<Text<PathPattern>>>,
    /// The consumers that the approval is for. By default it is for every consumer. The control plane names
    /// the consumer in each job, and the agent cannot verify that name.
    consumers: Option<List<Text<Word>>>,
    /// When the approval ends, by the agent's clock. Write a date such as `2027-03-31`, which means the start
    /// of that day in UTC, or a time with its offset. By default the approval never ends.
    expires: Option<Moment>,
    /// The hours of each day during which the approval does not apply, with a time zone. An example is
    /// `"22:00-07:00 Europe/Berlin"`.
    quiet_hours: Option<QuietHours>,
    /// Limits the approval to certain objects, such as tickets, by their ids. A write must name the same id
    /// in both its path and its body.
    target: Option<Target>,
    /// A rate limit on writes in a rolling window, such as `"20/1h"`. The limit applies to all replicas
    /// together, and each replica gets a share. The count survives a restart. By default there is no limit.
    limit: Option<Rate>,
}

/// A standing approval: one validated entry of `[[standing]]`.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the keys of the entry")]
#[non_exhaustive]
pub struct StandingApproval {
    pub actions: Option<Vec<String>>,
    pub scope: Scope,
    pub consumers: Option<Vec<String>>,
    pub expires: Option<Timestamp>,
    pub quiet_hours: Option<QuietHours>,
    pub target: Option<Target>,
    limit: Option<Rate>,
}

/// A reversible write, with the facts that standing approvals are matched against.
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

/// The result of matching a write against a connection's standing approvals.
#[derive(Debug)]
pub enum Opinion<'a> {
    /// The write is approved, subject to the limits of all these approvals. The last one covers the write.
    /// The earlier ones cover a variant of the write's path.
    Approved(Vec<&'a StandingApproval>),
    /// The path and the body do not name the same target. The write is refused, and no person is asked.
    Contradictory,
    /// No standing approval covers the write.
    None,
}

impl StandingEntry {
    pub(super) fn validate(
        self,
        known: &BTreeMap<String, Action>,
        has_protocol: bool,
    ) -> Result<StandingApproval, String> {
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
                    return Err(format!("`{name}` is a read, and needs no approval; remove it"));
                }
                Some(Class::WriteIrreversible) => {
                    return Err(format!("`{name}` is irreversible, so it always needs a person; remove it"));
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
        Ok(StandingApproval {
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

impl StandingApproval {
    /// Returns the rate limit on the writes that this approval covers.
    pub fn limit(&self) -> Option<Rate> {
        self.limit
    }

    /// Returns whether `expires` has passed, by the local clock.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| end <= Timestamp::now())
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

    /// Returns whether this approval could cover some call of `action`. `None` stands for a raw request.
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

impl fmt::Display for StandingApproval {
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
    /// Returns the standing approvals, in the order of the file.
    pub fn standing(&self) -> &[StandingApproval] {
        &self.standing
    }

    /// Returns whether some job could run the action `name` without a person's approval.
    pub fn may_run_unattended(&self, name: &str) -> bool {
        self.actions.get_key_value(name).is_some_and(|(name, action)| match action.class {
            Class::Read => true,
            Class::WriteReversible => {
                self.approvals_in_force().any(|standing| standing.may_cover(Some((name, action))))
            }
            Class::WriteIrreversible => false,
        })
    }

    /// Returns the standing approvals that have not expired.
    pub fn approvals_in_force(&self) -> impl Iterator<Item = &StandingApproval> {
        self.standing.iter().filter(|standing| !standing.has_expired())
    }

    /// Returns the methods with which a raw request could be a write that runs without a person's approval.
    pub fn unattended_write_methods(&self) -> Vec<Method> {
        let is_covered = |method| {
            self.approvals_in_force()
                .any(|standing| standing.may_cover(None) && standing.scope.has_method(method))
        };
        let methods =
            Method::ALL.into_iter().filter(|&method| self.takes_raw_http && self.allows_method(method));
        methods.filter(|&method| self.may_be_write(method) && is_covered(method)).collect()
    }

    /// Matches `write` against the standing approvals.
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
