//! A job's result as JSON. The API returns this form, and the result of a write is stored in it.

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{JobId, Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::Reply;

/// A job's result.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct JobReply {
    /// The job's id in the agent's audit log.
    id: JobId,
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
    /// The target's body, if it is UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<String>,
    /// The target's body in base64, if it is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) body_base64: Option<String>,
}

impl From<Reply> for JobReply {
    fn from(Reply { id, outcome, body }: Reply) -> Self {
        let (body, body_base64) = match str::from_utf8(&body) {
            _ if matches!(outcome, Outcome::Failed { .. }) => (None, None),
            Ok(text) => (Some(text.into()), None),
            Err(_) => (None, Some(BASE64_STANDARD.encode(&body))),
        };
        Self { id, outcome, body, body_base64 }
    }
}
