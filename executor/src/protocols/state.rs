//! What the protocols remember between jobs. Every job that uses this state passes the gates itself. The
//! state is dropped when the connection changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use legate_egress::ConnectionKey;
use legate_policy::{Connection, Policy};
use parking_lot::Mutex;

use super::evm::History;
use super::mcp::KeptSession;
use super::postgres::IdleSessions;
use crate::current::is_current;

#[derive(Default)]
pub(crate) struct ProtocolState {
    by_connection: Mutex<HashMap<ConnectionKey, PerConnection>>,
    pub(super) postgres: IdleSessions,
}

#[derive(Default)]
pub(super) struct PerConnection {
    pub(super) changed_tools: Vec<String>,
    /// The MCP servers that need `initialize`.
    pub(super) older_mcp_servers: HashSet<legate_allowlist::Origin>,
    /// The idle MCP sessions, oldest first.
    pub(super) mcp_sessions: Vec<KeptSession>,
    /// The chain history of each EVM node, by the node's name.
    pub(super) chains: HashMap<String, History>,
}

impl ProtocolState {
    pub(super) fn with<T>(
        &self,
        connection: &Arc<Connection>,
        work: impl FnOnce(&mut PerConnection) -> T,
    ) -> T {
        work(self.by_connection.lock().entry(ConnectionKey(connection.clone())).or_default())
    }

    pub(crate) fn drop_outdated(&self, policy: &Policy) {
        self.by_connection.lock().retain(|connection, _| is_current(&connection.0, policy));
        self.postgres.close(|connection| !is_current(&connection.0, policy));
    }

    /// Forgets the idle sessions of each connection that `is_chosen`.
    pub(crate) fn close_sessions(&self, is_chosen: impl Fn(&Connection) -> bool) {
        self.postgres.close(|connection| is_chosen(&connection.0));
        for (_, state) in
            self.by_connection.lock().iter_mut().filter(|(connection, _)| is_chosen(&connection.0))
        {
            state.mcp_sessions.clear();
        }
    }

    pub(crate) fn changed_tools(&self) -> BTreeMap<String, Vec<String>> {
        let states = self.by_connection.lock();
        let changed = states.iter().filter(|(_, state)| !state.changed_tools.is_empty());
        changed.map(|(connection, state)| (connection.0.name.clone(), state.changed_tools.clone())).collect()
    }
}
