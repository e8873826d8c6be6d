//! Enrolment: the agent creates a key, and uses a one-time token to register the key with the control plane
//! (LEGATE-SEC-016).

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode};
use legate_authoring::{AllowlistEdit, Enrolment, EnrolmentEdit, SaveError};
use legate_daemon::{build_dialer, link_dialer};
use legate_dial::{Bundle, Dialer, ServiceClient};
use legate_policy::{AgentConfig, ConfigDir, LinkUrl};
use legate_protocol::{EnrolmentToken, LoginProof, LoginRefusal, PublicKey, Purpose, REFUSAL_HEADER};
use legate_state::{Audit, Author, Identity, StateDir};
use serde_json::json;

use crate::Directories;

const TIMEOUT: Duration = Duration::from_secs(30);

/// How to reach the control plane, and whether an earlier enrolment may be replaced.
pub struct Options {
    /// The URL of the control plane's link.
    pub url: LinkUrl,
    /// PEM bundles to trust for the link only.
    pub ca_files: Vec<PathBuf>,
    /// PEM bundles to trust for all traffic.
    pub network_ca_files: Vec<PathBuf>,
    /// The URL of the proxy to connect through.
    pub proxy: Option<String>,
    /// The file that holds the proxy's password.
    pub proxy_password_file: Option<PathBuf>,
    /// The only scheme for logging in to the proxy.
    pub proxy_auth: Option<String>,
    /// The keytab with which to log in to the proxy.
    pub keytab_file: Option<PathBuf>,
    /// The Kerberos KDCs.
    pub kdcs: Vec<String>,
    /// Whether to replace an earlier identity, another control plane or a `token_file`.
    pub replace: bool,
}

/// A registration that the control plane has accepted. [`Enrolled::save_config`] completes the enrolment.
pub struct Enrolled {
    /// The agent's public key.
    pub key: PublicKey,
    /// The CA files that the service's user cannot read.
    pub unreadable_ca_files: Vec<PathBuf>,
    /// The files with the proxy's password or the keytab, if the service's user cannot read them.
    pub unreadable_login_files: Vec<PathBuf>,
    /// The change to `agent.toml`, which is not saved yet.
    pub edit: EnrolmentEdit,
    directory: ConfigDir,
    /// The lock keeps a second `legate enroll` out until the config is saved.
    _lock: File,
}

/// The result of [`Enrolled::save_config`].
pub enum ConfigOutcome {
    /// `agent.toml` is saved.
    Saved {
        /// Whether there was no allowlist, so that an empty allowlist was created.
        created_allowlist: bool,
    },
    /// `agent.toml` is read-only. The admin must make the change in the file's source.
    ReadOnly,
}

/// Creates the agent's key, and registers the key with the control plane.
///
/// It is safe to call this again with the same token. The inner error means that the control plane refused
/// the token or was unreachable.
pub async fn run(
    options: Options,
    token: &EnrolmentToken,
    directories: &Directories,
) -> anyhow::Result<anyhow::Result<Enrolled>> {
    // Otherwise the error for a bad file would blame a line of agent.toml that was never saved.
    for file in options.ca_files.iter().chain(&options.network_ca_files) {
        Bundle::read(file)?;
    }
    let absolute = |files: &[PathBuf]| files.iter().map(std::path::absolute).collect::<Result<_, _>>();
    let enrolment = Enrolment {
        id: token.agent.clone(),
        url: options.url,
        keys: token.plane_keys.clone(),
        ca_files: absolute(&options.ca_files)?,
        network_ca_files: absolute(&options.network_ca_files)?,
        proxy: options.proxy,
        proxy_password_file: options.proxy_password_file.map(std::path::absolute).transpose()?,
        keytab_file: options.keytab_file.map(std::path::absolute).transpose()?,
        kdcs: options.kdcs,
        proxy_auth: options.proxy_auth,
    };
    let directory = directories.config();
    let mut edit = EnrolmentEdit::new(&directory, &enrolment)?;
    let state = StateDir::create(&directories.state_dir)?;
    let lock = state.lock_file("identity.lock")?;
    let existing =
        Identity::read(state.path()).or_else(|error| if options.replace { Ok(None) } else { Err(error) })?;
    let (same, other) = match existing {
        Some(identity) if identity.enrolled_by == token.key.public() => (Some(identity), None),
        other => (None, other),
    };
    // The token's keys are written only the first time, because the platform may have retired them since.
    if same.is_some()
        && let Ok(without_keys) =
            EnrolmentEdit::new(&directory, &Enrolment { keys: Vec::new(), ..enrolment.clone() })
    {
        edit = without_keys;
    }
    if !options.replace {
        refuse_to_replace(&edit, other.as_ref())?;
    }

    let is_new = same.is_none();
    let key = same.map_or_else(|| Identity::propose(&state, token), Ok)?.key.public();
    let dialer = link_dialer(&edit.config, &build_dialer(&directory, &edit.config)?)
        .with_ca_setting("a file, and pass that file as --ca-file");
    if let Err(refusal) = register(&edit.config, dialer, token, key).await {
        return Ok(Err(refusal));
    }
    if is_new {
        let facts = json!({ "key": key, "url": enrolment.url.as_uri().to_string() });
        let author = Author { agent: Some(token.agent.clone()), instance: None };
        Audit::open(&state, edit.config.audit, author)?.note("enrolment", &facts).await?;
        Identity::confirm(&state)?;
    }
    let ca_files = enrolment.ca_files.into_iter().chain(enrolment.network_ca_files);
    let unreadable_ca_files = ca_files.filter(|file| is_unreadable_by_service(file, &state)).collect();
    let login_files = enrolment.proxy_password_file.into_iter().chain(enrolment.keytab_file);
    let unreadable_login_files = login_files.filter(|file| is_unreadable_by_service(file, &state)).collect();
    Ok(Ok(Enrolled { key, unreadable_ca_files, unreadable_login_files, edit, directory, _lock: lock }))
}

impl Enrolled {
    /// Saves `agent.toml`, and creates an empty allowlist if there is no allowlist yet.
    pub fn save_config(&self) -> anyhow::Result<ConfigOutcome> {
        match self.edit.save() {
            Ok(()) => {}
            Err(SaveError::ReadOnly) => return Ok(ConfigOutcome::ReadOnly),
            Err(error) => return Err(anyhow!("{}: {error}", self.edit.file().display())),
        }
        let created_allowlist = !self.directory.allowlist_file().exists();
        if created_allowlist {
            AllowlistEdit::open(&self.directory)?.save()?;
        }
        Ok(ConfigOutcome::Saved { created_allowlist })
    }
}

/// The service runs as the owner of the state directory.
fn is_unreadable_by_service(file: &Path, state: &StateDir) -> bool {
    let (Ok(found), Ok(service)) = (file.metadata(), state.path().metadata()) else { return false };
    let group_can_read = found.gid() == service.gid() && found.mode() & 0o040 != 0;
    found.uid() != service.uid() && !group_can_read && found.mode() & 0o004 == 0
}

fn refuse_to_replace(edit: &EnrolmentEdit, identity: Option<&Identity>) -> anyhow::Result<()> {
    let conflict = match (identity, edit.overwrites) {
        (Some(identity), _) => format!("this agent is enrolled already, as {}", identity.agent),
        (None, Some("token_file")) => format!("{} logs in with a `token_file`", edit.file().display()),
        (None, Some(key)) => format!("{} has another `{key}`", edit.file().display()),
        (None, None) => return Ok(()),
    };
    Err(anyhow!(
        "{conflict}; nothing was changed, and the token has not been used. To go ahead, add --replace"
    ))
}

/// Registers `key`. Nothing in the response is trusted, because the control plane's keys came in the token.
async fn register(
    config: &AgentConfig,
    dialer: Dialer,
    token: &EnrolmentToken,
    key: PublicKey,
) -> anyhow::Result<()> {
    let jwt = LoginProof::sign(&token.key, &token.agent, Purpose::Enrol(key), unix_seconds())?;
    let mut bearer = HeaderValue::try_from(["Bearer ", &jwt].concat())?;
    bearer.set_sensitive(true);
    let url = config.control_plane.url.enrolment_url();
    let request =
        Request::post(&url).header(AUTHORIZATION, bearer).header("content-length", 0).body(Bytes::new())?;
    let response = ServiceClient::new(dialer).send(request, TIMEOUT).await;
    let response = response
        .map_err(|error| anyhow!("{url}: {error}. It is safe to run this again with the same token"))?;

    let refusal =
        response.headers().get(REFUSAL_HEADER).and_then(|value| LoginRefusal::from_header(value.as_bytes()));
    Err(anyhow!(match (response.status(), refusal) {
        // Only 204 counts as success, because a captive portal responds with 200 to everything.
        (StatusCode::NO_CONTENT, _) => return Ok(()),
        (_, Some(LoginRefusal::Used)) => {
            "the token has been used already; if that was not you, have the platform revoke this agent. Each replica needs a token of its own".into()
        }
        (_, Some(LoginRefusal::Expired)) => "the token has expired; ask the platform for a new one".into(),
        (_, Some(LoginRefusal::Revoked)) =>
            "the token has been revoked; ask the platform for a new one".into(),
        (_, Some(LoginRefusal::Clock)) => {
            "this machine's clock differs from the control plane's clock by over five minutes; set it by NTP"
                .into()
        }
        (_, Some(LoginRefusal::Unknown)) => format!("{url} does not know this token; check --url"),
        (status, None) =>
            format!("{url} responded with HTTP {}, which is not an enrolment; check --url", status.as_u16()),
    }))
}

fn unix_seconds() -> u64 {
    jiff::Timestamp::now().as_second().try_into().unwrap_or_default()
}
