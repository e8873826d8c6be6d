//! The state that the agent builds up as it runs: the journal of writes, the counters, and the audit log.
//!
//! This state grants no access, and never contains a body or a target's secret.

mod audit;
mod counters;
mod directory;
mod identity;
mod journal;
mod label_key;
mod pause;
mod pins;
mod recorded_policy;
mod share;
pub mod versioned;

pub use audit::{
    Audit, AuditError, AuditFollower, AuditMark, AuditStatus, AuditSummary, Author, InstanceLines, JobFacts,
    JobKind, MergedVerification, Proved, Retention, StagedLine, Summary, SummaryRow, Verification,
    is_audit_line, read_audit, read_audit_backwards, read_merged, truncate_path, verify_audit, verify_merged,
};
pub use counters::Counters;
pub use directory::{StateDir, StateError};
pub use identity::Identity;
pub use journal::{Journal, UseId, Write};
pub use label_key::{key_files, label_secret};
pub use pause::KillSwitchFile;
pub use pins::Pins;
pub use recorded_policy::{recorded_policy, save_recorded_policy};
pub use share::ReplicaShare;
