//! What the protocols remember between jobs. None of it grants anything, and it ends with the connection's file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use legate_policy::{Connection, Policy};
use parking_lot::Mutex;

use super::evm::History;
use crate::current::is_current;
use legate_egress::ConnectionKey;

#[derive(Default)]
pub(crate) struct ProtocolState(Mutex<HashMap<ConnectionKey, ConnectionState>>);

#[derive(Default)]
pub(super) struct ConnectionState {
    pub(super) changed_tools: Vec<String>,
    /// By the node's name.
    pub(super) chains: HashMap<String, History>,
}

impl ProtocolState {
    pub(super) fn with<T>(
        &self,
        connection: &Arc<Connection>,
        work: impl FnOnce(&mut ConnectionState) -> T,
    ) -> T {
        work(self.0.lock().entry(ConnectionKey(connection.clone())).or_default())
    }

    pub(crate) fn drop_withdrawn(&self, policy: &Policy) {
        self.0.lock().retain(|connection, _| is_current(&connection.0, policy));
    }

    pub(crate) fn changed_tools(&self) -> BTreeMap<String, Vec<String>> {
        let notes = self.0.lock();
        let changed = notes.iter().filter(|(_, state)| !state.changed_tools.is_empty());
        changed.map(|(connection, state)| (connection.0.name.clone(), state.changed_tools.clone())).collect()
    }
}
