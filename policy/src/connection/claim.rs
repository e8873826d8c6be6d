//! The rules for claiming a setup token.

use serde::Deserialize;

/// What the token-claim ceremony holds a provider to.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// The path that the access URL must have.
    pub access_path: String,
    /// What is fetched to prove the credential.
    pub verify: String,
    /// The JSON pointer to a list that a real answer has.
    pub proof: String,
}
