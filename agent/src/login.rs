//! Who the agent is to the control plane.

use std::path::PathBuf;

use legate_control_client::{Client, Settings, Token};
use legate_dial::Dialer;
use legate_policy::AgentConfig;
use zeroize::Zeroizing;

/// Where the link's bearer token comes from.
pub(crate) struct Login {
    token_file: PathBuf,
}

impl Login {
    pub(crate) fn new(config: &AgentConfig) -> Self {
        Self { token_file: config.control_plane.token_file.to_path_buf() }
    }

    pub(crate) async fn token(&self) -> Token {
        let token = legate_resolvers::read_credential_file(&self.token_file)
            .await
            .map_err(|error| error.to_string())?;
        Ok(Zeroizing::new(token.expose().to_vec()))
    }
}

pub(crate) fn link_dialer(config: &AgentConfig, dialer: &Dialer) -> Dialer {
    dialer.for_service(&[], config.control_plane.identity())
}

pub(crate) fn link_client(config: &AgentConfig, dialer: &Dialer, instance: &str) -> Client {
    let settings = Settings {
        url: config.control_plane.url.as_uri().clone(),
        agent: config.id.clone(),
        instance: instance.to_owned(),
        capacity: config.limits.concurrent_jobs,
        keys: config.control_plane.keys.to_vec(),
    };
    Client::new(settings, link_dialer(config, dialer))
}
