//! `connections/NAME.toml`.

use std::num::NonZeroU32;
use std::sync::Arc;

use legate_allowlist::{Method, Origin, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::credential::{Kind, Written};
use super::headers::{Forwarded, Returned};
use super::section::Section;
use super::tls::TlsFile;
use super::writes::Classify;
use super::{Class, Connection, Grant, Scope, Standing};
use crate::agent::check_version;
use crate::device::DevicePattern;
use crate::reading::{At, Fault, List, Source, Text, Word};
use crate::units::Moment;
use crate::{AgentConfig, ByteSize, Problem, Rate, SecretRef, Template};

const DEFAULT_REQUEST_BYTES: usize = 256 << 10;
const DEFAULT_RESPONSE_BYTES: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectionFile {
    version: Option<At<u32>>,
    /// Makes the file a tombstone, which serves nothing.
    revoked_at: Option<Moment>,
    kind: Option<At<Kind>>,
    /// The only places that the secrets may go.
    origins: Option<List<Text<Origin>>>,
    /// In place of `origins`, devices of the allowlist.
    devices: Option<At<List<DevicePattern>>>,
    concurrency: Option<NonZeroU32>,
    /// Who on the platform may use it.
    consumers: Option<List<Text<Word>>>,
    methods: Option<List<Text<Method>>>,
    paths: Option<List<Text<PathPattern>>>,
    /// An empty list has one meaning here: no query at all.
    query_keys: Option<Vec<Text<Word>>>,
    /// Forwarded besides the usual ones.
    #[serde(default)]
    request_headers: Vec<Text<Forwarded>>,
    /// Returned besides the usual ones.
    #[serde(default)]
    response_headers: Vec<Text<Returned>>,
    max_request_bytes: Option<At<ByteSize>>,
    max_response_bytes: Option<At<ByteSize>>,
    limit: Option<Rate>,
    expires: Option<Moment>,
    /// Fields that are read from a store, and scrubbed.
    #[serde(default)]
    secrets: Section<SecretRef>,
    /// Fields that are plain text.
    #[serde(default)]
    values: Section<String>,
    /// Headers to add.
    #[serde(default)]
    headers: Section<Template>,
    /// Query values to add.
    #[serde(default)]
    query: Section<Template>,
    tls: Option<At<TlsFile>>,
    /// Exceptions to the rule that GET and HEAD read, and all else writes.
    #[serde(default)]
    classify: Vec<At<ClassifyEntry>>,
    /// Reversible writes that are approved in advance.
    #[serde(default)]
    standing: Vec<StandingEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClassifyEntry {
    methods: Option<List<Text<Method>>>,
    paths: List<Text<PathPattern>>,
    class: Class,
}

/// Both lists are required, so that a forgotten line never approves everything.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StandingEntry {
    methods: List<Text<Method>>,
    paths: List<Text<PathPattern>>,
    limit: Option<Rate>,
}

pub(crate) fn parse(name: &str, source: &Source, agent: &AgentConfig) -> Result<Grant, Problem> {
    validate(name, source.parse()?, agent).map_err(|fault| source.problem(fault))
}

fn validate(name: &str, file: ConnectionFile, agent: &AgentConfig) -> Result<Grant, Fault> {
    check_version(file.version)?;
    if file.revoked_at.is_some() {
        return Ok(Grant::Revoked);
    }
    let missing = |example| {
        Fault::at(1, format!("a key is missing; above the first [section], add a line such as {example}"))
    };
    let kind = file.kind.ok_or_else(|| missing("kind = \"bearer_token\""))?;
    let (origins, devices) = match (file.origins, file.devices) {
        (Some(origins), None) => (origins.into_values(), Vec::new()),
        (None, Some(devices)) => (Vec::new(), devices.value.to_vec()),
        (Some(_), Some(devices)) => {
            return Err(
                devices.fault("a connection has `origins` or `devices`, never both; make it two files")
            );
        }
        (None, None) => return Err(missing("origins = [\"https://api.example.com\"]")),
    };
    if let Some(entry) =
        file.classify.iter().find(|entry| entry.value.class == Class::Read && entry.value.methods.is_none())
    {
        return Err(entry.fault(
            "this would make even DELETE a read; add the `methods` that only read, such as [\"POST\"]",
        ));
    }
    let mut distinct_origins = Vec::new();
    for origin in origins {
        if !distinct_origins.contains(&origin) {
            distinct_origins.push(origin);
        }
    }
    let written = Written {
        kind,
        secrets: file.secrets.0,
        values: file.values.0,
        headers: file.headers.0,
        query: file.query.0,
    };
    let classify = |entry: ClassifyEntry| Classify {
        scope: scope(entry.methods, Some(entry.paths)),
        class: entry.class,
    };
    let standing = |entry: StandingEntry| Standing {
        scope: scope(Some(entry.methods), Some(entry.paths)),
        limit: entry.limit,
    };
    let mut credential = written.validate(agent)?;
    let tls =
        file.tls.map(|tls| TlsFile::validate(tls, &mut credential, agent)).transpose()?.unwrap_or_default();
    Ok(Grant::Approved(Arc::new(Connection {
        name: name.to_owned(),
        origins: distinct_origins,
        devices,
        concurrency: file.concurrency.map(NonZeroU32::get),
        consumers: file.consumers.map(|names| names.into_values().into_iter().map(|name| name.0).collect()),
        scope: scope(file.methods, file.paths),
        query_keys: file.query_keys.map(|keys| keys.into_iter().map(|key| key.0.0).collect()),
        request_headers: file.request_headers.into_iter().map(|name| name.0.0).collect(),
        response_headers: file.response_headers.into_iter().map(|name| name.0.0).collect(),
        max_request_bytes: body_limit(file.max_request_bytes, DEFAULT_REQUEST_BYTES)?,
        max_response_bytes: body_limit(file.max_response_bytes, DEFAULT_RESPONSE_BYTES)?,
        limit: file.limit,
        expires: file.expires.map(|moment| moment.0),
        credential,
        tls,
        classify: file.classify.into_iter().map(|entry| classify(entry.value)).collect(),
        standing: file.standing.into_iter().map(standing).collect(),
    })))
}

fn scope(methods: Option<List<Text<Method>>>, paths: Option<List<Text<PathPattern>>>) -> Scope {
    Scope { methods: methods.map(List::into_values), paths: paths.map(List::into_values) }
}

fn body_limit(written: Option<At<ByteSize>>, default: usize) -> Result<usize, Fault> {
    match written {
        Some(size) if size.value.0 > MAX_BODY_BYTES => {
            Err(size.fault("a body may be at most \"8MiB\"; lower this limit"))
        }
        Some(size) => Ok(size.value.0),
        None => Ok(default),
    }
}
