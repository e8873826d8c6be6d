//! Edits of the config files. Each edit is validated before it is saved, and keeps what the admin wrote.

mod allowlist;
mod comments;
mod connection;
mod enrolment;
mod entry;
mod lists;
mod saving;
mod settings;
mod spans;

pub use self::allowlist::AllowlistEdit;
pub use self::connection::{Answers, ConnectionEdit, Draft};
pub use self::enrolment::{Enrolment, EnrolmentEdit};
pub use self::entry::{EntryKind, rule_text};
pub use self::saving::{SaveError, is_read_only};
pub use self::settings::{Setting, SettingKey};
