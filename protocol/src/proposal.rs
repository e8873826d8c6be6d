//! The records with which a control plane proposes a connection, and learns the proposal's status.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// The size limit of a proposal's JSON.
pub const MAX_PROPOSAL_BYTES: usize = 1 << 20;

/// The header of a `propose` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Propose {
    /// The connection's name.
    pub name: String,
    /// Keys that this release does not know. An unknown key might narrow the proposal, so a proposal that has
    /// any is refused.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

/// The header of a `proposed` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposed {
    /// The connection's name.
    pub name: String,
    /// The digest of the proposal that the admin will review. A refused proposal has no digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The proposal's status.
    pub status: ProposalStatus,
    /// Why the proposal was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// What is wrong with the proposal. The agent works this out without its local files, so the text reveals
    /// nothing about them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// The status of a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProposalStatus {
    /// The proposal is waiting for the admin. An earlier grant with the same name stays in use.
    Pending,
    /// The proposal is the grant that is currently in use.
    Approved,
    /// The admin has rejected exactly this proposal.
    Rejected,
    /// The admin has revoked the connection with this name, which left a tombstone.
    Revoked,
    /// The agent did not accept the proposal for review. A status that this release does not know is also
    /// parsed as `refused`.
    #[serde(other)]
    Refused,
}
