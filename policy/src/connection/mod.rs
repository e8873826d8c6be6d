//! A connection binds secrets to the only places where they may be sent (LEGATE-SEC-002).

mod action;
mod approver;
mod check;
mod claim;
mod class;
mod credential;
mod failure;
mod file;
mod filter;
mod flow;
mod graphql;
mod headers;
mod input;
mod lazy_input;
mod protocol;
mod quiet_hours;
mod route;
mod section;
mod standing;
mod standing_target;
mod terms;
mod tls;
mod tool_schema;
mod validate;
mod value;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use indexmap::IndexMap;
use jiff::Timestamp;
use legate_allowlist::{Method, Origin, Path, PathPattern};
use legate_protocol::MAX_WHOLE_BODY_BYTES;

pub use action::{Action, Filled, Placement};
pub use approver::Approver;
pub use claim::Claim;
pub use class::{Class, Classify};
pub use credential::{ALWAYS_SECRET, Credential};
pub use failure::FailureRule;
pub(crate) use file::{ConnectionFile, ProviderName};
pub use file::{DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES};
pub use filter::Filter;
pub(crate) use filter::{FilterEntry, validate_filters};
pub use flow::{
    Assertion, Aws, Capture, ClientAuth, Endpoint, Flow, GithubApp, JsonTemplate, Login, LoginBody, Oauth,
    Thumbprint,
};
pub use graphql::Graphql;
pub(crate) use headers::{RequestHeaderName, ResponseHeaderName};
pub use protocol::{Evm, EvmMethod, Mcp, Node, Pinning, Postgres, Protocol, Query, Tool, Trust};
pub use quiet_hours::QuietHours;
pub use route::Route;
pub use standing::{Opinion, StandingApproval, Write};
pub use standing_target::Target as StandingTarget;
pub use terms::{PROPOSABLE, digest_of_terms, terms_of};
pub use tls::Tls;
pub use validate::parse_connection;

use crate::device::DevicePattern;
use crate::toml_reader::{List, Text};
use crate::{ByteRate, Period, Rate};

/// The state of a connection, according to its file in `connections/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// The connection serves jobs.
    Approved(Arc<Connection>),
    /// The file has `revoked_at`, so the connection serves no job.
    Revoked,
}

/// An approved connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Connection {
    /// The file's name without `.toml`.
    pub name: String,
    /// The exact origins that the connection may call. The list is empty if the connection has `devices`.
    pub origins: Vec<Origin>,
    /// The devices that the connection may call.
    pub devices: Vec<DevicePattern>,
    /// How many calls each target gets at the same time.
    pub concurrency: Option<u32>,
    /// The consumers that may use the connection. `None` allows every consumer.
    pub consumers: Option<Vec<String>>,
    /// The methods and paths that a job may use.
    pub scope: Scope,
    /// The paths that a job may not use, in any spelling.
    pub deny_paths: Vec<PathPattern>,
    /// The query keys that a job may use. `None` allows every key.
    pub query_keys: Option<Vec<String>>,
    /// Request headers that are forwarded besides the usual ones.
    pub request_headers: Vec<HeaderName>,
    /// Response headers that are kept besides the usual ones.
    pub response_headers: Vec<HeaderName>,
    /// The largest request body.
    pub max_request_bytes: usize,
    /// The largest response body.
    pub max_response_bytes: usize,
    /// How long a stream may stay open. `None` stands for the agent's `job_timeout`.
    pub max_stream_time: Option<Period>,
    /// The rate limit on all calls.
    pub limit: Option<Rate>,
    /// The limit on the bytes of all responses.
    pub bytes_limit: Option<ByteRate>,
    /// The entries of `[[filter]]`.
    pub filters: Vec<Filter>,
    /// The entries of `[[failure]]`, or those of the connection's provider.
    pub failures: Vec<FailureRule>,
    /// The `[graphql]` table.
    pub graphql: Option<Graphql>,
    /// When the connection stops serving jobs.
    pub expires: Option<Timestamp>,
    /// What the connection adds to each request.
    pub credential: Credential,
    /// The words that come before the credential in a request.
    pub labels: legate_redact::Labels,
    /// The connection's own certificate authorities and client certificate.
    pub tls: Tls,
    /// The name of the service. The control plane may have written this text.
    pub provider: Option<String>,
    /// The actions, in order of name. A `BTreeMap` would take the memory of eleven actions even for one.
    pub actions: IndexMap<String, Action>,
    /// The protocol. `None` means plain HTTP.
    pub protocol: Option<Protocol>,
    /// Whether the connection accepts `http` and `check` jobs.
    pub takes_raw_http: bool,
    /// The action, or the path to GET, that `legate connections test` tries.
    pub test: Option<String>,
    /// How a person is asked about a write that has no standing approval. With `None`, such a write is
    /// refused.
    pub confirm: Option<ConfirmSettings>,
    /// The digest of the proposal from which the file was approved.
    pub approved_proposal: Option<String>,
    /// The digest of those keys of the file that a proposal may set.
    pub terms_digest: String,
    /// The entries of `[[classify]]`.
    pub classify: Vec<Classify>,
    /// The entries of `[[standing]]`, in the order of the file.
    pub standing: Vec<StandingApproval>,
}

/// The settings for asking a person to approve a write.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfirmSettings {
    /// How long the write waits.
    pub timeout: Duration,
    /// The approvers whose signature approves the write.
    pub approvers: Vec<Approver>,
}

impl Connection {
    /// Returns whether `expires` has passed, by the local clock.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Timestamp::now() >= expires)
    }

    /// Returns whether the proposal with this digest is already approved, or says the same as the file.
    pub fn grants_proposal(&self, digest: &str) -> bool {
        self.terms_digest == digest || self.approved_proposal.as_deref() == Some(digest)
    }

    /// Returns whether the connection has `devices` instead of `origins`.
    pub fn is_for_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Returns the Unix socket of the helper, if the kind is `linked_device`.
    pub fn helper(&self) -> Option<&std::path::Path> {
        if let Flow::Helper(socket) = &self.credential.flow { Some(socket) } else { None }
    }

    /// Returns every rule that finds a failure in a response, in the order in which they are tried.
    pub fn failure_rules(&self) -> impl Iterator<Item = &FailureRule> {
        let ended = if let Flow::Login(login) = &self.credential.flow { &login.ended[..] } else { &[] };
        self.failures.iter().chain(ended)
    }

    /// Whether the device `name` is within `devices`.
    pub fn names_device(&self, name: &str) -> bool {
        self.devices.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether `method` is within `methods`.
    pub fn allows_method(&self, method: Method) -> bool {
        self.scope.has_method(method)
    }

    /// Returns the patterns of `paths`. `None` allows every path.
    pub fn paths(&self) -> Option<&[PathPattern]> {
        self.scope.paths.as_deref()
    }

    /// Whether `path` is within `paths`, and not within `deny_paths`.
    pub fn allows_path(&self, path: &Path) -> bool {
        self.scope.has_path(path, PathPattern::matches) && !self.denies_path(path)
    }

    /// Whether `path` is within `deny_paths`.
    pub fn denies_path(&self, path: &Path) -> bool {
        self.deny_paths.iter().any(|pattern| pattern.matches_loosely(path))
    }

    /// The largest request body that is not streamed to the target.
    pub fn max_whole_request_bytes(&self) -> usize {
        self.max_request_bytes.min(MAX_WHOLE_BODY_BYTES)
    }

    /// The largest response body that is not streamed to the platform.
    pub fn max_whole_response_bytes(&self) -> usize {
        self.max_response_bytes.min(MAX_WHOLE_BODY_BYTES)
    }

    /// Returns an error message if one of this connection's stored values reads a secret of `other`.
    pub fn exposed_secret_error(&self, other: &Self) -> Option<String> {
        let (value, secret) = self.credential.value_exposing_secret_of(&other.credential)?;
        Some(format!(
            "`{value}` under [values] is never redacted, but it reads the secret `{secret}` of the connection \
             `{}`; name a different field after `#` in each reference, or put both in the same table",
            other.name
        ))
    }
}

/// A set of methods and paths.
#[derive(Debug, PartialEq, Eq)]
pub struct Scope {
    /// The methods. `None` means every method.
    pub methods: Option<Vec<Method>>,
    /// The path patterns. `None` means every path.
    pub paths: Option<Vec<PathPattern>>,
}

impl Scope {
    fn new(methods: Option<List<Text<Method>>>, paths: Option<List<Text<PathPattern>>>) -> Self {
        Self { methods: methods.map(List::into_values), paths: paths.map(List::into_values) }
    }

    /// Returns whether the scope includes `method`.
    pub fn has_method(&self, method: Method) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.contains(&method))
    }

    fn has_path(&self, path: &Path, matches: fn(&PathPattern, &Path) -> bool) -> bool {
        self.paths.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, path)))
    }
}
