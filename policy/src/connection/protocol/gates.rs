//! What the gates need to know about a protocol, so that no gate names one.

use legate_allowlist::Origin;
use legate_redact::{FilterRule, Format};

use super::{Mcp, Protocol};
use crate::connection::Action;

impl Protocol {
    /// The action called `name`, if it is one that only a local admin may run.
    pub fn admin_action(&self, name: &str) -> Option<&Action> {
        match self {
            Self::Mcp(mcp) => (name == Mcp::LISTING).then_some(&mcp.listing),
            Self::Evm(_) | Self::Postgres(_) => None,
        }
    }

    /// Whether the target may pass an action's input on to a GraphQL server, as an MCP tool can.
    pub fn input_may_reach_graphql(&self) -> bool {
        match self {
            Self::Mcp(_) => true,
            Self::Evm(_) | Self::Postgres(_) => false,
        }
    }

    /// The format of the protocol's results, for filters.
    pub fn result_format(&self) -> Format {
        match self {
            Self::Mcp(_) => Format::ToolResult,
            Self::Evm(_) | Self::Postgres(_) => Format::Json,
        }
    }

    /// Refuses a field path that starts at the wrong level, since it would silently match nothing. Also makes `keep`
    /// keep the fields that say how far a result can be trusted.
    pub(in crate::connection) fn adapt_filter(&self, rule: &mut FilterRule) -> Result<(), String> {
        let mut paths = rule.keep.iter().flatten().chain(&rule.drop).map(|path| path.as_str());
        let starts_with = |path: &str, starts: &[&str]| starts.iter().any(|start| path.starts_with(start));
        let (mistake, always_kept): (_, &[&str]) = match self {
            Self::Postgres(_) => (
                paths.find(|path| !starts_with(path, &["$..", "$.rows.", "$.rows[", "$['rows']", "$[\"rows\"]"])).map(|path| {
                    format!("`{path}` names no column, because the result is a list of rows; write `$.rows[*].COLUMN`")
                }),
                &["$.truncated"],
            ),
            Self::Mcp(_) => (
                paths.find(|path| starts_with(path, &["$.structuredContent"])).map(|path| {
                    format!("`{path}` matches nothing, because `$` is already the tool's data; take `.structuredContent` out")
                }),
                &[],
            ),
            Self::Evm(_) => (None, &["$.trust", "$.chain_id"]),
        };
        if let Some(keep) = &mut rule.keep {
            keep.extend(always_kept.iter().filter_map(|path| path.parse().ok()));
        }
        mistake.map_or(Ok(()), Err)
    }

    /// Whether a request to `origin` needs the secret `field`. An EVM node does not need another node's key.
    pub fn needs_secret_at(&self, field: &str, origin: &Origin) -> bool {
        match self {
            Self::Evm(evm) => {
                let mut users = evm.nodes.iter().filter(|node| node.names(field)).peekable();
                users.peek().is_none() || users.any(|node| node.origin == *origin)
            }
            Self::Mcp(_) | Self::Postgres(_) => true,
        }
    }
}
