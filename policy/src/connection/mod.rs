//! A connection: the grant that binds secrets to the only places that they may go (LEGATE-SEC-002).

mod action;
mod approver;
mod check;
mod claim;
mod credential;
mod file;
mod flow;
mod headers;
mod input;
mod protocol;
mod quiet_hours;
mod section;
mod standing;
mod target;
mod terms;
mod tls;
mod tool_schema;
mod value;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use jiff::Timestamp;
use legate_allowlist::{Method, Origin, Path, PathPattern};

pub use action::{Action, Filled};
pub use approver::Approver;
pub use claim::Claim;
pub use credential::ALWAYS_SECRET;
pub use credential::Credential;
pub use file::DEFAULT_REQUEST_BYTES;
pub use file::DEFAULT_RESPONSE_BYTES;
pub use file::parse;
pub(crate) use file::{ConnectionFile, ProviderName};
pub use flow::{Capture, ClientAuth, Endpoint, Flow, JsonTemplate, Login, LoginBody, Oauth};
pub(crate) use headers::{Forwarded, Returned};
pub use protocol::{Evm, EvmMethod, Mcp, Node, Pinning, Postgres, Protocol, Query, Tool, Trust};
pub(crate) use quiet_hours::QuietHours;
pub use standing::{Opinion, Standing, Write};
pub use terms::{PROPOSABLE, Terms, digest_of_terms, terms_of};
pub use tls::Tls;
pub use writes::Class;

use crate::Rate;
use crate::device::DevicePattern;
use crate::reading::{List, Text};

/// What a file in `connections/` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The connection serves.
    Approved(Arc<Connection>),
    /// The file is a tombstone.
    Revoked,
}

/// An approved connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Connection {
    /// The file's name, less `.toml`.
    pub name: String,
    /// The exact origins that it may call. There are none if it is for devices.
    pub origins: Vec<Origin>,
    pub devices: Vec<DevicePattern>,
    /// How many calls each of its targets gets at once.
    pub concurrency: Option<u32>,
    /// Who may use it; everyone, if not set.
    pub consumers: Option<Vec<String>>,
    /// The methods and paths that it may call.
    pub scope: Scope,
    /// The query keys that a job may use; all, if not set.
    pub query_keys: Option<Vec<String>>,
    /// Request headers that are forwarded besides the usual ones.
    pub request_headers: Vec<HeaderName>,
    /// Response headers that are kept besides the usual ones.
    pub response_headers: Vec<HeaderName>,
    /// The largest request body.
    pub max_request_bytes: usize,
    /// The largest response body.
    pub max_response_bytes: usize,
    /// A cap on all of its calls.
    pub limit: Option<Rate>,
    /// When it stops serving.
    pub expires: Option<Timestamp>,
    /// What it adds to a request.
    pub credential: Credential,
    /// How it checks its targets, and what it shows them.
    pub tls: Tls,
    /// What it is a connection to. The platform may have written this.
    pub provider: Option<String>,
    /// What it can do, by name.
    pub actions: BTreeMap<String, Action>,
    /// What it speaks, unless that is plain HTTP.
    pub protocol: Option<Protocol>,
    /// What its protocol has to say in a review.
    pub remarks: Vec<String>,
    /// Whether it takes `http` and `check` jobs.
    pub takes_raw_http: bool,
    /// The action, or the path to GET, that shows whether it works.
    pub test: Option<String>,
    /// Present if a write with no standing approval waits for a person.
    pub asking: Option<Asking>,
    /// The digest of the proposal that it was approved from.
    pub approved_proposal: Option<String>,
    /// The digest of all in its file that a proposal could say.
    pub terms_digest: String,
    pub classify: Vec<writes::Classify>,
    pub standing: Vec<Standing>,
}

/// How a write waits for a person.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Asking {
    /// For how long.
    pub timeout: Duration,
    /// Who may release it from afar.
    pub approvers: Vec<Approver>,
}

impl Connection {
    /// Whether its time is up, on the local clock.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Timestamp::now() >= expires)
    }

    /// Whether the proposal with this digest asks for nothing new.
    pub fn grants_proposal(&self, digest: &str) -> bool {
        self.terms_digest == digest || self.approved_proposal.as_deref() == Some(digest)
    }

    /// Whether it has `devices` in place of `origins`.
    pub fn is_for_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    /// The Unix socket that it reaches in place of the network.
    pub fn helper(&self) -> Option<&std::path::Path> {
        if let Flow::Helper(socket) = &self.credential.flow { Some(socket) } else { None }
    }

    /// Whether the device `name` is within `devices`.
    pub fn names_device(&self, name: &str) -> bool {
        self.devices.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether `method` is within `methods`.
    pub fn allows_method(&self, method: Method) -> bool {
        self.scope.has_method(method)
    }

    pub fn paths(&self) -> Option<&[PathPattern]> {
        self.scope.paths.as_deref()
    }

    /// Whether `path` is within `paths`.
    pub fn allows_path(&self, path: &Path) -> bool {
        self.scope.has_path(path, PathPattern::matches)
    }
}

/// Some methods on some paths. A missing list means all.
#[derive(Debug, PartialEq, Eq)]
pub struct Scope {
    pub methods: Option<Vec<Method>>,
    pub paths: Option<Vec<PathPattern>>,
}

impl Scope {
    fn new(methods: Option<List<Text<Method>>>, paths: Option<List<Text<PathPattern>>>) -> Self {
        Self { methods: methods.map(List::into_values), paths: paths.map(List::into_values) }
    }

    pub fn has_method(&self, method: Method) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.contains(&method))
    }

    fn has_path(&self, path: &Path, matches: fn(&PathPattern, &Path) -> bool) -> bool {
        self.paths.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, path)))
    }
}
