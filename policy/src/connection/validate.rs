//! Turns the keys of a connection file into a valid [`Connection`].

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use legate_allowlist::{Method, Origin, RequestUrl};

use super::action::ActionEntry;
use super::class::Classify;
use super::credential::CredentialFile;
use super::failure::{FailureEntry, FailureRule};
use super::file::{
    ClassifyEntry, ConnectionFile, DEFAULT_CONFIRM_TIMEOUT, DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES,
    UnapprovedWrites,
};
use super::filter::validate_filters;
use super::flow::{Flow, FlowContext, FlowKeys, GithubApp};
use super::graphql::GraphqlTable;
use super::headers::RequestHeaderName;
use super::protocol::{Protocol, ProtocolContext, ProtocolSetup};
use super::standing::StandingEntry;
use super::tls::TlsFile;
use super::{Action, Approver, Class, ConfirmSettings, Connection, ConnectionState, Scope};
use crate::agent::check_version;
use crate::toml_reader::{List, ParseError, Source, Text, WithLine};
use crate::{AgentConfig, Period, Problem};

/// Every pattern is compiled, even in a proposal that nobody has reviewed, so their number is limited.
const MAX_PATTERNS: usize = 16;
const MAX_CONFIRM_TIMEOUT: Duration = Duration::from_secs(12 * 3600);

/// Parses and validates the file of the connection `name`. If `agent` is given, each secret reference is also
/// checked against the agent's stores.
pub fn parse_connection(
    name: &str,
    source: &Source,
    agent: Option<&AgentConfig>,
) -> Result<ConnectionState, Problem> {
    let mut file: ConnectionFile = source.parse_except(Protocol::NAMES)?;
    check_version(file.version.take()).map_err(|error| source.problem(error))?;
    if file.revoked_at.is_some() {
        return Ok(ConnectionState::Revoked);
    }
    let origins = file.origins.iter().flat_map(|list| list.iter()).map(|origin| &origin.0).collect();
    let context = ProtocolContext {
        kind: file.kind.as_ref().map(|kind| kind.value),
        origins,
        is_for_devices: file.devices.is_some(),
    };
    let setup = ProtocolSetup::read(file.protocol.as_ref(), source, &context)?;
    let terms_digest = super::digest_of_terms(name, &source.json()?);
    validate(name, file, setup, terms_digest, agent).map_err(|error| source.problem(error))
}

fn validate(
    name: &str,
    mut file: ConnectionFile,
    mut setup: Option<ProtocolSetup>,
    terms_digest: String,
    agent: Option<&AgentConfig>,
) -> Result<ConnectionState, ParseError> {
    let missing = |example| {
        ParseError::at(
            1,
            format!("a key is missing; above the first [section], add a line such as {example}"),
        )
    };
    let kind = file.kind.ok_or_else(|| missing("kind = \"bearer_token\""))?;
    let context = FlowContext {
        first_origin: file.origins.as_ref().and_then(|origins| origins.first()).map(|origin| &origin.0),
        installation_id: file.values.0.get(GithubApp::INSTALLATION_ID).and_then(|entry| entry.value.text()),
        has_paths: file.paths.is_some(),
        has_protocol: setup.is_some(),
    };
    let (github_app, aws, negotiate) = (file.github_app, file.aws, file.negotiate);
    let keys =
        FlowKeys { oauth: file.oauth, login: file.login, socket: file.socket, github_app, aws, negotiate };
    let flow = keys.validate(&kind, &context)?;
    let mut scope = match &setup {
        Some(setup) => Scope { methods: Some(vec![setup.method]), paths: Some(setup.paths.clone()) },
        None => Scope::new(file.methods, file.paths),
    };
    if flow.aws_operations().is_some() {
        if scope.methods.is_some() || scope.paths.is_some() || file.graphql.is_some() {
            return Err(kind.error(
                "every one of the `operations` is a POST to /; remove `methods`, `paths` and [graphql]",
            ));
        }
        scope = Scope { methods: Some(vec![Method::Post]), paths: Some(Vec::from_iter("/".parse().ok())) };
        file.request_headers.extend("x-amz-target".parse().map(Text));
    }
    let usual_query_keys = if let Flow::Aws(aws) = &flow { aws.default_query_keys() } else { None };
    let own_origins = setup.as_ref().map(|setup| setup.origins.clone()).filter(|origins| !origins.is_empty());
    let (origins, devices) = match (file.origins.map(List::into_values).or(own_origins), file.devices) {
        // The helper gets a placeholder origin. The name never resolves, and the agent never looks it up.
        (None, None) if matches!(flow, Flow::Helper(_)) && file.tls.is_none() => {
            let origin = format!("http://{name}.helper.invalid").parse::<Origin>();
            (
                vec![
                    origin
                        .map_err(|_| kind.error("give this file a name that ends in a letter or a digit"))?,
                ],
                Vec::new(),
            )
        }
        _ if matches!(flow, Flow::Helper(_)) => {
            return Err(
                kind.error("this kind reaches only its `socket`; take `origins`, `devices` and [tls] out")
            );
        }
        (Some(origins), None) => (origins, Vec::new()),
        (None, Some(devices)) => (Vec::new(), devices.value.to_vec()),
        (Some(_), Some(devices)) => {
            return Err(
                devices.error("a connection has `origins` or `devices`, never both; split it into two files")
            );
        }
        (None, None) => return Err(missing("origins = [\"https://api.example.com\"]")),
    };
    if let Some(entry) =
        file.classify.iter().find(|entry| entry.value.class == Class::Read && entry.value.methods.is_none())
    {
        return Err(entry.error(
            "this would make even DELETE a read; add the `methods` that only read, such as [\"POST\"]",
        ));
    }
    let mut distinct_origins = Vec::new();
    for origin in origins {
        if !distinct_origins.contains(&origin) {
            distinct_origins.push(origin);
        }
    }
    let written = CredentialFile {
        kind,
        flow,
        secrets: file.secrets.0,
        values: file.values.0,
        headers: file.headers.0,
        query: file.query.0,
        per_origin_templates: setup.iter().flat_map(|setup| setup.per_origin_templates.clone()).collect(),
    };
    let classify = |entry: ClassifyEntry| Classify {
        scope: Scope::new(entry.methods, Some(entry.paths)),
        class: entry.class,
    };
    let confirm = confirm_settings(file.unapproved_writes, file.confirm_timeout, file.approvers)?;
    let mut actions = actions(file.actions, distinct_origins.len(), &file.request_headers)?;
    for (name, WithLine { line, value }) in file.checks {
        let check = value
            .validate(&name, &distinct_origins)
            .map_err(|why| ParseError::at(line, format!("the check `{name}`: {why}")))?;
        if actions.insert(name, check).is_some() {
            return Err(ParseError::at(line, "an action has this name too; rename one"));
        }
    }
    setup.iter_mut().for_each(|setup| actions.append(&mut setup.actions));
    let standing = |WithLine { line, value }: WithLine<StandingEntry>| {
        value.validate(&actions, setup.is_some()).map_err(|why| ParseError::at(line, why))
    };
    let standing = file.standing.into_iter().map(standing).collect::<Result<_, _>>()?;
    let protocol = setup.as_ref().map(|setup| &setup.protocol);
    let filters =
        validate_filters(file.filter, &actions, protocol, agent.and_then(AgentConfig::missing_label_key))?;
    let failure = |WithLine { line, value }: WithLine<FailureEntry>| {
        value.validate().map_err(|why| ParseError::at(line, why))
    };
    let failures = match file.failure {
        Some(entries) => entries.into_iter().map(failure).collect::<Result<_, _>>()?,
        None => file.provider.iter().flat_map(|name| FailureRule::of_provider(&name.0.0)).collect(),
    };
    let takes_raw_http = file.raw_http.unwrap_or(actions.is_empty() && setup.is_none());
    let test = file.test.map(|test| check_test(test, &actions, takes_raw_http)).transpose()?;
    let mut credential = written.validate(agent)?;
    let tls =
        file.tls.map(|tls| TlsFile::validate(tls, &mut credential, agent)).transpose()?.unwrap_or_default();
    Ok(ConnectionState::Approved(Arc::new(Connection {
        name: name.to_owned(),
        origins: distinct_origins,
        devices,
        concurrency: file
            .concurrency
            .map(NonZeroU32::get)
            .or(setup.as_ref().and_then(|setup| setup.concurrency)),
        consumers: file.consumers.map(|names| names.into_values().into_iter().map(|name| name.0).collect()),
        scope,
        deny_paths: file.deny_paths.into_iter().map(|pattern| pattern.0).collect(),
        query_keys: file
            .query_keys
            .map(|keys| keys.into_iter().map(|key| key.0.0).collect())
            .or(usual_query_keys),
        request_headers: file.request_headers.into_iter().map(|name| name.0.0).collect(),
        response_headers: file.response_headers.into_iter().map(|name| name.0.0).collect(),
        max_request_bytes: file.max_request_bytes.map_or(DEFAULT_REQUEST_BYTES, |size| size.0),
        max_response_bytes: file.max_response_bytes.map_or(DEFAULT_RESPONSE_BYTES, |size| size.0),
        max_stream_time: file.max_stream_time,
        limit: file.limit,
        bytes_limit: file.bytes_limit,
        filters,
        failures,
        graphql: file.graphql.map(GraphqlTable::validate).transpose()?,
        expires: file.expires.map(|moment| moment.0),
        labels: legate_redact::Labels::new(credential.labels()),
        credential,
        tls,
        classify: file.classify.into_iter().map(|entry| classify(entry.value)).collect(),
        standing,
        provider: file.provider.map(|name| name.0.0),
        actions: actions.into_iter().collect(),
        takes_raw_http,
        test: test.or(setup.as_ref().and_then(|setup| Some(setup.test?.into()))),
        protocol: setup.map(|setup| setup.protocol),
        confirm,
        approved_proposal: file.approved_proposal,
        terms_digest,
    })))
}

fn actions(
    entries: BTreeMap<String, WithLine<ActionEntry>>,
    origins: usize,
    request_headers: &[Text<RequestHeaderName>],
) -> Result<BTreeMap<String, Action>, ParseError> {
    let mut patterns = 0;
    let mut count = |action: Action| {
        let is_listed = |name: &&_| request_headers.iter().any(|listed| listed.0.0 == *name);
        if let Some(name) = action.placement.header_names().find(|name| !is_listed(name)) {
            return Err(format!(
                "add `{name}` to the connection's `request_headers`, above the first section"
            ));
        }
        patterns += action.patterns();
        let too_many = || format!("a connection may have {MAX_PATTERNS} patterns in all; use fewer");
        (patterns <= MAX_PATTERNS).then_some(action).ok_or_else(too_many)
    };
    let validate = |(name, WithLine { line, value }): (String, WithLine<ActionEntry>)| {
        let action = match origins {
            0 | 1 => value.validate(&name).and_then(&mut count),
            _ => {
                Err("an action has only a path, so its connection needs one origin; split it into one file for each origin"
                    .into())
            }
        };
        Ok((name.clone(), action.map_err(|why| ParseError::at(line, format!("the action `{name}`: {why}")))?))
    };
    entries.into_iter().map(validate).collect()
}

fn check_test(
    test: WithLine<String>,
    actions: &BTreeMap<String, Action>,
    takes_raw_http: bool,
) -> Result<String, ParseError> {
    let is_harmless =
        |action: &Action| action.class == Class::Read && action.fill(serde_json::json!({})).is_ok();
    let is_path = takes_raw_http && test.value.starts_with('/') && RequestUrl::parse(&test.value).is_ok();
    if is_path || actions.get(&test.value).is_some_and(is_harmless) {
        return Ok(test.value);
    }
    Err(test.error("`test` names a read action that needs no input, or a path if the connection takes raw requests; correct it"))
}

fn confirm_settings(
    unapproved: Option<UnapprovedWrites>,
    timeout: Option<WithLine<Period>>,
    approvers: Option<WithLine<List<Approver>>>,
) -> Result<Option<ConfirmSettings>, ParseError> {
    if let Some(timeout) = timeout.as_ref().filter(|timeout| timeout.value.0 > MAX_CONFIRM_TIMEOUT) {
        return Err(timeout.error("a write may wait for at most \"12h\"; lower `confirm_timeout`"));
    }
    let first_line = timeout.as_ref().map(|at| at.line).or(approvers.as_ref().map(|at| at.line));
    match (unapproved, first_line) {
        (Some(UnapprovedWrites::Ask), _) => Ok(Some(ConfirmSettings {
            timeout: timeout.map_or(DEFAULT_CONFIRM_TIMEOUT, |timeout| timeout.value.0),
            approvers: approvers.map(|approvers| approvers.value.to_vec()).unwrap_or_default(),
        })),
        (None, Some(line)) => Err(ParseError::at(
            line,
            "this key has no effect, because no write waits for a person; add `unapproved_writes = \"ask\"`",
        )),
        _ => Ok(None),
    }
}
