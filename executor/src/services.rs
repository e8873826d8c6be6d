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
    /// Gets a line for every job.
    pub audit: Audit,
    /// Learns of every write before it is sent.
    pub journal: Arc<Journal>,
    /// The devices' first-use pins.
    pub pins: Arc<Pins>,
    /// Learns how each job ended.
    pub observer: Observer,
}

/// Is given the job's connection if a file has that name and otherwise "", the job if it was readable,
/// and its facts.
pub type Observer = Box<dyn Fn(&str, Option<&Job>, &JobFacts) + Send + Sync>;
