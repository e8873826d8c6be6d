//! Whether a connection that a job holds is still the one in force (LEGATE-SEC-015).

use std::sync::Arc;

use legate_policy::{Connection, ConnectionState, Policy};

/// Whether `policy` still holds this version of the connection, and the connection has not expired.
pub(crate) fn is_current(connection: &Arc<Connection>, policy: &Policy) -> bool {
    matches!(policy.connection_state(&connection.name), Some(ConnectionState::Approved(now)) if Arc::ptr_eq(now, connection))
        && !connection.has_expired()
}
