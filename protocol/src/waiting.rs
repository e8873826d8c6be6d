//! The records about a write that is waiting for approval, and the bytes that an approver signs
//! (LEGATE-SEC-019).

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobId;

/// The header of a `waiting` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// The job that is waiting.
    pub id: JobId,
    /// The code to pass to `legate confirms allow`.
    pub code: String,
    /// How many more milliseconds the write may wait. The job's own timeout is paused while it waits.
    pub wait_ms: u64,
}

/// The header of a `release` record, which carries an approver's signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApproverSignature {
    /// The job that the signature approves.
    pub id: JobId,
    /// When the signature expires, in Unix milliseconds.
    pub expires_at: u64,
    /// The output of `ssh-keygen -Y sign`.
    pub signature: String,
}

/// The header of a `released` record, which reports whether an approver's signature was accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Released")]
pub struct SignatureOutcome {
    /// The job that the signature was for.
    pub id: JobId,
    /// Whether the signature was accepted, so that the write goes ahead.
    pub accepted: bool,
    /// Why the signature was not accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The exact description of one waiting write, which an approver signs. It contains no credential, and no
/// address that the job did not give.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields are the job's own")]
pub struct Challenge {
    pub agent: String,
    pub instance: String,
    /// A random value for this one wait, so that a signature works only once.
    pub nonce: String,
    pub id: JobId,
    pub consumer: String,
    pub connection: String,
    pub device: Option<String>,
    pub action: Option<String>,
    pub class: String,
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body_base64: String,
}

impl Challenge {
    /// The namespace for `ssh-keygen -Y`. It separates these signatures from other uses of the same key.
    pub const NAMESPACE: &str = "legate-write-v1";

    /// Encodes a body for [`Challenge::body_base64`].
    pub fn encode_body(body: &[u8]) -> String {
        BASE64_STANDARD.encode(body)
    }

    /// The request's body.
    pub fn body(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.body_base64).ok()
    }

    /// Returns the canonical JSON, which has the keys in the order of the fields and no white space.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Returns the bytes that the approver signs. `json` is the output of [`Challenge::to_json`].
    pub fn message(json: &[u8], expires_at: u64) -> Vec<u8> {
        [expires_at.to_string().as_bytes(), b"\n", json].concat()
    }
}
