//! What the agent learns as it runs: which writes it has sent, its counts, and the audit record.
//!
//! None of it grants anything, and none of it holds a body or a secret.

mod audit;
mod counters;
mod directory;
mod journal;
mod pins;

pub use audit::{Audit, JobFacts, Verification, read_audit, verify_audit};
pub use counters::Counters;
pub use directory::{StateDir, StateError};
pub use journal::{Journal, Write};
pub use pins::Pins;
