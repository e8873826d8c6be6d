//! The connections and the pending proposals, as an admin sees them.

use anyhow::Context;
use legate_authoring::{Draft, Review};
use legate_daemon::{ConnectionStatus, PendingProposal, Proposals, connection_statuses};
use legate_policy::{AgentConfig, Policy, Problem, Unsettled};

use crate::Directories;

/// The loaded files and the pending proposals. A broken connection file does not stop the others from
/// loading.
pub struct Catalog {
    /// The content of `agent.toml`.
    pub config: AgentConfig,
    /// The allowlist, and the connections that loaded.
    pub policy: Policy,
    /// The problems of the files that did not load.
    pub broken: Vec<Problem>,
    /// The pending proposals.
    pub proposals: Proposals,
}

impl Catalog {
    /// Reads the files and the proposals.
    pub fn open(directories: &Directories) -> anyhow::Result<Self> {
        let config = directories.config().agent()?;
        let (policy, broken) = match directories.config().allowlist_file().try_exists() {
            // As for the running agent, a missing allowlist allows nothing.
            Ok(false) => directories.config().reload(&config, &Policy::default(), &Unsettled::default()),
            _ => directories.config().load_what_loads(&config)?,
        };
        Ok(Self { config, policy, broken, proposals: Proposals::read(&directories.state_dir)? })
    }

    /// Returns the status of the connection `name`. Fails if the name is unknown or its file is broken.
    pub fn status_of(&self, name: &str) -> anyhow::Result<ConnectionStatus<'_>> {
        let is_its_file = |problem: &&Problem| problem.file.file_stem().is_some_and(|stem| stem == name);
        match (
            connection_statuses(&self.policy, &self.proposals).remove(name),
            self.broken.iter().find(is_its_file),
        ) {
            (Some(status), _) => Ok(status),
            (None, Some(problem)) => Err(problem.clone().into()),
            (None, None) => {
                anyhow::bail!("there is no connection or proposal `{name}`; see `legate connections list`")
            }
        }
    }

    /// Returns the pending proposal for `name`. Fails if there is no such proposal.
    pub fn waiting(&self, name: &str) -> anyhow::Result<&PendingProposal> {
        self.status_of(name)?
            .waiting
            .with_context(|| format!("no proposal for `{name}` is waiting; see `legate connections list`"))
    }

    /// Reads the files and the proposals again. An unchanged allowlist is not parsed again, and a broken
    /// allowlist is reported in `broken`.
    pub(crate) fn reopen(&self, directories: &Directories) -> anyhow::Result<Self> {
        let config = directories.config().agent()?;
        let (policy, broken) = directories.config().reload(&config, &self.policy, &Unsettled::default());
        Ok(Self { config, policy, broken, proposals: Proposals::read(&directories.state_dir)? })
    }

    /// Describes what `draft` would allow. If the connection is already approved, the review compares the
    /// two.
    pub fn review_of(&self, draft: &Draft) -> Review {
        match self.policy.connections().find(|granted| granted.name == draft.connection.name) {
            Some(granted) => Review::of_change(&draft.connection, granted, &self.policy),
            None => Review::of(&draft.connection, &self.policy),
        }
    }
}
