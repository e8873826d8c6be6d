//! A connection's `protocol`: what it speaks in place of plain HTTP (LEGATE-SEC-022).
//!
//! A protocol is one module that implements [`Table`], and one line of `protocols!`.

mod evm;
mod gates;
mod mcp;
mod postgres;

use std::collections::BTreeMap;

use legate_allowlist::{Method, Origin, PathPattern};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;

pub use self::evm::{Evm, EvmMethod, Node, Pinning, Trust};
pub use self::mcp::{Mcp, Tool};
pub use self::postgres::{Postgres, Query};
use super::Action;
use super::flow::Kind;
use crate::reading::{At, Fault, Source, did_you_mean};
use crate::{Problem, Template};

macro_rules! protocols {
    ($($name:literal => $variant:ident, $table:ty;)*) => {
        /// What a connection speaks. Its jobs can only name actions.
        #[derive(Debug, PartialEq, Eq)]
        #[allow(clippy::large_enum_variant, reason = "a connection has one")]
        pub enum Protocol {
            $(#[doc = concat!("`", $name, "`")] $variant($variant),)*
        }

        impl Protocol {
            /// The values of `protocol`. Each also names a table of the file, and a feature of the agent.
            pub const NAMES: &[&str] = &[$($name),*];

            /// Its own among [`Self::NAMES`].
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)* }
            }

            fn read(name: &At<String>, source: &Source, around: &Around<'_>) -> Result<Declared, Problem> {
                match name.value.as_str() {
                    $($name => declare::<$table>(name, source, around),)*
                    other => Err(source.problem(name.fault(format!(
                        "`{other}` is no protocol; {}", did_you_mean(other, Self::NAMES.iter().copied())
                    )))),
                }
            }

            pub(crate) fn table_schemas(generator: &mut SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
                vec![$(($name, generator.subschema_for::<$table>())),*]
            }
        }
    };
}

protocols! {
    "evm" => Evm, evm::EvmTable;
    "mcp" => Mcp, mcp::McpTable;
    "postgres" => Postgres, postgres::PostgresTable;
}

/// Each would widen or reclass requests that only the protocol makes.
const OF_PLAIN_HTTP: [&str; 9] = [
    "methods",
    "paths",
    "query_keys",
    "request_headers",
    "response_headers",
    "classify",
    "actions",
    "checks",
    "raw_http",
];

/// The table of a file that is named after its protocol.
trait Table: DeserializeOwned + JsonSchema {
    fn declare(self, around: &Around<'_>) -> Result<Declared, String>;
}

/// The rest of the file.
pub(super) struct Around<'a> {
    pub(super) kind: Option<Kind>,
    pub(super) origins: Vec<&'a Origin>,
    pub(super) is_for_devices: bool,
}

/// What a protocol makes of its connection.
pub(super) struct Declared {
    pub(super) protocol: Protocol,
    pub(super) actions: BTreeMap<String, Action>,
    /// Every request that it makes is within these.
    pub(super) method: Method,
    pub(super) paths: Vec<PathPattern>,
    /// Unless the file has `origins` of its own.
    pub(super) origins: Vec<Origin>,
    /// What it places itself, each for one origin only.
    pub(super) placed: Vec<(Origin, Template)>,
    /// Unless the file says.
    pub(super) concurrency: Option<u32>,
    pub(super) test: Option<&'static str>,
    /// For the admin's review.
    pub(super) remarks: Vec<String>,
}

impl Declared {
    fn new(
        protocol: Protocol,
        actions: BTreeMap<String, Action>,
        method: Method,
        paths: Vec<PathPattern>,
    ) -> Self {
        Self {
            protocol,
            actions,
            method,
            paths,
            origins: Vec::new(),
            placed: Vec::new(),
            concurrency: None,
            test: None,
            remarks: Vec::new(),
        }
    }

    pub(super) fn read(
        name: Option<&At<String>>,
        source: &Source,
        around: &Around<'_>,
    ) -> Result<Option<Self>, Problem> {
        let own = name.map(|name| name.value.as_str());
        for key in source.table()?.keys() {
            let (line, key) = (source.line_of(key.span().start), key.get_ref().as_ref());
            let fault = match own {
                Some(own) if OF_PLAIN_HTTP.contains(&key) => {
                    format!("`{key}` is for plain HTTP, and `{own}` makes its own requests; take it out")
                }
                None if Protocol::NAMES.contains(&key) => {
                    format!("[{key}] needs the line protocol = \"{key}\", above the first [section]")
                }
                Some(own)
                    if Protocol::NAMES.contains(&key) && Protocol::NAMES.contains(&own) && own != key =>
                {
                    format!("[{key}] belongs to another `protocol`; take it out")
                }
                _ => continue,
            };
            return Err(source.problem(Fault::at(line, fault)));
        }
        name.map(|name| Protocol::read(name, source, around)).transpose()
    }
}

fn declare<T: Table>(name: &At<String>, source: &Source, around: &Around<'_>) -> Result<Declared, Problem> {
    let missing =
        || source.problem(name.fault(format!("this protocol needs its table; add [{}]", name.value)));
    let At { line, value } = source.parse_only::<T>(&name.value)?.ok_or_else(missing)?;
    value.declare(around).map_err(|why| source.problem(Fault::at(line, format!("[{}]: {why}", name.value))))
}
