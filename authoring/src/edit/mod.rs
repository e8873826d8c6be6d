//! Commands' changes to the admin's files. Each is validated first, and keeps what the admin wrote.

mod allowlist;
mod comments;
mod connection;
mod enrolment;
mod entry;
mod layout;
mod saving;

pub use self::allowlist::AllowlistEdit;
pub use self::connection::{Answers, ConnectionEdit, Draft};
pub use self::enrolment::{Enrolment, EnrolmentEdit};
pub use self::entry::{EntryKind, rule_text};
pub use self::saving::SaveError;
