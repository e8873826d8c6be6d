//! The rules for claiming a setup token.

use serde::Deserialize;

/// What the agent expects from a provider when it exchanges a setup token for a credential.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// The path that the access URL must have.
    pub access_path: String,
    /// The path that the agent fetches to verify the credential.
    pub verify: String,
    /// A JSON Pointer to a list that a genuine response must contain.
    pub proof: String,
}
