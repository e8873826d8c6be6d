//! From the admin's files to the parts that run jobs.

use std::path::Path;
use std::sync::Arc;

use legate_dial::{Dialer, TlsClient, Trust};
use legate_executor::{Executor, Services};
use legate_policy::{AgentConfig, ConfigDir, Policy, Problem, Problems};
use legate_resolvers::Stores;
use legate_state::{Audit, Journal, StateDir};

/// All that can be made without the network or the state directory.
pub(crate) struct Setup {
    pub(crate) config: AgentConfig,
    pub(crate) policy: Policy,
    pub(crate) dialer: Dialer,
    tls: TlsClient,
    stores: Stores,
}

impl Setup {
    pub(crate) fn load(directory: &ConfigDir) -> Result<Self, Problems> {
        let (config, policy) = directory.load()?;
        let in_agent_toml =
            |message| Problem { file: directory.path().join("agent.toml"), line: None, message };
        let tls = Trust::system().with_bundles(&config.network.ca_files).and_then(|trust| trust.client());
        let tls = tls.map_err(|error| in_agent_toml(format!("`ca_files`: {error}")))?;
        let dialer = Dialer::new(tls.clone());
        let stores = Stores::new(&config, &dialer).map_err(|error| in_agent_toml(error.to_string()))?;
        Ok(Self { config, policy, dialer, tls, stores })
    }

    pub(crate) fn into_executor(self, state_dir: &Path, journal: Arc<Journal>) -> anyhow::Result<Executor> {
        let audit = Audit::open(&StateDir::create(state_dir)?)?;
        let services = Services { stores: self.stores, tls: self.tls, audit, journal };
        Ok(Executor::new(self.policy, &self.config.limits, services))
    }
}
