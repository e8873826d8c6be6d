//! `[postgres]`: the only SQL that a connection can run (LEGATE-SEC-022).

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use legate_allowlist::{Method, PathPattern, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Protocol, ProtocolContext, ProtocolSetup, ProtocolTable};
use crate::connection::action::check_naming;
use crate::connection::flow::Kind;
use crate::connection::input::InputSchema;
use crate::toml_reader::{Json, Text, Word};
use crate::{Action, Class, Period};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_ROWS: u32 = 1000;
/// Each call opens a database session, and a server has few of those.
const DEFAULT_CONCURRENCY: u32 = 4;

/// A PostgreSQL database, for `protocol = "postgres"`. The platform can run only the queries in this table,
/// and never sends SQL. The connection needs `kind = "basic_auth"` and one `tcp://` origin. The server must
/// support TLS.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PostgresTable {
    /// The name of the database.
    database: Text<Word>,
    /// How long a query may run, from `"1ms"` to `"5m"`. If a query runs longer, the server cancels it, and
    /// the job fails with the code `timeout` and the reason `query`. A query never gets more time than its
    /// job has left.
    #[schemars(extend("default" = Period(DEFAULT_TIMEOUT)))]
    timeout: Option<Period>,
    /// The most rows that a query returns. If there are more, the result has the first rows and
    /// `"truncated": true`.
    #[schemars(extend("default" = DEFAULT_ROWS))]
    max_rows: Option<NonZeroU32>,
    /// The queries that a job may call by name, with one `[postgres.queries.NAME]` table for each.
    queries: BTreeMap<String, QueryEntry>,
}

/// A query, which a job calls as a read action. It runs in its own session, in a read-only transaction that
/// is rolled back. The name has up to 64 lower-case letters, digits and underscores, and starts with a
/// letter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct QueryEntry {
    /// What the query does, for people and for models. It has 1 to 500 characters.
    description: String,
    /// One `SELECT`, `VALUES` or `WITH` query, with `$1`, `$2` and so on for its parameters. The agent sends
    /// parameters as bound values, and never inserts them into the SQL text.
    sql: String,
    /// The properties of the input that supply `$1`, `$2` and so on, in that order. For example, with
    /// `["team", "since"]`, `$1` is `team` and `$2` is `since`. Each `$N` in the SQL needs a property here,
    /// and the SQL must use every property that you list. If a job leaves a property out, its parameter is
    /// `NULL`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    parameters: Vec<Text<Word>>,
    /// A JSON Schema for the input, with the same rules as the `input` of an action. Each property must be
    /// listed in `parameters`. By default the query takes no input.
    #[schemars(with = "Option<Map<String, Value>>")]
    input: Option<Json>,
}

/// A PostgreSQL database.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Postgres {
    /// The name of the database.
    pub database: String,
    /// How long the server lets a query run.
    pub timeout: Duration,
    /// The most rows that a query returns.
    pub max_rows: u32,
    /// The queries, by name.
    pub queries: BTreeMap<String, Query>,
}

/// One named query.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// The SQL text, without a final semicolon.
    pub sql: String,
    /// The properties of the input that supply `$1`, `$2` and so on.
    pub parameters: Vec<String>,
}

impl ProtocolTable for PostgresTable {
    fn declare(self, context: &ProtocolContext<'_>) -> Result<ProtocolSetup, String> {
        if context.is_for_devices
            || !matches!(context.origins[..], [origin] if origin.scheme() == Scheme::Tcp)
        {
            return Err("it needs one origin, such as origins = [\"tcp://db.corp.example:5432\"]".into());
        }
        if context.kind != Some(Kind::BasicAuth) {
            return Err("it logs in with a `username` and a `password`; write kind = \"basic_auth\"".into());
        }
        let timeout = self.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        // To the server, zero would mean no limit.
        if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout) {
            return Err("write a `timeout` from \"1ms\" to \"5m\"".into());
        }
        let root: PathPattern = "/".parse().map_err(|_| "")?;
        let (mut queries, mut actions) = (BTreeMap::new(), BTreeMap::new());
        for (name, entry) in self.queries {
            let (query, action) =
                entry.validate(&name, &root).map_err(|why| format!("the query `{name}`: {why}"))?;
            queries.insert(name.clone(), query);
            actions.insert(name, action);
        }
        let (database, max_rows) = (self.database.0.0, self.max_rows.map_or(DEFAULT_ROWS, NonZeroU32::get));
        let postgres = Postgres { database, timeout, max_rows, queries };
        Ok(ProtocolSetup {
            concurrency: Some(DEFAULT_CONCURRENCY),
            ..ProtocolSetup::new(Protocol::Postgres(postgres), actions, Method::Get, vec![root])
        })
    }
}

impl QueryEntry {
    fn validate(self, name: &str, root: &PathPattern) -> Result<(Query, Action), String> {
        check_naming(name, &self.description)?;
        let (sql, input) = (
            self.sql.trim().trim_end_matches(';').trim_end().to_owned(),
            InputSchema::new(self.input.map(|input| input.0))?,
        );
        let parameters: Vec<_> = self.parameters.into_iter().map(|word| word.0.0).collect();
        if sql.is_empty() {
            return Err("`sql` is empty; write one SELECT".into());
        }
        if let Some(name) = parameters.iter().find(|name| input.property(name).is_none()) {
            return Err(format!("declare `{name}` among the `properties` of `input`"));
        }
        if let Some(name) = input.properties().find(|name| !parameters.contains(name)) {
            return Err(format!("`{name}` goes nowhere; list it in `parameters`, or remove it"));
        }
        let used = placeholders(&sql);
        if let Some(number) = used.iter().find(|number| !(1..=parameters.len()).contains(number)) {
            return Err(format!(
                "`sql` has ${number}, which has no parameter; name one property in `parameters` for each, from $1"
            ));
        }
        if let Some(number) = (1..=parameters.len()).find(|number| !used.contains(number)) {
            return Err(format!("`sql` has no ${number}; a parameter is written that way, never by name"));
        }
        let action = Action::of_protocol(
            Method::Get,
            root,
            Class::Read,
            &self.description,
            format!("the query {sql:?}"),
            input,
        );
        Ok((Query { sql, parameters }, action))
    }
}

/// Returns the N of each `$N` that is outside strings, identifiers and comments.
fn placeholders(sql: &str) -> BTreeSet<usize> {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    let (mut rest, mut found) = (sql, BTreeSet::new());
    while let Some(first) = rest.chars().next() {
        let tail = &rest[first.len_utf8()..];
        rest = match first {
            '\'' => after(tail, "'"),
            '"' => after(tail, "\""),
            'e' | 'E' if tail.starts_with('\'') => after_escaped_string(&tail[1..]),
            '-' if tail.starts_with('-') => after(tail, "\n"),
            '/' if tail.starts_with('*') => after_comment(&tail[1..]),
            '$' => {
                let (word, beyond) = tail.split_at(tail.find(|c| !is_letter(c)).unwrap_or(tail.len()));
                found.extend(word.parse::<usize>());
                beyond.strip_prefix('$').map_or(beyond, |quoted| after(quoted, &format!("${word}$")))
            }
            _ if is_letter(first) => tail.trim_start_matches(|c| is_letter(c) || c == '$'),
            _ => tail,
        };
    }
    found
}

fn after<'s>(text: &'s str, end: &str) -> &'s str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

fn after_escaped_string(text: &str) -> &str {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c == '\\' || (c == '\'' && chars.as_str().starts_with('\'')) {
            chars.next();
        } else if c == '\'' {
            break;
        }
    }
    chars.as_str()
}

/// Skips the rest of a block comment. PostgreSQL's block comments can be nested.
fn after_comment(text: &str) -> &str {
    let (mut chars, mut depth) = (text.chars(), 1);
    while depth > 0
        && let Some(c) = chars.next()
    {
        match c {
            '/' if chars.as_str().starts_with('*') => depth += 1,
            '*' if chars.as_str().starts_with('/') => depth -= 1,
            _ => continue,
        }
        chars.next();
    }
    chars.as_str()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_placeholder_is_found_only_where_the_server_sees_one() {
        let sql = r#"select $1, '$2''$2', "$3", a$4, $$ $5 $$, $é$ $$ $6 $é$, E'a''\'$7', /* /* */ $8 */ $10::int -- $9"#;
        assert_eq!(Vec::from_iter(super::placeholders(sql)), [1, 10]);
    }
}
