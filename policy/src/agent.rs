//! `agent.toml`: who the agent is, where it dials, and where its secrets are kept.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use legate_dial::IdentityFiles;
use legate_protocol::{PublicKey, sha256};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::network::{NetworkFile, identity_files};
use crate::reading::{At, ConfigPath, Fault, List, Source, Text, did_you_mean, from_text};
use crate::service_url::parse_protected_url;
use crate::units::{NAME_RULE, is_name};
use crate::{
    AuditConfig, ByteSize, NetworkConfig, Observe, Paused, Period, Problem, Replicas, SecretRef, StoreConfig,
};

from_text!(LinkUrl);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentFile {
    /// The format. Leaving it out means 1.
    version: Option<At<u32>>,
    /// The id that the platform knows this agent by. Replicas share it.
    id: Text<AgentId>,
    /// With true, every write is refused. With "all", every read is too.
    #[serde(default)]
    paused: Paused,
    /// Set it to false where the state directory does not last, or replicas would each take their own.
    first_use_pins: Option<bool>,
    control_plane: At<ControlPlane>,
    #[serde(default)]
    replicas: Replicas,
    network: Option<At<NetworkFile>>,
    limits: Option<At<Limits>>,
    #[serde(default)]
    observe: Observe,
    audit: Option<At<AuditConfig>>,
    #[serde(default)]
    stores: BTreeMap<String, At<StoreConfig>>,
}

/// All of `agent.toml`.
#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// The id that the platform knows this agent by.
    pub id: String,
    /// Which jobs are refused.
    pub paused: Paused,
    /// `[replicas]`.
    pub replicas: Replicas,
    /// Whether a device may be pinned at its first contact.
    pub first_use_pins: bool,
    /// `[control_plane]`.
    pub control_plane: ControlPlane,
    /// `[network]`.
    pub network: NetworkConfig,
    /// `[limits]`.
    pub limits: Limits,
    /// `[observe]`.
    pub observe: Observe,
    /// `[audit]`.
    pub audit: AuditConfig,
    /// `[stores]`, by name.
    pub stores: BTreeMap<String, StoreConfig>,
    /// Of all that is read only at the start. A digest, since the proxy's URL may hold a password.
    fixed: [u8; 32],
}

/// The platform's end of the link.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlPlane {
    /// Where to dial.
    pub url: LinkUrl,
    /// The keys that may sign jobs.
    #[schemars(with = "List<Text<PublicKey>>")]
    pub keys: List<PublicKey>,
    /// Holds the link's bearer token, and is read at each dial. Without it the agent logs in with the
    /// key that enrolling made.
    pub token_file: Option<ConfigPath>,
    client_cert_file: Option<ConfigPath>,
    client_key_file: Option<ConfigPath>,
}

impl ControlPlane {
    /// The certificate to show, where the gateway asks for one.
    pub fn identity(&self) -> Option<IdentityFiles> {
        identity_files(&self.client_cert_file, &self.client_key_file).ok()?
    }
}

/// How much the platform may ask of this agent at once.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Jobs that run at once.
    pub concurrent_jobs: u32,
    /// Jobs that wait for their turn; more get `busy`.
    pub waiting_jobs: u32,
    /// The byte budget for messages, bodies, waiting jobs and unsent results.
    pub memory: ByteSize,
    /// The cap on a job's `timeout_ms`.
    pub job_timeout: Period,
    /// How long running jobs get to finish once the agent is told to stop.
    pub drain_timeout: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            concurrent_jobs: 64,
            waiting_jobs: 1024,
            memory: ByteSize(192 << 20),
            job_timeout: Period(Duration::from_secs(300)),
            drain_timeout: Period(Duration::from_secs(60)),
        }
    }
}

impl Limits {
    fn validate(limits: At<Self>) -> Result<Self, Fault> {
        let Self { concurrent_jobs, waiting_jobs, memory, .. } = limits.value;
        if !(1..=10_000).contains(&concurrent_jobs) || waiting_jobs > 100_000 {
            return Err(
                limits.fault("set `concurrent_jobs` from 1 to 10000, and `waiting_jobs` to at most 100000")
            );
        }
        if memory < ByteSize(96 << 20) {
            return Err(limits.fault(
                "the largest message and the largest job must fit; set `memory` to \"96MiB\" or more",
            ));
        }
        Ok(limits.value)
    }
}

impl AgentConfig {
    pub fn parse(source: &Source) -> Result<Self, Problem> {
        let root = source.table()?;
        if let Some(id) = root.get("id").filter(|id| id.get_ref().as_str() == Some("")) {
            let message =
                "`id` is not set yet; run `legate enroll`, or fill in `id`, `url`, `keys` and `token_file`";
            return Err(source.problem(Fault::at(source.line_of(id.span().start), message)));
        }
        let mut fixed = source.json()?;
        fixed.remove("paused");
        fixed.get_mut("control_plane").and_then(|plane| plane.as_object_mut()?.remove("keys"));
        // These matter only at the start, so a running agent need not restart for them.
        if let Some(replicas) = fixed.get_mut("replicas").and_then(|replicas| replicas.as_object_mut()) {
            replicas.retain(|key, _| !key.starts_with("assume_spent"));
        }
        Self::validate(source.parse()?, fixed).map_err(|fault| source.problem(fault))
    }

    /// Whether the two files differ in more than `keys` and `paused`, which alone change without a restart.
    pub fn needs_restart_since(&self, other: &Self) -> bool {
        self.fixed != other.fixed
    }

    fn validate(file: AgentFile, fixed: serde_json::Map<String, serde_json::Value>) -> Result<Self, Fault> {
        check_version(file.version)?;
        if let Some((name, store)) = file.stores.iter().find(|(name, _)| !is_name(&name.replace('_', "-"))) {
            return Err(store.fault(format!("`{name}` cannot name a store; use {NAME_RULE}")));
        }
        for store in file.stores.values() {
            store.value.validate().map_err(|why| store.fault(why))?;
        }
        let link = &file.control_plane;
        identity_files(&link.value.client_cert_file, &link.value.client_key_file)
            .map_err(|why| link.fault(why))?;
        Ok(Self {
            id: file.id.0.0,
            control_plane: file.control_plane.value,
            network: file.network.map(NetworkFile::validate).transpose()?.unwrap_or_default(),
            limits: file.limits.map(Limits::validate).transpose()?.unwrap_or_default(),
            observe: file.observe,
            audit: file.audit.map(AuditConfig::validate).transpose()?.unwrap_or_default(),
            stores: file.stores.into_iter().map(|(name, store)| (name, store.value)).collect(),
            fixed: sha256(serde_json::Value::from(fixed).to_string().as_bytes()),
            paused: file.paused,
            replicas: file.replicas,
            first_use_pins: file.first_use_pins.unwrap_or(file.replicas.state_lasts),
        })
    }

    /// The files that the agent itself logs in with. No reference resolves to one of them.
    pub fn login_files(&self) -> Vec<&Path> {
        let of_stores = self.stores.values().flat_map(StoreConfig::login_files);
        let (link, network) = (&self.control_plane, &self.network);
        let own = [
            &link.token_file,
            &link.client_key_file,
            &network.proxy_password_file,
            &self.observe.otlp_headers_file,
        ];
        of_stores.chain(own.into_iter().flatten().map(|file| &**file)).collect()
    }

    /// Says why `reference` can never resolve, if that is known without asking its store.
    pub fn check_reference(&self, reference: &SecretRef) -> Result<(), String> {
        let location = reference.location();
        let Some(store) = self.stores.get(location.store()) else {
            // The unknown name is not quoted: it may be the first half of a pasted `user:password`.
            let choice = did_you_mean(location.store(), self.stores.keys().map(String::as_str));
            return Err(format!(
                "the text before the colon names no entry of [stores] in agent.toml; {choice}"
            ));
        };
        if let StoreConfig::File(files) = store
            && self.login_files().contains(&files.directory.join(location.path()).as_path())
        {
            return Err(
                "the agent itself logs in with this file, so it is never sent to a target; use another"
                    .into(),
            );
        }
        store.objection(reference).map_or(Ok(()), |objection| Err(objection.into()))
    }
}

/// Each kind of file may state its format's `version`. Leaving it out means 1.
pub(crate) fn check_version(version: Option<At<u32>>) -> Result<(), Fault> {
    match version {
        Some(version) if version.value != 1 => {
            Err(version.fault("this release reads only `version = 1`; upgrade legate, or correct the number"))
        }
        _ => Ok(()),
    }
}

pub(crate) struct AgentId(String);

impl FromStr for AgentId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let valid = (1..=128).contains(&text.len()) && text.bytes().all(plain);
        valid
            .then(|| Self(text.to_owned()))
            .ok_or("use 1 to 128 letters, digits, dashes, dots and underscores")
    }
}

/// The address of the link: `wss://`, or `ws://` on loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkUrl(Uri);

impl LinkUrl {
    /// The URL.
    pub fn as_uri(&self) -> &Uri {
        &self.0
    }

    /// The link of the control plane at `text`, which may also be just its `https://` origin.
    pub fn of_plane(text: &str) -> Result<Self, String> {
        let is_websocket = text.to_ascii_lowercase().starts_with("ws") && text.contains("://");
        let (secure, plain) = if is_websocket { ("wss", "ws") } else { ("https", "http") };
        let url = parse_protected_url(text, secure, plain)?;
        let path = match url.path().trim_end_matches('/') {
            "" => "/v1/link".into(),
            path => {
                path.strip_suffix("/enroll").map_or_else(|| path.into(), |folder| format!("{folder}/link"))
            }
        };
        let scheme = if url.scheme() == secure { "wss" } else { "ws" };
        format!("{scheme}://{}{path}", url.authority()).parse()
    }

    /// Where to enrol: `enroll`, in place of the last segment of the link's path.
    pub fn enrolment_url(&self) -> String {
        let link = self.0.to_string().replacen("ws", "http", 1);
        format!("{}/enroll", link.rsplit_once('/').map_or(link.as_str(), |(folder, _)| folder))
    }
}

impl FromStr for LinkUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse_protected_url(text, "wss", "ws")?;
        url.as_str().parse().map(Self).map_err(|error| format!("{error}; write it as wss://HOST/PATH"))
    }
}
