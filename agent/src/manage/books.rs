//! The connections, as the files and the proposals have them.

use crate::catalogue::{Proposals, Staged};
use anyhow::Context;
use legate_authoring::{Draft, Review};
use legate_policy::{AgentConfig, Policy, Problem, Unsettled};

use super::Directories;
use crate::catalogue::{Standing, standings};

/// The files and the proposals. One broken connection file keeps nobody from the others.
pub(crate) struct Books {
    pub(crate) config: AgentConfig,
    pub(crate) policy: Policy,
    pub(crate) broken: Vec<Problem>,
    pub(crate) proposals: Proposals,
}

impl Books {
    pub(crate) fn open(directories: &Directories) -> anyhow::Result<Self> {
        let config = directories.config().agent()?;
        let (policy, broken) = directories.config().load_what_loads(&config)?;
        Ok(Self { config, policy, broken, proposals: Proposals::read(&directories.state_dir)? })
    }

    pub(crate) fn standing(&self, name: &str) -> anyhow::Result<Standing<'_>> {
        let is_its_file = |problem: &&Problem| problem.file.file_stem().is_some_and(|stem| stem == name);
        match (standings(&self.policy, &self.proposals).remove(name), self.broken.iter().find(is_its_file)) {
            (Some(standing), _) => Ok(standing),
            (None, Some(problem)) => Err(problem.clone().into()),
            (None, None) => {
                anyhow::bail!("there is no connection or proposal `{name}`; see `legate connections list`")
            }
        }
    }

    pub(crate) fn waiting(&self, name: &str) -> anyhow::Result<&Staged> {
        self.standing(name)?
            .waiting
            .with_context(|| format!("no proposal for `{name}` waits; see `legate connections list`"))
    }

    /// The same as they stand now. An unchanged allowlist is not parsed again, and a broken one is reported.
    pub(crate) fn reopen(&self, directories: &Directories) -> anyhow::Result<Self> {
        let config = directories.config().agent()?;
        let (policy, broken) = directories.config().reload(&config, &self.policy, &Unsettled::default());
        Ok(Self { config, policy, broken, proposals: Proposals::read(&directories.state_dir)? })
    }

    pub(crate) fn review_of(&self, draft: &Draft) -> Review {
        match self.policy.connections().find(|granted| granted.name == draft.connection.name) {
            Some(granted) => Review::of_change(&draft.connection, granted, &self.policy),
            None => Review::of(&draft.connection, &self.policy),
        }
    }
}
