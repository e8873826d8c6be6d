//! `agent.toml`: the agent's identity, its control plane and its secret stores.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use legate_dial::{Bundle, IdentityFiles, KerberosConfig, ProxyAuth};
use legate_protocol::{PublicKey, sha256};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::hook_listener::{HookListener, ListenerTable};
use crate::kerberos::KerberosTable;
use crate::network::{CaFiles, NetworkFile, identity_files};
use crate::service_url::parse_protected_url;
use crate::toml_reader::{ConfigPath, List, ParseError, Source, Text, WithLine, did_you_mean, from_text};
use crate::units::{NAME_RULE, is_name};
use crate::{
    AuditConfig, ByteSize, NetworkConfig, Notify, Observe, Paused, Period, Problem, Replicas, SecretRef,
    StoreConfig,
};

from_text!(LinkUrl);

/// The settings of the agent itself. A change to `paused` or `control_plane.keys` takes effect while the
/// agent runs. Every other change needs a restart.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentFile {
    /// The version of the file format. Only version 1 exists.
    #[schemars(extend("default" = FORMAT_VERSION))]
    version: Option<WithLine<u32>>,
    /// The id by which the control plane knows this agent: 1 to 128 letters, digits, `-`, `.` and `_`. All
    /// replicas of one agent use the same id.
    id: Text<AgentId>,
    /// The kill switch for every replica that reads this file. With `true`, the agent refuses every write.
    /// With `"all"`, it refuses reads too. A change needs no restart.
    #[serde(default)]
    paused: Paused,
    /// Whether the agent may pin a device's certificate at the first contact (trust on first use). Set it to
    /// `false` if the state directory is not persistent, or if there are several replicas. The default is
    /// `true`, unless `[replicas]` has `state_lasts = false`.
    first_use_pins: Option<bool>,
    /// A file with a secret key of at least 32 random characters. The agent uses this key to compute the
    /// labels that replace masked values, such as `[EMAIL:3f9a1c]`. Never give the key to the platform. By
    /// default, the agent creates a key in its state directory. You must supply the file to use masks with
    /// several replicas, or with a state directory that is not persistent.
    label_key_file: Option<ConfigPath>,
    /// Where the agent connects to receive jobs, and how the two sides authenticate each other.
    control_plane: WithLine<ControlPlane>,
    /// How many replicas of this agent run, and whether their state directories are persistent. The replicas
    /// divide two kinds of limit among themselves: each standing approval's `limit`, and each connection's
    /// `bytes_limit`. For example, with two replicas and `limit = "10/1d"`, each replica's share is five
    /// writes a day. The period of a limit, here one day, is its window. A replica records in its state
    /// directory how much of its share it has used.
    #[serde(default)]
    replicas: Replicas,
    /// The proxy and the extra certificate authorities for outgoing connections.
    network: Option<WithLine<NetworkFile>>,
    /// The agent's Kerberos account, for the proxy and for connections with `kind = "negotiate"`.
    kerberos: Option<KerberosTable>,
    /// Limits on the number of jobs, on their memory and on their time.
    limits: Option<WithLine<Limits>>,
    /// The health and metrics endpoints, and where traces are sent.
    #[serde(default)]
    observe: Observe,
    /// How much of the audit log is kept, and where a copy of the log goes.
    audit: Option<WithLine<AuditConfig>>,
    /// Where the agent sends a message when something needs a person.
    notify: Option<WithLine<Notify>>,
    /// The listener for webhooks from internal systems.
    hooks: Option<WithLine<ListenerTable>>,
    /// The secret stores, with one `[stores.NAME]` table for each. You choose the name: 1 to 40 lower-case
    /// letters, digits, dashes and underscores, starting with a letter or a digit. There can be several
    /// stores of one type.
    #[serde(default)]
    stores: BTreeMap<String, WithLine<StoreConfig>>,
}

/// The validated content of `agent.toml`.
#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// The id by which the control plane knows this agent.
    pub id: String,
    /// Which jobs are refused.
    pub paused: Paused,
    /// `[replicas]`.
    pub replicas: Replicas,
    /// Whether a device may be pinned at its first contact.
    pub first_use_pins: bool,
    /// The file with the key for labels, if the admin has supplied one.
    pub label_key_file: Option<ConfigPath>,
    /// `[hooks]`.
    pub hooks: Option<HookListener>,
    /// `[notify]`.
    pub notify: Option<Notify>,
    /// `[control_plane]`.
    pub control_plane: ControlPlane,
    /// `[network]`.
    pub network: NetworkConfig,
    /// `[kerberos]`.
    pub kerberos: Option<KerberosConfig>,
    /// `[limits]`.
    pub limits: Limits,
    /// `[observe]`.
    pub observe: Observe,
    /// `[audit]`.
    pub audit: AuditConfig,
    /// `[stores]`, by name.
    pub stores: BTreeMap<String, StoreConfig>,
    /// A digest of the settings that are read only at startup. The settings are not kept as text, because the
    /// proxy's URL may hold a password.
    startup_settings: [u8; 32],
}

/// Where the agent connects to receive jobs, and how the two sides authenticate each other.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlPlane {
    /// The URL for the link (the agent's WebSocket to the control plane), such as
    /// `wss://control.example.com/v1/link`. `ws://` is accepted only for a loopback address.
    pub url: LinkUrl,
    /// The public keys that may sign jobs, each written as `ed25519:` and 32 bytes in base64. While the
    /// control plane rotates its key, list both the old key and the new key. A change needs no restart.
    #[schemars(with = "List<Text<PublicKey>>")]
    pub keys: List<PublicKey>,
    /// A file with the link token that `legate-control agents add` printed. The agent reads the file each
    /// time it connects, and signs its login with the token. The link token itself is never sent. Without
    /// `token_file`, the agent logs in with the private key that `legate enroll` created. If the file holds
    /// something other than a link token, the agent sends the contents as a bearer token. The control plane
    /// marks a link that uses a bearer token as not authenticated, because a proxy that inspects TLS could
    /// steal the token and forge the agent's results.
    pub token_file: Option<ConfigPath>,
    /// PEM bundles of certificate authorities that the agent trusts for the link, in addition to the
    /// system's roots and `network.ca_files`. Put the platform's private CA here, so that it cannot vouch for
    /// your targets or secret stores.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub ca_files: CaFiles,
    /// A PEM file with a client certificate for the link. It requires `client_key_file`. The agent reads the
    /// file each time it connects, so you can renew the certificate in place.
    client_cert_file: Option<ConfigPath>,
    /// A PEM file with the private key for `client_cert_file`. The key must have no passphrase.
    client_key_file: Option<ConfigPath>,
}

impl ControlPlane {
    /// Returns the client certificate for the link, if one is configured.
    pub fn identity(&self) -> Option<IdentityFiles> {
        identity_files(&self.client_cert_file, &self.client_key_file).ok()?
    }
}

/// Limits on the number of jobs, on their memory and on their time. When one of the two job limits is
/// reached, a target that has few jobs can still get more, so that slow targets do not block the others. The
/// total never exceeds eight times the limit.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How many jobs may talk to targets at the same time, from 1 to 10,000. This is not a hard limit. Even
    /// when it is reached, the agent allows a few jobs for each target, so that a slow target cannot block
    /// the others. For example, with the default limit and 64 jobs stuck on Jira, the agent still runs up to
    /// 8 jobs for Grafana.
    pub concurrent_jobs: u32,
    /// How many jobs may be waiting at the same time, up to 100,000. This covers jobs that wait for a secret
    /// store, and jobs that a concurrency limit holds back. Further jobs are refused with the error `busy`.
    pub waiting_jobs: u32,
    /// How many streams may be open at the same time, up to 100,000. Further streams are refused with the
    /// error `busy`. Most open streams do not count against `concurrent_jobs`. For the exceptions, see
    /// `docs/reference/streams.md`.
    pub open_streams: u32,
    /// The memory budget, which must be at least `"96MiB"`. It is an upper limit, and is not allocated in
    /// advance. The agent sets 64 MiB aside as working space, which it uses to receive messages from the
    /// control plane and to redact bodies. The rest covers request and response bodies, waiting jobs, and
    /// results that the control plane has not acknowledged yet. When the budget is used up, responses wait
    /// for memory, and new jobs are refused with `busy`.
    pub memory: ByteSize,
    /// The longest time that a job may take, even if the job asks for a longer timeout. Once a job has
    /// become a stream, its connection's `max_stream_time` applies instead.
    pub job_timeout: Period,
    /// How long running jobs get to finish after the agent receives a signal to stop. The agent then cancels
    /// the jobs that are left.
    pub drain_timeout: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            concurrent_jobs: 64,
            waiting_jobs: 1024,
            open_streams: 1024,
            memory: ByteSize(192 << 20),
            job_timeout: Period(Duration::from_secs(300)),
            drain_timeout: Period(Duration::from_secs(60)),
        }
    }
}

impl Limits {
    fn validate(limits: WithLine<Self>) -> Result<Self, ParseError> {
        let Self { concurrent_jobs, waiting_jobs, open_streams, memory, .. } = limits.value;
        if !(1..=10_000).contains(&concurrent_jobs) || waiting_jobs > 100_000 {
            return Err(
                limits.error("set `concurrent_jobs` from 1 to 10000, and `waiting_jobs` to at most 100000")
            );
        }
        if open_streams > 100_000 {
            return Err(limits.error("set `open_streams` to at most 100000"));
        }
        if memory < ByteSize(96 << 20) {
            return Err(limits.error(
                "the largest message and the largest job must fit; set `memory` to \"96MiB\" or more",
            ));
        }
        Ok(limits.value)
    }
}

impl AgentConfig {
    /// Parses and validates the text of `agent.toml`.
    pub fn parse(source: &Source) -> Result<Self, Problem> {
        let root = source.table()?;
        if let Some(id) = root.get("id").filter(|id| id.get_ref().as_str() == Some("")) {
            let message =
                "`id` is not set yet; run `legate enroll`, or fill in `id`, `url`, `keys` and `token_file`";
            return Err(source.problem(ParseError::at(source.line_of(id.span().start), message)));
        }
        let mut startup_settings = source.json()?;
        startup_settings.remove("paused");
        startup_settings
            .get_mut("control_plane")
            .and_then(|control_plane| control_plane.as_object_mut()?.remove("keys"));
        // These keys matter only at startup, so a change to them does not call for a restart.
        if let Some(replicas) =
            startup_settings.get_mut("replicas").and_then(|replicas| replicas.as_object_mut())
        {
            replicas.retain(|key, _| !key.starts_with("assume_spent"));
        }
        Self::validate(source.parse()?, startup_settings).map_err(|error| source.problem(error))
    }

    /// Returns whether the two files differ in a setting that needs a restart. `keys` and `paused` need none.
    pub fn needs_restart_since(&self, other: &Self) -> bool {
        self.startup_settings != other.startup_settings
    }

    fn validate(
        file: AgentFile,
        startup_settings: serde_json::Map<String, serde_json::Value>,
    ) -> Result<Self, ParseError> {
        check_version(file.version)?;
        if let Some((name, store)) = file.stores.iter().find(|(name, _)| !is_name(&name.replace('_', "-"))) {
            return Err(store.error(format!("`{name}` cannot name a store; use {NAME_RULE}")));
        }
        for store in file.stores.values() {
            store.value.validate().map_err(|why| store.error(why))?;
        }
        let link = &file.control_plane;
        identity_files(&link.value.client_cert_file, &link.value.client_key_file)
            .map_err(|why| link.error(why))?;
        if let Some(network) = &file.network
            && network.value.proxy_auth.as_ref().is_some_and(|scheme| scheme.0 == ProxyAuth::Negotiate)
            && file.kerberos.is_none()
        {
            return Err(network
                .error("`proxy_auth = \"negotiate\"` needs a keytab; add [kerberos], with `keytab_file`"));
        }
        let mut config = Self {
            kerberos: file.kerberos.map(Into::into),
            id: file.id.0.0,
            label_key_file: file.label_key_file,
            notify: None,
            hooks: file.hooks.map(ListenerTable::validate).transpose()?,
            control_plane: file.control_plane.value,
            network: file.network.map(NetworkFile::validate).transpose()?.unwrap_or_default(),
            limits: file.limits.map(Limits::validate).transpose()?.unwrap_or_default(),
            observe: file.observe,
            audit: file.audit.map(AuditConfig::validate).transpose()?.unwrap_or_default(),
            stores: file.stores.into_iter().map(|(name, store)| (name, store.value)).collect(),
            startup_settings: sha256(serde_json::Value::from(startup_settings).to_string().as_bytes()),
            paused: file.paused,
            replicas: file.replicas,
            first_use_pins: file.first_use_pins.unwrap_or(file.replicas.state_lasts),
        };
        if let Some(notify) = file.notify {
            notify.value.validate().map_err(|why| notify.error(why))?;
            let checked =
                notify.value.references().try_for_each(|reference| config.check_reference(reference));
            checked.map_err(|why| notify.error(why))?;
            config.notify = Some(notify.value);
        }
        Ok(config)
    }

    /// Says why masks cannot be used, if a key in the state directory would not give one value one label.
    pub fn missing_label_key(&self) -> Option<&'static str> {
        let keeps_one_key = self.replicas.count.get() == 1 && self.replicas.state_lasts;
        (self.label_key_file.is_none() && !keeps_one_key).then_some(
            "masks need a key that all replicas share and that outlasts a pod, or one value would get several labels; \
             set `label_key_file` in agent.toml, or `labelKeySecret` in the Helm chart, and restart the agent",
        )
    }

    /// Returns a warning if one of the link's CAs is also trusted for all traffic.
    pub fn link_ca_warning(&self) -> Option<&'static str> {
        let is_shared = |link: &Bundle| self.network.ca_files.iter().any(|shared| shared.overlaps(link));
        self.control_plane.ca_files.iter().any(is_shared).then_some(
            "a CA under [control_plane] is also under [network], so it can vouch for your targets and stores; \
             if it is the platform's CA, remove it from [network], and otherwise remove it from [control_plane]",
        )
    }

    /// Returns the files that hold the agent's own credentials. No secret reference may resolve to one of
    /// them.
    pub fn login_files(&self) -> Vec<&Path> {
        let of_stores = self.stores.values().flat_map(StoreConfig::login_files);
        let (link, network) = (&self.control_plane, &self.network);
        let own = [
            &self.label_key_file,
            &link.token_file,
            &link.client_key_file,
            &network.proxy_password_file,
            &self.observe.otlp_headers_file,
        ];
        let of_listener =
            self.hooks.iter().flat_map(|listener| &listener.identity).map(|identity| &*identity.key);
        let keytab = self.kerberos.iter().map(|kerberos| &*kerberos.keytab_file);
        of_stores
            .chain(own.into_iter().flatten().map(|file| &**file))
            .chain(of_listener)
            .chain(keytab)
            .collect()
    }

    /// Fails if `reference` can never resolve, as far as that is known without contacting the store.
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
        let is_same = |own: &SecretRef| {
            own.location().store() == location.store()
                && store.is_same_path(own.location().path(), location.path())
                && own.field().zip(reference.field()).is_none_or(|(own, field)| own == field)
        };
        if self.notify.iter().flat_map(Notify::references).any(is_same) {
            return Err(
                "[notify] in agent.toml uses this secret, so it is never sent to a target; use another"
                    .into(),
            );
        }
        store.reference_error(reference).map_or(Ok(()), |why| Err(why.into()))
    }
}

/// The only version of the file formats. A file without `version` has this version.
pub(crate) const FORMAT_VERSION: u32 = 1;

pub(crate) fn check_version(version: Option<WithLine<u32>>) -> Result<(), ParseError> {
    match version {
        Some(version) if version.value != FORMAT_VERSION => {
            Err(version.error("this release reads only `version = 1`; upgrade legate, or correct the number"))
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
    /// Returns the URL.
    pub fn as_uri(&self) -> &Uri {
        &self.0
    }

    /// Returns the link URL for the control plane at `text`, which is either a full URL or an `https://`
    /// origin.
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

    /// Returns the enrolment URL: the link's URL with `enroll` in place of its last path segment.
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
