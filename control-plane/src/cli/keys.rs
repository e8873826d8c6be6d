//! `legate-control keys`.

use std::io::{self, Write};

use clap::Subcommand;
use legate_control::{Admin, KeyStatus};
use legate_protocol::PublicKey;
use serde_json::json;

use super::common::{Failure, Listing};

#[derive(Subcommand)]
pub(crate) enum KeysCommand {
    /// Create another signing key, and print its public key
    ///
    /// An agent trusts the keys that are listed under `keys` in its agent.toml. On each link, the control
    /// plane signs jobs with the newest key that the agent trusts. So the old key stays in use for an agent
    /// until its admin adds the new key to that list.
    Add,
    /// List the signing keys, oldest first, with the agents that still need each key
    ///
    /// Each time a replica of an agent connects, it reports which keys it trusts. The agent still needs a key
    /// if one of its replicas trusts that key and none of the other signing keys.
    ///
    /// When replicas share a link token, a replica's report stays in use for 15 minutes after the replica
    /// goes offline. For example, suppose that a replica trusts only the old key, and you shut it down at
    /// 10:00. Until 10:15, the list may show that the agent still needs the old key.
    List(Listing),
    /// Delete a signing key that no agent needs any more
    ///
    /// The command refuses while an agent still needs the key, unless you add --force. If there is only one
    /// signing key, you cannot retire it.
    Retire {
        /// The public key, from `keys list`
        key: PublicKey,
        /// Retire the key even if agents still need it. The links of those agents then close
        #[arg(long)]
        force: bool,
    },
}

impl KeysCommand {
    pub(crate) fn run(self, mut admin: Admin) -> Result<(), Failure> {
        match self {
            Self::Add => writeln!(io::stdout(), "{}", admin.add_key()?)?,
            Self::Retire { key, force } => admin.retire_key(key, force)?,
            Self::List(Listing { json: true }) => {
                writeln!(io::stdout(), "{}", json!({ "keys": admin.keys()? }))?;
            }
            Self::List(_) => {
                for KeyStatus { key, needed_by, .. } in admin.keys()? {
                    let agents = if needed_by.is_empty() { "no agent".into() } else { needed_by.join(", ") };
                    writeln!(io::stdout(), "{key} needed by {agents}")?;
                }
            }
        }
        Ok(())
    }
}
