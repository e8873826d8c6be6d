//! `[graphql]`: which GraphQL operations a job may run, and their classes (LEGATE-SEC-028).

use std::collections::{BTreeMap, BTreeSet};

use legate_allowlist::{Path, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Class;
use crate::toml_reader::{List, ParseError, Text, WithLine, Word};

/// The standard introspection query is 15 fields deep.
const DEFAULT_MAX_DEPTH: u32 = 20;
const HIGHEST_MAX_DEPTH: u32 = 64;

/// Makes the agent parse each GraphQL request, and class it by its operation and its root fields. A query is a
/// read. A request that the agent cannot judge is refused. A proposal cannot add, change or remove this table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GraphqlTable {
    /// The paths at which the target serves GraphQL, such as `/graphql`. A GraphQL request to any other path
    /// is refused.
    paths: List<Text<PathPattern>>,
    /// The root fields that a query or a subscription may select. By default, every root field is allowed. An
    /// empty list, `[]`, allows no query. To allow introspection, list `__schema` and `__type`.
    queries: Option<Vec<Text<Word>>>,
    /// The class of each mutation, by its root field, as in `{ addComment = "write_reversible" }`. Any other
    /// mutation is `write_irreversible`.
    #[serde(default)]
    mutations: BTreeMap<String, Class>,
    /// The class of each persisted query, which is a GraphQL document that the server has stored. Name the
    /// document by its id or its SHA-256, as in `{ "8d1f…" = "read" }`. The agent cannot see a stored
    /// document, so read each document yourself before you give it a class. The agent refuses a request for a
    /// stored document that is not listed here.
    #[serde(default)]
    persisted_queries: BTreeMap<String, Class>,
    /// How deeply an operation may nest its fields, from 1 to 64. Fields inside fragments count.
    #[schemars(extend("default" = DEFAULT_MAX_DEPTH))]
    max_depth: Option<u32>,
}

/// The validated `[graphql]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Graphql {
    /// The paths at which the target serves GraphQL.
    pub paths: Vec<PathPattern>,
    /// The root fields that a query may select. `None` allows every field.
    pub queries: Option<BTreeSet<String>>,
    /// The classes of the mutations that the file lists.
    pub mutations: BTreeMap<String, Class>,
    /// The classes of the stored documents that a job may run.
    pub persisted_queries: BTreeMap<String, Class>,
    /// How deeply an operation may nest its fields.
    pub max_depth: u32,
}

impl GraphqlTable {
    pub(super) fn validate(WithLine { line, value: table }: WithLine<Self>) -> Result<Graphql, ParseError> {
        let graphql = Graphql {
            paths: table.paths.into_values(),
            queries: table.queries.map(|names| names.into_iter().map(|name| name.0.0).collect()),
            mutations: table.mutations,
            persisted_queries: table.persisted_queries,
            max_depth: table.max_depth.unwrap_or(DEFAULT_MAX_DEPTH),
        };
        let refuse = |why: String| Err(ParseError::at(line, format!("[graphql]: {why}")));
        let is_field = |name: &&String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if let Some(name) =
            graphql.queries.iter().flatten().chain(graphql.mutations.keys()).find(|name| !is_field(name))
        {
            return refuse(format!(
                "`{name}` is not a root field; write one name, with no wildcard, dot or arguments"
            ));
        }
        if let Some((name, _)) = graphql.mutations.iter().find(|(_, class)| **class == Class::Read) {
            return refuse(format!("the mutation `{name}` cannot be a read; write \"write_reversible\""));
        }
        if !(1..=HIGHEST_MAX_DEPTH).contains(&graphql.max_depth) {
            return refuse(format!("set `max_depth` from 1 to {HIGHEST_MAX_DEPTH}"));
        }
        Ok(graphql)
    }
}

impl Graphql {
    /// Whether a request to `path` must be parsed as GraphQL. This holds for any spelling of `paths`.
    pub fn is_served_at(&self, path: &Path) -> bool {
        self.paths.iter().any(|pattern| pattern.matches_loosely(path))
    }

    /// Returns the class of the mutation with this root field.
    pub fn class_of_mutation(&self, field: &str) -> Class {
        self.mutations.get(field).copied().unwrap_or(Class::WriteIrreversible)
    }
}
