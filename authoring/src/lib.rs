//! Everything that proposes or explains a change to the policy: edits, imports, proposals, reviews and providers.
//!
//! Nothing here decides whether a job runs. An edit takes effect only when `legate-policy` loads the saved file.

mod connection_review;
mod csv_table;
mod edit;
mod filter_coverage;
mod import;
pub mod markdown;
mod named_writes;
pub mod openapi;
mod policy_diff;
mod policy_files;
mod policy_report;
mod proposal;
mod reachability;
mod warnings;

pub use connection_review::{Confirmation, Review};
pub use csv_table::{Row, read_table};
pub use edit::{
    AllowlistEdit, Answers, ConnectionEdit, Draft, Enrolment, EnrolmentEdit, EntryKind, SaveError, Setting,
    SettingKey, is_read_only, rule_text,
};
pub use import::{BadRows, Condition, Import, Selected, Selection};
pub use policy_diff::{Ability, Area, PolicyDiff, describe_hook};
pub use policy_files::PolicyFiles;
pub use policy_report::{Fact, PolicyReport, Section};
pub use proposal::{Change, KnownProvider, Objection, Proposal, Terms, read_import};
pub use reachability::{Reachability, reachability, secrets_sent_to};
pub use warnings::warnings;
