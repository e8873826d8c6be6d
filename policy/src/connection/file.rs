//! `connections/NAME.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use legate_allowlist::{Method, Origin, PathPattern, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use super::action::ActionEntry;
use super::check::CheckEntry;
use super::credential::Written;
use super::flow::{Flow, FlowKeys, Kind, LoginFile, OauthFile};
use super::headers::{Forwarded, Returned};
use super::protocol::{Around, Declared, Protocol};
use super::section::Section;
use super::standing::StandingEntry;
use super::tls::TlsFile;
use super::value::ValueEntry;
use super::writes::Classify;
use super::{Action, Approver, Asking, Class, Connection, Grant, Scope};
use crate::agent::check_version;
use crate::device::DevicePattern;
use crate::reading::{At, ConfigPath, Fault, List, Source, Text, Word};
use crate::units::Moment;
use crate::{AgentConfig, ByteSize, Period, Problem, Rate, SecretRef, Template};

pub const DEFAULT_REQUEST_BYTES: usize = 256 << 10;
pub const DEFAULT_RESPONSE_BYTES: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 8 << 20;
/// Each is compiled, also for a proposal that nobody has looked at.
const MOST_PATTERNS: usize = 16;
const DEFAULT_WAIT: Duration = Duration::from_secs(600);
const LONGEST_WAIT: Duration = Duration::from_secs(12 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectionFile {
    version: Option<At<u32>>,
    /// Makes the file a tombstone, which serves nothing.
    revoked_at: Option<Moment>,
    kind: Option<At<Kind>>,
    /// What it speaks in place of plain HTTP: evm, mcp or postgres.
    protocol: Option<At<String>>,
    /// The only places that the secrets may go.
    origins: Option<List<Text<Origin>>>,
    /// In place of `origins`, devices of the allowlist.
    devices: Option<At<List<DevicePattern>>>,
    /// In place of either, the Unix socket of a `linked_device`'s helper.
    socket: Option<At<ConfigPath>>,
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
    /// Fields that are no secret: plain text, or { from = "STORE:PATH" }.
    #[serde(default)]
    values: Section<ValueEntry>,
    /// Headers to add.
    #[serde(default)]
    headers: Section<Template>,
    /// Query values to add.
    #[serde(default)]
    query: Section<Template>,
    oauth: Option<At<OauthFile>>,
    login: Option<At<LoginFile>>,
    tls: Option<At<TlsFile>>,
    /// Exceptions to the rule that GET and HEAD read, and all else writes.
    #[serde(default)]
    classify: Vec<At<ClassifyEntry>>,
    /// Reversible writes that are approved in advance.
    #[serde(default)]
    standing: Vec<At<StandingEntry>>,
    provider: Option<Text<ProviderName>>,
    /// What a job may name in place of a raw request.
    #[serde(default)]
    actions: BTreeMap<String, At<ActionEntry>>,
    /// Checks that a job may name as actions.
    #[serde(default)]
    checks: BTreeMap<String, At<CheckEntry>>,
    /// Whether it takes raw requests beside its actions.
    raw_http: Option<bool>,
    /// The read action, or the path to GET, that `legate connections test` tries.
    test: Option<At<String>>,
    /// What becomes of a write that no standing approval covers.
    unapproved_writes: Option<UnapprovedWrites>,
    /// How long a write waits for a person.
    confirm_timeout: Option<At<Period>>,
    /// The SSH keys whose signature releases a waiting write.
    approvers: Option<At<List<Approver>>>,
    /// The digest of the proposal that this file was approved from.
    approved_proposal: Option<String>,
    /// Digests of the fields that the platform last proposed, by which an approval tells your edits from those.
    #[serde(rename = "proposed_fields")]
    _proposed_fields: Option<String>,
    /// The same for the last import.
    #[serde(rename = "imported_fields")]
    _imported_fields: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClassifyEntry {
    methods: Option<List<Text<Method>>>,
    paths: List<Text<PathPattern>>,
    class: Class,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum UnapprovedWrites {
    Refuse,
    Ask,
}

/// Printable ASCII, so that no other script can pass for a name that the admin knows.
pub(crate) struct ProviderName(String);

impl FromStr for ProviderName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            (1..=120).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        is_plain.then(|| Self(text.into())).ok_or("write 1 to 120 printable ASCII characters")
    }
}

/// Without `agent`, references are not held against the stores.
pub fn parse(name: &str, source: &Source, agent: Option<&AgentConfig>) -> Result<Grant, Problem> {
    let mut file: ConnectionFile = source.parse_but(Protocol::NAMES)?;
    check_version(file.version.take()).map_err(|fault| source.problem(fault))?;
    if file.revoked_at.is_some() {
        return Ok(Grant::Revoked);
    }
    let origins = file.origins.iter().flat_map(|list| list.iter()).map(|origin| &origin.0).collect();
    let around = Around {
        kind: file.kind.as_ref().map(|kind| kind.value),
        origins,
        is_for_devices: file.devices.is_some(),
    };
    let declared = Declared::read(file.protocol.as_ref(), source, &around)?;
    let terms_digest = super::digest_of_terms(name, &source.json()?);
    validate(name, file, declared, terms_digest, agent).map_err(|fault| source.problem(fault))
}

fn validate(
    name: &str,
    file: ConnectionFile,
    mut declared: Option<Declared>,
    terms_digest: String,
    agent: Option<&AgentConfig>,
) -> Result<Grant, Fault> {
    let missing = |example| {
        Fault::at(1, format!("a key is missing; above the first [section], add a line such as {example}"))
    };
    let kind = file.kind.ok_or_else(|| missing("kind = \"bearer_token\""))?;
    let flow = FlowKeys { oauth: file.oauth, login: file.login, socket: file.socket }.validate(&kind)?;
    let own_origins =
        declared.as_ref().map(|declared| declared.origins.clone()).filter(|origins| !origins.is_empty());
    let (origins, devices) = match (file.origins.map(List::into_values).or(own_origins), file.devices) {
        // A name that nothing resolves, and that the agent never looks up.
        (None, None) if matches!(flow, Flow::Helper(_)) && file.tls.is_none() => {
            let origin = format!("http://{name}.helper.invalid").parse::<Origin>();
            (
                vec![
                    origin
                        .map_err(|_| kind.fault("give this file a name that ends in a letter or a digit"))?,
                ],
                Vec::new(),
            )
        }
        _ if matches!(flow, Flow::Helper(_)) => {
            return Err(
                kind.fault("this kind reaches only its `socket`; take `origins`, `devices` and [tls] out")
            );
        }
        (Some(origins), None) => (origins, Vec::new()),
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
        flow,
        secrets: file.secrets.0,
        values: file.values.0,
        headers: file.headers.0,
        query: file.query.0,
        placed_aside: declared.iter().flat_map(|declared| declared.placed.clone()).collect(),
    };
    let classify = |entry: ClassifyEntry| Classify {
        scope: Scope::new(entry.methods, Some(entry.paths)),
        class: entry.class,
    };
    let asking = asking(file.unapproved_writes, file.confirm_timeout, file.approvers)?;
    let mut actions = actions(file.actions, distinct_origins.len())?;
    for (name, At { line, value }) in file.checks {
        let check = value
            .validate(&name, &distinct_origins)
            .map_err(|why| Fault::at(line, format!("the check `{name}`: {why}")))?;
        if actions.insert(name, check).is_some() {
            return Err(Fault::at(line, "an action has this name too; rename one"));
        }
    }
    declared.iter_mut().for_each(|declared| actions.append(&mut declared.actions));
    let standing = |At { line, value }: At<StandingEntry>| {
        value.validate(&actions, declared.is_some()).map_err(|why| Fault::at(line, why))
    };
    let standing = file.standing.into_iter().map(standing).collect::<Result<_, _>>()?;
    let takes_raw_http = file.raw_http.unwrap_or(actions.is_empty() && declared.is_none());
    let test = file.test.map(|test| check_test(test, &actions, takes_raw_http)).transpose()?;
    let mut credential = written.validate(agent)?;
    let tls =
        file.tls.map(|tls| TlsFile::validate(tls, &mut credential, agent)).transpose()?.unwrap_or_default();
    Ok(Grant::Approved(Arc::new(Connection {
        name: name.to_owned(),
        origins: distinct_origins,
        devices,
        concurrency: file
            .concurrency
            .map(NonZeroU32::get)
            .or(declared.as_ref().and_then(|declared| declared.concurrency)),
        consumers: file.consumers.map(|names| names.into_values().into_iter().map(|name| name.0).collect()),
        scope: match &declared {
            Some(declared) => {
                Scope { methods: Some(vec![declared.method]), paths: Some(declared.paths.clone()) }
            }
            None => Scope::new(file.methods, file.paths),
        },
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
        standing,
        provider: file.provider.map(|name| name.0.0),
        actions,
        takes_raw_http,
        test: test.or(declared.as_ref().and_then(|declared| Some(declared.test?.into()))),
        remarks: declared.iter().flat_map(|declared| declared.remarks.clone()).collect(),
        protocol: declared.map(|declared| declared.protocol),
        asking,
        approved_proposal: file.approved_proposal,
        terms_digest,
    })))
}

fn actions(
    entries: BTreeMap<String, At<ActionEntry>>,
    origins: usize,
) -> Result<BTreeMap<String, Action>, Fault> {
    let mut patterns = 0;
    let mut count = |action: Action| {
        patterns += action.patterns();
        let crowded = || format!("a connection may have {MOST_PATTERNS} patterns in all; use fewer");
        (patterns <= MOST_PATTERNS).then_some(action).ok_or_else(crowded)
    };
    let validate = |(name, At { line, value }): (String, At<ActionEntry>)| {
        let action = match origins {
            0 | 1 => value.validate(&name).and_then(&mut count),
            _ => {
                Err("an action has only a path, so its connection needs one origin; make it several files"
                    .into())
            }
        };
        Ok((name.clone(), action.map_err(|why| Fault::at(line, format!("the action `{name}`: {why}")))?))
    };
    entries.into_iter().map(validate).collect()
}

fn check_test(
    test: At<String>,
    actions: &BTreeMap<String, Action>,
    takes_raw_http: bool,
) -> Result<String, Fault> {
    let is_harmless =
        |action: &Action| action.class == Class::Read && action.fill(serde_json::json!({})).is_ok();
    let is_path = takes_raw_http && test.value.starts_with('/') && RequestUrl::parse(&test.value).is_ok();
    if is_path || actions.get(&test.value).is_some_and(is_harmless) {
        return Ok(test.value);
    }
    Err(test.fault("`test` names a read action that needs no input or, where raw requests are taken, a path"))
}

fn asking(
    unapproved: Option<UnapprovedWrites>,
    timeout: Option<At<Period>>,
    approvers: Option<At<List<Approver>>>,
) -> Result<Option<Asking>, Fault> {
    if let Some(timeout) = timeout.as_ref().filter(|timeout| timeout.value.0 > LONGEST_WAIT) {
        return Err(timeout.fault("a write may wait for at most \"12h\"; lower `confirm_timeout`"));
    }
    let first_line = timeout.as_ref().map(|at| at.line).or(approvers.as_ref().map(|at| at.line));
    match (unapproved, first_line) {
        (Some(UnapprovedWrites::Ask), _) => Ok(Some(Asking {
            timeout: timeout.map_or(DEFAULT_WAIT, |timeout| timeout.value.0),
            approvers: approvers.map(|approvers| approvers.value.to_vec()).unwrap_or_default(),
        })),
        (None, Some(line)) => {
            Err(Fault::at(line, "no write waits for a person here; add `unapproved_writes = \"ask\"`"))
        }
        _ => Ok(None),
    }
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
