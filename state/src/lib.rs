//! The state that the agent builds up as it runs: the journal of writes, the counters, and the audit log.
//!
//! This state grants no access, and never contains a body or a target's secret.

mod audit;
mod counters;
mod directory;
mod identity;
mod journal;
mod pause;
mod pins;
mod recorded_policy;
mod share;
pub mod versioned;

pub use audit::{
    Audit, AuditFault, AuditFollower, AuditMark, AuditStatus, Author, JobFacts, JobKind, Retention,
    StagedLine, Verification, cut_path, is_audit_line, read_audit, rewind_audit, verify_audit,
};
pub use counters::Counters;
pub use directory::{StateDir, StateError};
pub use identity::Identity;
pub use journal::{Journal, UseId, Write};
pub use pause::Pause;
pub use pins::Pins;
pub use recorded_policy::{recorded_policy, save_recorded_policy};
pub use share::Share;
