//! How the agent logs in to the control plane (LEGATE-SEC-016).

use std::path::{Path, PathBuf};

use legate_control_client::{Client, Credential, Settings, Token};
use legate_dial::Dialer;
use legate_policy::{AgentConfig, Protocol};
use legate_protocol::{Hello, LinkToken, PublicKey};
use legate_state::Identity;
use tokio::sync::watch;
use zeroize::Zeroizing;

/// The source of the link's credential. The credential's file is read again for each connection attempt.
pub enum Login {
    /// The agent logs in with a static token.
    Static {
        /// The file that holds the token.
        token_file: PathBuf,
    },
    /// The agent logs in with the key that `legate enroll` created.
    Enrolled {
        /// The agent's id, which must match the enrolled id.
        agent: String,
        /// The directory that holds the identity.
        state_dir: PathBuf,
    },
}

impl Login {
    /// Chooses the static token if `agent.toml` has a `token_file`, and the enrolled key otherwise.
    pub fn new(config: &AgentConfig, state_dir: &Path) -> Self {
        match &config.control_plane.token_file {
            Some(file) => Self::Static { token_file: file.to_path_buf() },
            None => Self::Enrolled { agent: config.id.clone(), state_dir: state_dir.into() },
        }
    }

    /// Reads the credential from its file.
    pub async fn token(&self) -> Token {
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

/// Returns a dialer for the control plane, with the link's own CAs and client certificate.
pub fn link_dialer(config: &AgentConfig, dialer: &Dialer) -> Dialer {
    let link = &config.control_plane;
    dialer.for_service(&link.ca_files, link.identity()).with_ca_setting("`ca_files` under [control_plane]")
}

/// Creates the channel of trusted control plane keys. Its first value is the keys in `config`.
pub fn control_plane_keys(config: &AgentConfig) -> watch::Sender<Vec<PublicKey>> {
    watch::Sender::new(config.control_plane.keys.to_vec())
}

/// Builds the client for the link. The client trusts the latest value of `keys`.
pub fn link_client(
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
        features: [
            Hello::ACTIONS,
            Hello::PROPOSALS,
            Hello::RELEASES,
            Hello::CHECKS,
            Hello::STREAMS,
            Hello::HANDOVER,
        ]
        .iter()
        .chain(Protocol::NAMES)
        .map(ToString::to_string)
        .collect(),
        keys,
    };
    Client::new(settings, link_dialer(config, dialer))
}
