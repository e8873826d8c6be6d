//! Where the agent's files are.

use std::net::SocketAddr;
use std::path::PathBuf;

use legate_policy::ConfigDir;
use legate_resolvers::StoreRestrictions;

/// The two directories that every command works on.
#[derive(Clone)]
pub struct Directories {
    /// The directory with `agent.toml`, `allowlist.toml` and `connections/`.
    pub config_dir: PathBuf,
    /// The directory with the files that the agent writes, such as the audit log.
    pub state_dir: PathBuf,
}

impl Directories {
    /// Returns the reader for the config directory.
    pub fn config(&self) -> ConfigDir {
        ConfigDir::new(&self.config_dir)
    }

    /// Returns the agent's port for health and metrics, which no request may reach.
    ///
    /// Some commands work before `agent.toml` is complete. No agent can be running from such a file.
    pub(crate) fn own_listener(&self) -> Option<SocketAddr> {
        self.config().agent().ok()?.observe.listen()
    }

    /// Describes a command to the secret stores. Unlike the running agent, a command may write in the config
    /// directory.
    pub(crate) fn caller(&self) -> StoreRestrictions {
        StoreRestrictions { read_only: None, identity_files: legate_state::key_files(&self.state_dir) }
    }
}
