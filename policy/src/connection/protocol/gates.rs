//! What the gates need to know about a protocol, so that no gate names one.

use legate_allowlist::Origin;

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
