//! Who the agent is to the control plane (LEGATE-SEC-016).

use std::path::{Path, PathBuf};

use legate_control_client::{Client, Credential, Settings, Token};
use legate_dial::Dialer;
use legate_policy::AgentConfig;
use legate_policy::Protocol;
use legate_protocol::Hello;
use legate_protocol::{LinkToken, PublicKey};
use legate_state::Identity;
use tokio::sync::watch;
use zeroize::Zeroizing;

/// Where the link's credential comes from. Either file is read at each dial.
pub(crate) enum Login {
    Static { token_file: PathBuf },
    Enrolled { agent: String, state_dir: PathBuf },
}

impl Login {
    pub(crate) fn new(config: &AgentConfig, state_dir: &Path) -> Self {
        match &config.control_plane.token_file {
            Some(file) => Self::Static { token_file: file.to_path_buf() },
            None => Self::Enrolled { agent: config.id.clone(), state_dir: state_dir.into() },
        }
    }

    pub(crate) async fn token(&self) -> Token {
        match self {
            Self::Static { token_file } => {
                let token = legate_resolvers::read_credential_file(token_file).await;
                let token = token.map_err(|error| error.to_string())?;
                match LinkToken::parse(&String::from_utf8_lossy(token.expose())) {
                    Ok(LinkToken::SharedKey(key)) => Ok(Credential::Key(key)),
                    Ok(LinkToken::Bearer) => Ok(Credential::Bearer(Zeroizing::new(token.expose().to_vec()))),
                    Err(error) => Err(format!("{}: {error}", token_file.display())),
                }
            }
            Self::Enrolled { agent, state_dir } => {
                let (agent, state_dir) = (agent.clone(), state_dir.clone());
                let key = tokio::task::spawn_blocking(move || enrolled_key(&agent, &state_dir)).await;
                key.map_err(|error| error.to_string())?
            }
        }
    }
}

fn enrolled_key(agent: &str, state_dir: &Path) -> Token {
    let identity = Identity::read(state_dir).map_err(|error| error.to_string())?.ok_or_else(|| {
        let folder = state_dir.display();
        format!("{folder} holds no identity; run `legate enroll`, or set `token_file` under [control_plane]")
    })?;
    if identity.agent != agent {
        return Err(format!(
            "the identity was enrolled as {:?}, but agent.toml says {agent:?}; correct `id`, or run `legate enroll --replace`",
            identity.agent
        ));
    }
    Ok(Credential::Key(identity.key))
}

pub(crate) fn unix_seconds() -> u64 {
    jiff::Timestamp::now().as_second().try_into().unwrap_or_default()
}

pub(crate) fn link_dialer(config: &AgentConfig, dialer: &Dialer) -> Dialer {
    dialer.for_service(&[], config.control_plane.identity())
}

/// Starts at the keys of `config`.
pub(crate) fn plane_keys(config: &AgentConfig) -> watch::Sender<Vec<PublicKey>> {
    watch::Sender::new(config.control_plane.keys.to_vec())
}

pub(crate) fn link_client(
    config: &AgentConfig,
    dialer: &Dialer,
    instance: &str,
    keys: watch::Receiver<Vec<PublicKey>>,
) -> Client {
    let settings = Settings {
        url: config.control_plane.url.as_uri().clone(),
        agent: config.id.clone(),
        instance: instance.to_owned(),
        capacity: config.limits.concurrent_jobs,
        features: [Hello::ACTIONS, Hello::PROPOSALS, Hello::RELEASES, Hello::CHECKS]
            .iter()
            .chain(Protocol::NAMES)
            .map(ToString::to_string)
            .collect(),
        keys,
    };
    Client::new(settings, link_dialer(config, dialer))
}
