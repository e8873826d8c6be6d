//! The records by which a plane suggests a connection, and learns what became of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// The header of a `propose` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Propose {
    /// The connection's name.
    pub name: String,
    /// Keys that this release does not know. One of them might narrow the proposal, so it is refused.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

/// The header of a `proposed` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposed {
    /// The connection's name.
    pub name: String,
    /// Names what the admin will review, unless it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// What became of it.
    pub status: ProposalStatus,
    /// Why it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// What is wrong with it. That is judged without the local files, so it tells nothing of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// Where a proposal stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProposalStatus {
    /// It waits for the admin. An earlier grant of that name still serves.
    Pending,
    /// It is the grant in force.
    Approved,
    /// The admin has turned this very proposal down.
    Rejected,
    /// The name has a tombstone.
    Revoked,
    /// It was not taken in. A word that this release does not know reads as this too.
    #[serde(other)]
    Refused,
}
