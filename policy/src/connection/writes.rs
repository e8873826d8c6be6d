//! Which requests are writes (LEGATE-SEC-005).

use std::collections::BTreeSet;

use legate_allowlist::{Method, Path, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Connection, Scope};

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
    /// From the mildest to the strictest.
    pub const ALL: [Self; 3] = [Self::Read, Self::WriteReversible, Self::WriteIrreversible];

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
pub struct Classify {
    pub scope: Scope,
    pub class: Class,
}

impl Connection {
    /// The strictest class that the request could have.
    ///
    /// An entry can make a request milder only by matching the path as it is written. It makes one
    /// stricter under any spelling that a server might read as the same path.
    fn classify(&self, method: Method, path: &Path) -> Class {
        let as_written = self.strictest(method, path, PathPattern::matches).unwrap_or(usual_class(method));
        self.strictest_in_any_spelling(method, path).fold(as_written, Class::max)
    }

    /// The class of a job that names `action`, or of a raw request. Any other action whose path the
    /// request could be read as makes it stricter, and none makes a raw request milder.
    pub fn class_of(&self, action: Option<&Action>, method: Method, path: &Path) -> Class {
        let runs = |handled: Method| handled == method || (handled, method) == (Method::Get, Method::Head);
        // Two actions on one path differ in their bodies, so each keeps its own class.
        let is_other = |other: &&Action| action.is_none_or(|action| action.pattern != other.pattern);
        let others = self.actions.values().filter(is_other);
        let others = others.filter(|other| runs(other.method) && other.pattern.matches_loosely(path));
        let own = match action {
            Some(action) => self.strictest_in_any_spelling(method, path).fold(action.class, Class::max),
            None => self.classify(method, path),
        };
        others.map(|other| other.class).fold(own, Class::max)
    }

    /// The class of `action` with ordinary parameters, which `[[classify]]` may have made stricter.
    pub fn usual_class_of(&self, action: &Action) -> Class {
        let example = action.pattern.shared_example(&action.pattern);
        example.map_or(action.class, |path| self.class_of(Some(action), action.method, &path))
    }

    /// Requests that the file sets apart as writes, one for each action and each method and path of `[[classify]]`.
    pub fn named_writes(&self) -> Vec<(Method, &PathPattern, Class)> {
        let mut writes: Vec<_> =
            self.actions.values().map(|action| (action.method, &action.pattern, action.class)).collect();
        for Classify { scope, class } in &self.classify {
            let methods = scope.methods.as_deref().unwrap_or(&Method::ALL);
            let paths = scope.paths.iter().flatten();
            writes.extend(paths.flat_map(|path| methods.iter().map(move |&method| (method, path, *class))));
        }
        writes.retain(|(.., class)| *class != Class::Read);
        writes
    }

    /// Each class that a job on it can have, mildest first.
    pub fn classes(&self) -> BTreeSet<Class> {
        let raw = Method::ALL.into_iter().filter(|&method| self.allows_method(method)).map(usual_class);
        let raw = raw.chain(self.classify.iter().map(|entry| entry.class)).filter(|_| self.takes_raw_http);
        raw.chain(self.actions.values().map(|action| self.usual_class_of(action))).collect()
    }

    fn strictest(
        &self,
        method: Method,
        path: &Path,
        matches: fn(&PathPattern, &Path) -> bool,
    ) -> Option<Class> {
        let applies =
            |entry: &&Classify| entry.scope.has_method(method) && entry.scope.has_path(path, matches);
        self.classify.iter().filter(applies).map(|entry| entry.class).max()
    }

    fn strictest_in_any_spelling(&self, method: Method, path: &Path) -> impl Iterator<Item = Class> {
        // Servers answer HEAD by running the handler for GET.
        let handled_as = if method == Method::Head { Method::Get } else { method };
        [method, handled_as]
            .into_iter()
            .filter_map(|method| self.strictest(method, path, PathPattern::matches_loosely))
    }
}

fn usual_class(method: Method) -> Class {
    if matches!(method, Method::Get | Method::Head) { Class::Read } else { Class::WriteReversible }
}
