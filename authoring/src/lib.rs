//! Everything that proposes or explains a change to the policy: edits, imports, proposals, reviews and providers.
//!
//! Nothing here decides whether a job runs. An edit takes effect only when `legate-policy` loads the saved file.

mod edit;
mod import;
mod passage;
mod proposal;
mod review;
mod table;

pub use edit::{
    AllowlistEdit, Answers, ConnectionEdit, Draft, Enrolment, EnrolmentEdit, EntryKind, SaveError, rule_text,
};
pub use import::{Condition, Import, Selected, Selection};
pub use passage::{Passage, passage};
pub use proposal::{Change, Confirmation, KnownProvider, Objection, Proposal, Review, Terms, read_import};
pub use review::warnings;
pub use table::{Row, read_table};
