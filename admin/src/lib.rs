//! What an admin can do, and the admin page.
//!
//! The `legate` commands and the admin [`Page`] both call these modules. They differ only in how they take
//! input and show results, so nothing here prints or reads from a terminal.
//!
//! Some functions return a `Result` inside a `Result`. The outer error means that the files or the arguments
//! are wrong. The inner error means that the operation was tried, and was refused or failed.

pub mod allowlist_edit;
pub mod audit;
mod catalog;
pub mod check;
pub mod connection_test;
pub mod decisions;
pub mod devices;
mod directories;
pub mod doctor;
pub mod enroll;
pub mod explain;
pub mod init;
pub mod link_account;
pub mod local_job;
pub mod new_connection;
pub mod new_rule;
mod page;
pub mod pause;
pub mod policy_edit;
mod reach;
pub mod reload;
pub mod replay;
pub mod rule_parts;
pub mod secrets;
pub mod signing;
pub mod tools;
pub mod transfer;

pub use catalog::Catalog;
pub use directories::Directories;
pub use page::Page;
