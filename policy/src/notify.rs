//! `[notify]` in `agent.toml`: where the agent reports events that need a person (LEGATE-SEC-030).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{List, SecretRef};

/// Where the agent sends a message when something needs a person. Messages are rate limited, and never hold
/// a body or a secret. A message that cannot be sent delays no job.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Notify {
    /// The format of the messages. Use `slack` for an incoming webhook in Slack, and `teams` for a workflow's
    /// webhook in Microsoft Teams. With `webhook`, the agent sends JSON with a Standard Webhooks signature.
    #[serde(rename = "type")]
    pub format: NotifyFormat,
    /// A secret reference to the URL that receives the messages. The URL must start with `https://`, unless it
    /// is on loopback. The allowlist does not apply to it.
    pub url: SecretRef,
    /// A secret reference to the key that signs the messages: `whsec_`, followed by 24 to 64 bytes in base64.
    /// It is required with `type = "webhook"`.
    pub signing_secret: Option<SecretRef>,
    /// The events to report, out of `write_waiting`, `proposal`, `pin_mismatch`, `secret_echoed`,
    /// `limit_reached` and `broken_file`. By default, all of them are reported.
    events: Option<List<NotifyEvent>>,
}

/// The format of a notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotifyFormat {
    /// A message in Slack's Block Kit.
    Slack,
    /// An Adaptive Card for Microsoft Teams.
    Teams,
    /// Signed JSON.
    Webhook,
}

/// Something that a person should know about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotifyEvent {
    /// A write waits for a person's approval.
    WriteWaiting,
    /// The platform has proposed a connection, or a change to one.
    Proposal,
    /// A device's certificate does not match its pin.
    PinMismatch,
    /// A target's response, or a job's request, held a secret of the connection.
    SecretEchoed,
    /// A job was refused by a `limit` or a `bytes_limit`.
    LimitReached,
    /// A config file has an error, so an edit is not in force.
    BrokenFile,
}

impl Notify {
    /// Whether `event` is to be reported.
    pub fn reports(&self, event: NotifyEvent) -> bool {
        self.events.as_ref().is_none_or(|events| events.contains(&event))
    }

    /// The secrets that a message needs.
    pub fn references(&self) -> impl Iterator<Item = &SecretRef> {
        [&self.url].into_iter().chain(&self.signing_secret)
    }

    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        match (self.format, &self.signing_secret) {
            (NotifyFormat::Webhook, None) => Err("a `webhook` is always signed; add `signing_secret`"),
            (NotifyFormat::Slack | NotifyFormat::Teams, Some(_)) => {
                Err("only the type `webhook` is signed; remove `signing_secret`")
            }
            _ => Ok(()),
        }
    }
}
