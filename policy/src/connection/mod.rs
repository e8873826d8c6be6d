//! A connection: the grant that binds secrets to the only places that they may go (LEGATE-SEC-002).

mod credential;
mod file;
mod headers;
mod section;
mod tls;
mod writes;

pub(crate) use file::ConnectionFile;
pub(crate) use headers::{Forwarded, Returned};
use std::sync::Arc;

use http::HeaderName;
use jiff::Timestamp;
use legate_allowlist::{Method, Origin, Path, PathPattern};

pub use credential::Credential;
pub(crate) use file::parse;
pub use tls::Tls;
pub use writes::{Class, Standing};

use crate::Rate;
use crate::device::DevicePattern;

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
#[non_exhaustive]
pub struct Connection {
    /// The file's name, less `.toml`.
    pub name: String,
    /// The exact origins that it may call. There are none if it is for devices.
    pub origins: Vec<Origin>,
    devices: Vec<DevicePattern>,
    /// How many calls each of its targets gets at once.
    pub concurrency: Option<u32>,
    /// Who may use it; everyone, if not set.
    pub consumers: Option<Vec<String>>,
    /// The methods and paths that it may call.
    scope: Scope,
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
    classify: Vec<writes::Classify>,
    standing: Vec<Standing>,
}

impl Connection {
    /// Whether its time is up, on the local clock.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Timestamp::now() >= expires)
    }

    /// Whether it has `devices` in place of `origins`.
    pub fn is_for_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Whether the device `name` is within `devices`.
    pub fn names_device(&self, name: &str) -> bool {
        self.devices.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether `method` is within `methods`.
    pub fn allows_method(&self, method: Method) -> bool {
        self.scope.has_method(method)
    }

    pub(crate) fn paths(&self) -> Option<&[PathPattern]> {
        self.scope.paths.as_deref()
    }

    /// Whether `path` is within `paths`.
    pub fn allows_path(&self, path: &Path) -> bool {
        self.scope.has_path(path, PathPattern::matches)
    }
}

/// Some methods on some paths. A missing list means all.
#[derive(Debug, PartialEq, Eq)]
struct Scope {
    methods: Option<Vec<Method>>,
    paths: Option<Vec<PathPattern>>,
}

impl Scope {
    fn has_method(&self, method: Method) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.contains(&method))
    }

    fn has_path(&self, path: &Path, matches: fn(&PathPattern, &Path) -> bool) -> bool {
        self.paths.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, path)))
    }
}
