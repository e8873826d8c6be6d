//! The parts of the agent that the executor is given.

use std::sync::Arc;

use legate_egress::Egress;
use legate_protocol::Job;
use legate_resolvers::Stores;
use legate_state::{Audit, JobFacts, Journal, Pins};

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
}

/// A callback for a job that has ended. Its arguments are:
///
/// 1. the name of the job's connection, or `""` if no connection file has that name
/// 2. the job, if it could be parsed
/// 3. the facts of the job's audit line
pub type Observer = Box<dyn Fn(&str, Option<&Job>, &JobFacts) + Send + Sync>;
