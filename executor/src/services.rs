//! The parts of the agent that the executor is given.

use std::sync::Arc;

use legate_egress::Egress;
use legate_policy::NotifyEvent;
use legate_protocol::Job;
use legate_resolvers::Stores;
use legate_state::{Audit, JobFacts, Journal, Pins};

use crate::filters::LabelKeys;

/// What the executor works with, besides the policy.
pub struct Services {
    /// Where secrets come from.
    pub stores: Arc<Stores>,
    /// Opens the sockets to targets.
    pub egress: Egress,
    /// The audit log, which gets a line for every job.
    pub audit: Audit,
    /// The journal, which records every write before it is sent.
    pub journal: Arc<Journal>,
    /// The devices' first-use pins.
    pub pins: Arc<Pins>,
    /// A callback that is told how each job ended.
    pub observer: Observer,
    /// A callback that is told of each event that needs a person.
    pub alert: AlertSink,
    /// The keys for the labels of masked values.
    pub label_keys: LabelKeys,
}

/// An event that a person should know about.
pub struct Alert {
    /// The kind of event.
    pub event: NotifyEvent,
    /// The connection or the file that the event is about. The platform never chooses this text.
    pub subject: String,
    /// Named details. The platform may have chosen their text. None is a body or a secret.
    pub details: Vec<(&'static str, String)>,
}

/// Takes an alert, and must return at once.
pub type AlertSink = Arc<dyn Fn(Alert) + Send + Sync>;

/// A callback for a job that has ended. Its arguments are:
///
/// 1. the name of the job's connection, or `""` if no connection file has that name
/// 2. the job, if it could be parsed
/// 3. the facts of the job's audit line
pub type Observer = Box<dyn Fn(&str, Option<&Job>, &JobFacts) + Send + Sync>;
