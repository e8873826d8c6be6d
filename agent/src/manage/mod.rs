//! What an admin can do. The command line and the admin page both call this, and only differ in how they ask.

pub(crate) mod books;
pub(crate) mod ceremony;
pub(crate) mod decide;
pub(crate) mod devices;
pub(crate) mod explain;
pub(crate) mod narrowest;
pub(crate) mod pause;
pub(crate) mod record;
pub(crate) mod replay;
pub(crate) mod rule_parts;
pub(crate) mod tools;
pub(crate) mod trial;

use std::path::PathBuf;

use legate_policy::ConfigDir;
use legate_resolvers::Caller;
use legate_state::Identity;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Directories")]
pub(crate) struct Directories {
    /// Holds agent.toml, allowlist.toml and connections/
    #[arg(long, global = true, env = "LEGATE_CONFIG_DIR", default_value = "/etc/legate", value_name = "DIR")]
    pub(crate) config_dir: PathBuf,
    /// Holds what the agent learns, such as the audit record
    #[arg(
        long,
        global = true,
        env = "LEGATE_STATE_DIR",
        default_value = "/var/lib/legate",
        value_name = "DIR"
    )]
    pub(crate) state_dir: PathBuf,
}

impl Directories {
    pub(crate) fn config(&self) -> ConfigDir {
        ConfigDir::new(&self.config_dir)
    }

    /// Unlike the running agent, a command may write in the config directory.
    pub(crate) fn caller(&self) -> Caller {
        Caller { read_only: None, identity_files: Identity::files_in(&self.state_dir).into() }
    }
}
