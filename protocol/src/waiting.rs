//! The records about a write that waits for a person, and the bytes that an approver signs (LEGATE-SEC-019).

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobId;

/// The header of a `waiting` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// The job.
    pub id: JobId,
    /// What `legate confirms allow` takes.
    pub code: String,
    /// How much longer it may wait. The job's own timeout stands still meanwhile.
    pub wait_ms: u64,
}

/// The header of a `release` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The job.
    pub id: JobId,
    /// When the signature stops holding, in Unix milliseconds.
    pub expires_at: u64,
    /// What `ssh-keygen -Y sign` wrote.
    pub signature: String,
}

/// The header of a `released` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    /// The job.
    pub id: JobId,
    /// The write goes ahead.
    pub accepted: bool,
    /// Why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// One waiting write, exactly. It holds no credential, and no address that the job did not give.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields are the job's own")]
pub struct Challenge {
    pub agent: String,
    pub instance: String,
    /// Made for this one wait, so that a signature works once.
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
    /// The namespace of `ssh-keygen -Y`, which keeps these signatures apart from a key's other uses.
    pub const NAMESPACE: &str = "legate-write-v1";

    /// A value for [`Challenge::body_base64`].
    pub fn encode_body(body: &[u8]) -> String {
        BASE64_STANDARD.encode(body)
    }

    /// The request's body.
    pub fn body(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.body_base64).ok()
    }

    /// Its one spelling: the keys in this order, with no white space.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// What is signed, given [`Challenge::to_json`].
    pub fn message(json: &[u8], expires_at: u64) -> Vec<u8> {
        [expires_at.to_string().as_bytes(), b"\n", json].concat()
    }
}
