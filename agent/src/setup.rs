//! From the admin's files to the parts that run jobs.

use std::net::SocketAddr;
use std::sync::Arc;

use legate_dial::{Dialer, Trust};
use legate_executor::{Executor, Observer, Services};
use legate_policy::{AgentConfig, ConfigDir, Policy, Problem, Problems};
use legate_resolvers::{Caller, Stores};
use legate_state::{Audit, Author, Journal, Pause, Pins, Share, StateDir};

/// All that can be made without the network or the state directory.
pub(crate) struct Setup {
    pub(crate) config: AgentConfig,
    pub(crate) policy: Policy,
    pub(crate) dialer: Dialer,
    pub(crate) stores: Arc<Stores>,
}

impl Setup {
    pub(crate) fn load(directory: &ConfigDir, caller: &Caller) -> Result<Self, Problems> {
        let (config, policy) = directory.load()?;
        let (dialer, stores) = ways_out(directory, &config, caller)?;
        Ok(Self { config, policy, dialer, stores: stores.into() })
    }

    pub(crate) fn into_executor(
        self,
        state: &StateDir,
        journal: Arc<Journal>,
        share: Share,
        own_listener: Option<SocketAddr>,
        observer: Observer,
    ) -> anyhow::Result<Executor> {
        let author = Author {
            agent: Some(self.config.id.clone()),
            instance: journal.saved_instance().map(Into::into),
        };
        let (audit, pins) =
            (Audit::open(state, self.config.audit, author)?, Pins::open(state.path())?.into());
        let services = Services {
            stores: self.stores,
            dialer: self.dialer,
            audit,
            journal,
            pins,
            own_listener,
            observer,
        };
        Ok(Executor::new(self.policy, &self.config, services, Pause::of(state), share)?)
    }
}

/// The parts that need only `agent.toml`.
pub(crate) fn ways_out(
    directory: &ConfigDir,
    config: &AgentConfig,
    caller: &Caller,
) -> Result<(Dialer, Stores), Problem> {
    let dialer = dialer(directory, config)?;
    let stores = Stores::new(config, &dialer, caller).map_err(|error| problem(directory, error))?;
    Ok((dialer, stores))
}

pub(crate) fn dialer(directory: &ConfigDir, config: &AgentConfig) -> Result<Dialer, Problem> {
    let proxy =
        config.network.proxy(|name| std::env::var(name).ok()).map_err(|why| problem(directory, why))?;
    Dialer::new(Trust::system().with_bundles(&config.network.ca_files), proxy)
        .map_err(|error| problem(directory, error))
}

fn problem(directory: &ConfigDir, message: impl ToString) -> Problem {
    Problem { file: directory.agent_file(), line: None, message: message.to_string() }
}
