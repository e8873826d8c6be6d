//! Hooks, which let internal systems send events to the platform (LEGATE-SEC-031).
//!
//! Each hook is a file, `hooks/NAME.toml`. They share the listener that `[hooks]` in `agent.toml` opens.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use legate_allowlist::Network;
use legate_protocol::{MAX_EVENT_BYTES, webhook};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::agent::check_version;
use crate::connection::{FilterEntry, validate_filters};
use crate::toml_reader::{ParseError, Source, Text, WithLine, Word};
use crate::{AgentConfig, ByteSize, Connection, Filter, List, Period, Problem, Rate, SecretRef};

const DEFAULT_LIMIT: Rate = Rate { calls: 600, window: Period(Duration::from_mins(1)) };
const MAX_CONSUMERS: usize = 64;
/// The platform sees ids that are made with the secret, so it could test guesses at a short one.
const MIN_SECRET_BYTES: usize = 16;

/// A hook takes webhooks from one internal system at `/hooks/NAME`, and relays them to the platform. Only you can
/// create one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HookFile {
    /// The version of the file format, which is 1.
    version: Option<WithLine<u32>>,
    /// The addresses that may send to this hook. The agent checks the socket's source address, and ignores
    /// headers such as `X-Forwarded-For`.
    networks: List<Text<Network>>,
    /// How the sender authenticates its messages: `github`, `gitea`, `gitlab`, `bearer` or
    /// `standard_webhooks`. For Alertmanager, use `bearer`.
    scheme: Scheme,
    /// Where to find the secret that the agent shares with the sender. The secret must have at least 16
    /// characters.
    secret: WithLine<SecretRef>,
    /// The kinds of event to relay, such as `push`. For any other kind, the agent responds with 200 but does
    /// not relay the event. By default, the agent relays every kind.
    events: Option<WithLine<List<String>>>,
    /// The platform's users that may get the events. By default, the platform decides who gets them. The
    /// agent relies on the platform to apply this list, so the list does not protect you from a hostile
    /// platform.
    consumers: Option<WithLine<List<Text<Word>>>>,
    /// The size limit of a message's body. It is at most 1 MiB.
    #[schemars(extend("default" = "1MiB"))]
    max_bytes: Option<WithLine<ByteSize>>,
    /// A rate limit on messages whose signature or token is valid. Each replica counts separately.
    #[schemars(extend("default" = "600/1m"))]
    limit: Option<Rate>,
    /// Filters, which remove fields from each message and mask values in it. They have the same keys as a
    /// connection's filters, except that `paths` and `actions` are not allowed. Where the table says
    /// "response", read "message".
    #[serde(default)]
    filter: Vec<WithLine<FilterEntry>>,
}

/// How a sender proves that a message is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    /// An HMAC of the body, in `X-Hub-Signature-256`.
    Github,
    /// The same as `github`.
    Gitea,
    /// The secret itself, in `X-Gitlab-Token`.
    Gitlab,
    /// The secret itself, in `Authorization: Bearer`.
    #[serde(alias = "alertmanager")]
    Bearer,
    /// An HMAC of an id, a time and the body, in `webhook-signature`.
    StandardWebhooks,
}

/// One validated hook.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named as in the file")]
pub struct Hook {
    pub name: String,
    pub networks: Vec<Network>,
    pub scheme: Scheme,
    pub secret: SecretRef,
    pub events: Option<Vec<String>>,
    pub consumers: Option<Vec<String>>,
    pub max_bytes: usize,
    pub limit: Rate,
    pub filters: Vec<Filter>,
}

impl Hook {
    /// Parses a hook's file. Without `agent`, what depends on `agent.toml` is not checked.
    pub(crate) fn parse(name: &str, source: &Source, agent: Option<&AgentConfig>) -> Result<Self, Problem> {
        Self::validate(name, source.parse()?, agent).map_err(|error| source.problem(error))
    }

    fn validate(name: &str, file: HookFile, agent: Option<&AgentConfig>) -> Result<Self, ParseError> {
        check_version(file.version)?;
        if agent.is_some_and(|agent| agent.hooks.is_none()) {
            return Err(ParseError::at(
                1,
                "a hook needs a listener; add [hooks] with `listen` to agent.toml, and restart the agent",
            ));
        }
        agent
            .iter()
            .try_for_each(|agent| agent.check_reference(&file.secret.value))
            .map_err(|why| file.secret.error(why))?;
        if let Some(size) = file.max_bytes.as_ref().filter(|size| size.value.0 > MAX_EVENT_BYTES) {
            return Err(size.error("a message may have at most \"1MiB\"; lower `max_bytes`"));
        }
        if let Some(events) =
            file.events.as_ref().filter(|_| matches!(file.scheme, Scheme::Bearer | Scheme::StandardWebhooks))
        {
            return Err(
                events.error("senders with this `scheme` do not name the kind of an event; remove `events`")
            );
        }
        if let Some(events) =
            file.events.as_ref().filter(|events| !events.value.iter().all(|kind| Self::is_plain_word(kind)))
        {
            return Err(events.error(
                "a kind of event has up to 64 letters, digits, spaces and any of _ - . / +; correct `events`",
            ));
        }
        if let Some(consumers) =
            file.consumers.as_ref().filter(|consumers| consumers.value.len() > MAX_CONSUMERS)
        {
            return Err(consumers.error(format!("list at most {MAX_CONSUMERS} consumers")));
        }
        if let Some(scoped) = file.filter.iter().find(|entry| entry.value.is_scoped()) {
            return Err(
                scoped.error("a hook's filter applies to every message; remove `paths` and `actions`")
            );
        }
        Ok(Self {
            name: name.into(),
            networks: file.networks.into_values(),
            scheme: file.scheme,
            secret: file.secret.value,
            events: file.events.map(|events| events.value.to_vec()),
            consumers: file
                .consumers
                .map(|names| names.value.into_values().into_iter().map(|name| name.0).collect()),
            max_bytes: file.max_bytes.map_or(MAX_EVENT_BYTES, |size| size.value.0),
            limit: file.limit.unwrap_or(DEFAULT_LIMIT),
            filters: validate_filters(
                file.filter,
                &BTreeMap::new(),
                None,
                agent.and_then(AgentConfig::missing_label_key),
            )?,
        })
    }

    /// Whether `text` may be relayed from a header. No filter sees a header, so only a short word is.
    pub fn is_plain_word(text: &str) -> bool {
        text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-./+".contains(&byte))
    }

    /// Checks that `secret` suits the hook's scheme. The error gives the cause and the fix.
    pub fn check_secret(&self, secret: &[u8]) -> Result<(), String> {
        let needed = if secret.len() < MIN_SECRET_BYTES {
            "at least 16 characters long"
        } else if self.scheme == Scheme::StandardWebhooks
            && str::from_utf8(secret).ok().and_then(webhook::key_of).is_none()
        {
            "`whsec_` and 24 to 64 bytes in base64"
        } else {
            return Ok(());
        };
        Err(format!(
            "the secret of the hook `{}` is not {needed}; replace it here and at the sender",
            self.name
        ))
    }

    /// Returns an error message if one of the stored values of `connection` reads this hook's secret.
    pub fn exposed_secret_error(&self, connection: &Connection) -> Option<String> {
        let credential = &connection.credential;
        let reads_it =
            |name: &&String| credential.secrets.get(*name).is_some_and(|value| value.overlaps(&self.secret));
        let value = credential.stored_values.iter().find(reads_it)?;
        Some(format!(
            "`{value}` under [values] is never redacted, but it reads the secret of the hook `{}`; name another field of the store",
            self.name
        ))
    }

    /// Whether a sender at `address` may use this hook.
    pub fn admits(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(address.to_canonical()))
    }
}
