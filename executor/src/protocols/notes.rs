//! What the protocols remember between jobs. None of it grants anything, and it ends with the connection's file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use legate_policy::{Connection, Policy};
use parking_lot::Mutex;

use super::evm::History;
use crate::gates::grant;
use crate::pool::SameConnection;

#[derive(Default)]
pub(crate) struct Notes(Mutex<HashMap<SameConnection, Noted>>);

#[derive(Default)]
pub(super) struct Noted {
    pub(super) changed_tools: Vec<String>,
    /// By the node's name.
    pub(super) chains: HashMap<String, History>,
}

impl Notes {
    pub(super) fn with<T>(&self, connection: &Arc<Connection>, work: impl FnOnce(&mut Noted) -> T) -> T {
        work(self.0.lock().entry(SameConnection(connection.clone())).or_default())
    }

    pub(crate) fn drop_withdrawn(&self, policy: &Policy) {
        self.0.lock().retain(|connection, _| grant::is_current(&connection.0, policy));
    }

    pub(crate) fn changed_tools(&self) -> BTreeMap<String, Vec<String>> {
        let notes = self.0.lock();
        let changed = notes.iter().filter(|(_, noted)| !noted.changed_tools.is_empty());
        changed.map(|(connection, noted)| (connection.0.name.clone(), noted.changed_tools.clone())).collect()
    }
}
