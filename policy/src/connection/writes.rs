//! Which requests are writes, and which writes have a standing yes (LEGATE-SEC-005).

use legate_allowlist::{Method, Path, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Connection, Scope};
use crate::Rate;

/// What a request risks, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// It changes nothing.
    Read,
    /// It changes something that can be put back.
    WriteReversible,
    /// It cannot be undone, so no standing approval covers it.
    WriteIrreversible,
}

impl Class {
    /// The word in files and in the audit record.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::WriteReversible => "write_reversible",
            Self::WriteIrreversible => "write_irreversible",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Classify {
    pub(super) scope: Scope,
    pub(super) class: Class,
}

/// A recorded yes for some reversible writes.
#[derive(Debug, PartialEq, Eq)]
pub struct Standing {
    pub(super) scope: Scope,
    pub(super) limit: Option<Rate>,
}

impl Standing {
    /// A cap on the writes that it approves.
    pub fn limit(&self) -> Option<Rate> {
        self.limit
    }

    /// Names the approval by what it covers, so that its count survives edits elsewhere in the file.
    pub fn identity(&self) -> String {
        let methods = self.scope.methods.iter().flatten().map(Method::to_string);
        let paths = self.scope.paths.iter().flatten().map(PathPattern::to_string);
        methods.chain(paths).collect::<Vec<_>>().join(" ")
    }
}

impl Connection {
    /// The strictest class that the request could have.
    ///
    /// An entry can make a request milder only by matching the path as it is written. It makes one
    /// stricter under any spelling that a server might read as the same path.
    pub fn classify(&self, method: Method, path: &Path) -> Class {
        let strictest = |method, matches: fn(&PathPattern, &Path) -> bool| {
            let applies =
                |entry: &&Classify| entry.scope.has_method(method) && entry.scope.has_path(path, matches);
            self.classify.iter().filter(applies).map(|entry| entry.class).max()
        };
        let usual =
            if matches!(method, Method::Get | Method::Head) { Class::Read } else { Class::WriteReversible };
        let as_written = strictest(method, PathPattern::matches).unwrap_or(usual);
        // Servers answer HEAD by running the handler for GET.
        let handled_as = if method == Method::Head { Method::Get } else { method };
        let in_any_spelling =
            [method, handled_as].map(|method| strictest(method, PathPattern::matches_loosely));
        in_any_spelling.into_iter().flatten().fold(as_written, Class::max)
    }

    /// The approvals whose limits a write must stay within, or none if no approval covers it: the first
    /// that covers it, and any before that one that cover another spelling of its path.
    pub fn standing_approvals(&self, method: Method, path: &Path) -> Vec<&Standing> {
        let covers = |standing: &Standing, matches| {
            standing.scope.has_method(method) && standing.scope.has_path(path, matches)
        };
        let Some(first) = self.standing.iter().position(|standing| covers(standing, PathPattern::matches))
        else {
            return Vec::new();
        };
        self.standing[..=first]
            .iter()
            .filter(|standing| covers(standing, PathPattern::matches_loosely))
            .collect()
    }
}
