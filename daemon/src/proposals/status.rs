//! The status of each connection name, from the connection files and the pending proposals together.

use std::collections::BTreeMap;
use std::sync::Arc;

use legate_policy::{Connection, ConnectionState, Policy};

use super::{PendingProposal, Proposals};

/// The grant and the pending proposal that exist under one connection name.
#[derive(Default)]
pub struct ConnectionStatus<'a> {
    /// What the connection's file says, if there is a file.
    pub grant: Option<&'a ConnectionState>,
    /// The proposal that waits for review.
    pub waiting: Option<&'a PendingProposal>,
}

impl<'a> ConnectionStatus<'a> {
    /// Returns the approved connection, even if it has expired.
    pub fn connection(&self) -> Option<&'a Arc<Connection>> {
        if let Some(ConnectionState::Approved(connection)) = self.grant { Some(connection) } else { None }
    }

    /// Returns `approved`, `expired`, `revoked` or `pending`.
    pub fn label(&self) -> &'static str {
        match self.grant {
            Some(ConnectionState::Approved(connection)) if connection.has_expired() => "expired",
            Some(ConnectionState::Approved(_)) => "approved",
            Some(ConnectionState::Revoked) => "revoked",
            None => "pending",
        }
    }
}

/// Returns the status of every name that has a connection file or a proposal.
///
/// A proposal does not count as pending if the files already approve it or revoke its name. That happens when
/// the files are managed in Git.
pub fn connection_statuses<'a>(
    policy: &'a Policy,
    proposals: &'a Proposals,
) -> BTreeMap<&'a str, ConnectionStatus<'a>> {
    let granted = |(name, grant)| (name, ConnectionStatus { grant: Some(grant), waiting: None });
    let mut statuses: BTreeMap<_, _> = policy.connection_states().map(granted).collect();
    for pending in proposals.waiting() {
        let status = statuses.entry(pending.proposal.name()).or_default();
        let is_granted =
            status.connection().is_some_and(|now| now.grants_proposal(&pending.proposal.digest()));
        status.waiting = (!is_granted && status.grant != Some(&ConnectionState::Revoked)).then_some(pending);
    }
    statuses
}
