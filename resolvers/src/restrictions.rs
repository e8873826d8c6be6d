//! The files that the stores must not read or write.

use std::path::PathBuf;

/// Restrictions on the stores that depend on who uses them: the running agent, or an admin's command.
#[derive(Clone, Debug)]
pub struct StoreRestrictions {
    /// Nothing is written inside this folder. The running agent sets this to its config directory.
    pub read_only: Option<PathBuf>,
    /// No secret reference may resolve to these files.
    pub identity_files: Vec<PathBuf>,
}
