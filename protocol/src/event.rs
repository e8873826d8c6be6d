//! The records with which an agent relays a webhook from inside its network, and learns whether it arrived.

use serde::{Deserialize, Serialize};

use crate::JobId;

/// The size limit of an event's body.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

/// The header of an `event` record. The record's body is the event's body, after the hook's filters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookEvent {
    /// The id of this attempt, which the receipt repeats.
    pub id: JobId,
    /// The name of the agent's hook.
    pub hook: String,
    /// The id of the message. It is the same in every attempt, and on every replica.
    pub message_id: String,
    /// The kind of event that the sender stated, such as `push`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The body's media type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// The only consumers that may get the event, if the hook's file lists any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumers: Option<Vec<String>>,
}

/// The header of a `receipt` record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The id of the attempt.
    pub id: JobId,
    /// What became of the event.
    pub status: ReceiptStatus,
}

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    /// The control plane has stored the event.
    Stored,
    /// The control plane had already stored a message with this id.
    Duplicate,
    /// No consumer is set up to get the hook's events.
    Unwanted,
    /// The link is not authenticated, so the control plane cannot tell who sent the event.
    Unauthenticated,
    /// The control plane cannot store the event now. A status that this release does not know is also parsed as this.
    #[serde(other)]
    Busy,
}
