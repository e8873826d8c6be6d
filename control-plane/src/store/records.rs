//! What an account has. These are stored as JSON, so a change to one needs a default, or a migration.

use jiff::Timestamp;
use legate_protocol::{Check, Sent, SteadyClock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Record, Seed};

macro_rules! records {
    ($($type:ident $table:literal $prefix:literal $noun:literal;)*) => {$(
        impl Record for $type {
            const TABLE: &str = $table;
            const PREFIX: &str = $prefix;
            const NOUN: &str = $noun;

            fn id(&self) -> &str {
                &self.id
            }
        }
    )*};
}

records! {
    Connection "connections" "con" "connection";
    Grant "grants" "grant" "grant";
    Use "history" "call" "call";
    Webhook "webhooks" "hook" "webhook";
    Monitor "monitors" "mon" "monitor";
    Run "runs" "run" "run";
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) agent: String,
    pub(crate) name_on_agent: String,
    /// What was proposed, unread. None if the agent's admin wrote the connection.
    pub(crate) terms: Option<Map<String, Value>>,
    pub(crate) exposure: Exposure,
    pub(crate) paused: bool,
    pub(crate) created_at: Timestamp,
    pub(crate) offer: Offer,
}

/// What a connection puts within a consumer's reach. Unless told otherwise, it is taken to do all three.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Exposure {
    /// Its answers may hold what an outsider wrote, such as a ticket or a log line.
    pub(crate) untrusted_input: bool,
    /// Its answers may hold what outsiders must not see.
    pub(crate) private_data: bool,
    /// Which of its actions can carry data to an outsider.
    pub(crate) sends_out: SendsOut,
}

impl Default for Exposure {
    fn default() -> Self {
        Self { untrusted_input: true, private_data: true, sends_out: SendsOut::Writes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SendsOut {
    Never,
    Writes,
    /// Also its reads, as when an outsider can see what was asked for.
    All,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Approval {
    Approved,
    Pending,
    Expired,
    Revoked,
    Rejected,
    /// The agent has neither a file nor a proposal of that name.
    #[default]
    #[serde(other)]
    Missing,
}

/// What the agent last said of a connection.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Offer {
    pub(crate) status: Approval,
    pub(crate) pending: Option<String>,
    pub(crate) protocol: Option<String>,
    pub(crate) test: Option<String>,
    pub(crate) raw_http: bool,
    pub(crate) devices: Vec<Device>,
    pub(crate) actions: Vec<Action>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Device {
    pub(crate) name: String,
}

/// One thing that a connection can do, in its agent's words.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Action {
    pub(crate) name: String,
    pub(crate) description: String,
    /// `read`, `write_reversible` or `write_irreversible`.
    pub(crate) class: String,
    /// A JSON Schema.
    pub(crate) input: Map<String, Value>,
    #[serde(default)]
    pub(crate) is_check: bool,
    /// It is an MCP tool that differs from its pin, and is off.
    #[serde(default)]
    pub(crate) changed: bool,
    /// It can run with nobody asked.
    #[serde(default = "in_doubt")]
    pub(crate) unattended: bool,
}

fn in_doubt() -> bool {
    true
}

impl Action {
    pub(crate) fn is_read(&self) -> bool {
        self.class == "read"
    }
}

impl Offer {
    pub(crate) fn action(&self, name: &str) -> Option<&Action> {
        self.actions.iter().find(|action| action.name == name)
    }
}

/// A consumer's right to some actions of one connection.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Grant {
    pub(crate) id: String,
    /// The connection's id.
    pub(crate) connection: String,
    pub(crate) consumer: String,
    pub(crate) actions: Vec<String>,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Timestamp,
}

impl Grant {
    /// Whether it has expired by both clocks, so that a wrong date alone cannot have it deleted.
    pub(crate) fn has_surely_expired(&self, now: Timestamp, clock: SteadyClock) -> bool {
        let lifetime = self.expires_at.duration_since(self.created_at).unsigned_abs();
        self.expires_at <= now && Seed::time_of(&self.id).is_none_or(|made| made + lifetime <= clock.now())
    }
}

/// One line of the history. It never holds an input or an answer.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Use {
    pub(crate) id: String,
    pub(crate) at: Timestamp,
    pub(crate) kind: UseKind,
    /// The connection's id.
    pub(crate) connection: String,
    pub(crate) consumer: String,
    /// The number of the API token.
    pub(crate) token: i64,
    /// The action; of a change, `create`, `pause`, `resume`, `delete`, `grant` or `revoke`.
    pub(crate) action: String,
    /// `ok`, `running`, `interrupted`, or an error's code.
    pub(crate) outcome: String,
    /// What narrows the code; of `grant` and `revoke`, the grant's consumer and actions.
    pub(crate) detail: Option<String>,
    /// The target's HTTP status.
    pub(crate) status: Option<u16>,
    pub(crate) sent: Option<Sent>,
    /// The job's id in the agent's audit record.
    pub(crate) job: Option<String>,
}

impl Use {
    pub(crate) const RUNNING: &str = "running";
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UseKind {
    /// A tool call over REST.
    Rest,
    /// A tool call over MCP.
    Mcp,
    Test,
    Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Webhook {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) consumers: Vec<String>,
    pub(crate) secrets: Vec<SealedSecret>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedSecret {
    pub(crate) id: String,
    pub(crate) created_at: Timestamp,
    pub(crate) sealed_hex: String,
}

/// A check on a schedule.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Monitor {
    pub(crate) id: String,
    pub(crate) name: String,
    /// The connection's id.
    pub(crate) connection: String,
    pub(crate) action: Option<String>,
    pub(crate) check: Option<Check>,
    pub(crate) device: Option<String>,
    pub(crate) every_seconds: u32,
    /// Whom its jobs are for: the consumer that made it.
    pub(crate) runs_as: String,
    /// Who is told of its events.
    pub(crate) consumers: Vec<String>,
    /// When it runs next, in Unix seconds. Null while it is paused.
    pub(crate) due_at: Option<i64>,
    /// `requested`, or the code that showed the set-up to be wrong.
    pub(crate) paused_because: Option<String>,
    /// Of its last run.
    pub(crate) verdict: Option<Verdict>,
    /// How many runs in a row could not use the credential.
    pub(crate) credential_faults: u32,
}

impl Monitor {
    /// One that is more than its interval away was scheduled by a clock that was ahead, and is due too.
    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        let now = now.as_second();
        self.due_at.is_some_and(|due| due <= now || due - i64::from(self.every_seconds) > now)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Pass,
    Fail,
    /// The target could not be asked.
    Error,
}

/// One run of a monitor.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) monitor: String,
    pub(crate) at: Timestamp,
    pub(crate) verdict: Verdict,
    /// The expectations that did not hold, or the error's code.
    pub(crate) failed: Vec<String>,
    pub(crate) status: Option<u16>,
    pub(crate) days_left: Option<i64>,
    pub(crate) total_ms: Option<f64>,
}
