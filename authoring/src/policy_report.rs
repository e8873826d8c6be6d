//! Lists everything that a policy lets the platform reach, write and see, for an auditor (LEGATE-SEC-029).

use std::fmt::Display;

use legate_allowlist::{Method, RuleSpec};
use legate_policy::{
    Action, Approver, ByteSize, Connection, ConnectionState, Filter, Period, Protocol, StandingApproval,
};
use serde_json::{Map, Value, json};

use crate::PolicyFiles;
use crate::connection_review::actions::summary;
use crate::connection_review::sends::{own_identity, use_of};
use crate::connection_review::{destinations, list};
use crate::policy_diff::{describe_hook, describe_rule, expiry_of};
use crate::policy_files::Settings;

/// A policy, as text for a person and as JSON for a program.
#[non_exhaustive]
pub struct PolicyReport {
    /// The report's parts, in order.
    pub sections: Vec<Section>,
    /// The same facts as JSON.
    pub json: Value,
}

/// The facts about one connection, or about the allowlist.
#[non_exhaustive]
pub struct Section {
    /// The heading. The platform never chooses this text, apart from a connection's name.
    pub title: String,
    /// The facts, in order.
    pub facts: Vec<Fact>,
}

/// A label and its values.
#[non_exhaustive]
pub struct Fact {
    /// Fixed words that say what the values are.
    pub label: &'static str,
    /// There is at least one value. The platform may have proposed this text.
    pub values: Vec<String>,
}

impl Section {
    fn add(&mut self, label: &'static str, values: impl IntoIterator<Item = impl Display>) {
        let values = texts(values);
        self.facts.extend((!values.is_empty()).then_some(Fact { label, values }));
    }

    /// Adds the fact even if there are no values, because an auditor looks for the absence too.
    fn add_or(
        &mut self,
        label: &'static str,
        values: impl IntoIterator<Item = impl Display>,
        otherwise: &str,
    ) {
        let values = texts(values);
        self.add(label, if values.is_empty() { vec![otherwise.to_owned()] } else { values });
    }
}

fn texts(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl PolicyReport {
    /// Reports on `files`.
    pub fn of(files: &PolicyFiles) -> Self {
        let policy = &files.policy;
        let (allow, deny) = policy.allowlist().specs();
        let revoked = policy.connection_states().filter(|(_, state)| **state == ConnectionState::Revoked);
        let (revoked, warnings) = (texts(revoked.map(|(name, _)| name)), texts(files.warnings()));

        let mut overview = Section { title: "Policy".into(), facts: Vec::new() };
        overview.add("Digest", [policy.digest()]);
        let settings = files.sources.settings.as_ref().map(main_settings).unwrap_or_default();
        overview.add("Settings", settings.iter().map(|(key, value)| format!("{key} = {value}")));
        overview.add("Not included", files.left_out());
        overview.add("Revoked connections", &revoked);
        overview.add("Hooks", policy.hooks().map(|hook| format!("{}: {}", hook.name, describe_hook(hook))));
        overview.add_or("Warnings", &warnings, "none");
        let mut allowlist = Section { title: "Allowlist".into(), facts: Vec::new() };
        let describe = |rule: &RuleSpec| format!("{}: {}", rule.name, describe_rule(rule));
        allowlist.add_or("Allow rules", allow.iter().map(describe), "none");
        allowlist.add_or("Deny rules", deny.iter().map(describe), "none");
        let devices = || policy.devices().iter();
        allowlist.add(
            "Devices",
            devices().map(|device| format!("{}: {}, pin {}", device.name, device.origin, device.pin)),
        );

        let connections = policy.connections().map(|connection| connection_section(connection, files));
        let json = json!({
            "digest": policy.digest(),
            "settings": settings,
            "notes": files.left_out(),
            "warnings": warnings,
            "allow": Vec::from_iter(allow.iter().map(rule_json)),
            "deny": Vec::from_iter(deny.iter().map(rule_json)),
            "devices": Vec::from_iter(devices().map(|device| {
                json!({ "name": device.name, "origin": device.origin.to_string(), "pin": device.pin.to_string() })
            })),
            "connections": Vec::from_iter(policy.connections().map(|connection| connection_json(connection, files))),
            "hooks": Vec::from_iter(policy.hooks().map(|hook| json!({
                "name": hook.name, "networks": texts(&hook.networks), "secret": hook.secret.to_string(),
                "events": hook.events, "consumers": hook.consumers, "max_bytes": hook.max_bytes,
                "limit": hook.limit.to_string(), "filters": Vec::from_iter(hook.filters.iter().map(filter_json)),
            }))),
            "revoked": revoked,
        });
        Self { sections: [overview, allowlist].into_iter().chain(connections).collect(), json }
    }
}

/// Says who the platform is, where secrets are kept, and how jobs are overseen. A proxy's URL may hold a password, so
/// the keys are listed one by one.
fn main_settings(settings: &Settings) -> Map<String, Value> {
    let keys = Value::from(settings.keys.clone());
    let stores = keys["stores"].as_object().into_iter().flat_map(Map::keys);
    let stores = stores.flat_map(|store| {
        ["type", "address", "region", "directory"].map(|key| format!("stores.{store}.{key}"))
    });
    let names = [
        "id",
        "control_plane.url",
        "control_plane.keys",
        "controlPlane.url",
        "controlPlane.keys",
        "paused",
        "audit.copy_to",
        "audit.on_failure",
        "audit.copyToStdout",
        "audit.onFailure",
        "notify.type",
    ];
    let with_value =
        |name: String| Some((keys.pointer(&format!("/{}", name.replace('.', "/")))?.clone(), name));
    names
        .map(str::to_owned)
        .into_iter()
        .chain(stores)
        .filter_map(with_value)
        .map(|(value, name)| (name, value))
        .collect()
}

fn input_names(action: &Action) -> Vec<String> {
    action.input_schema()["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

fn ca_files(connection: &Connection, files: &PolicyFiles) -> Vec<String> {
    let certificates = files.certificates_of(&connection.name).into_iter();
    certificates.filter(|certificate| certificate.is_authority).map(|certificate| certificate.file).collect()
}

/// The limits that a connection has only if its file, or its protocol, sets them.
fn other_limits(connection: &Connection) -> Vec<(&'static str, String)> {
    let of_protocol = match &connection.protocol {
        Some(Protocol::Postgres(postgres)) => Some(("max_rows", postgres.max_rows.to_string())),
        Some(Protocol::Evm(evm)) => Some(("calls_per_day", evm.calls_per_day.to_string())),
        _ => None,
    };
    let concurrency = connection.concurrency.map(|calls| ("concurrency", calls.to_string()));
    let stream_time = connection.max_stream_time.map(|time| ("max_stream_time", time.to_string()));
    [concurrency, stream_time, of_protocol].into_iter().flatten().collect()
}

fn connection_section(connection: &Connection, files: &PolicyFiles) -> Section {
    let policy = &files.policy;
    let mut section = Section { title: format!("Connection {}", connection.name), facts: Vec::new() };
    let credential = &connection.credential;
    section.add("Calls go to", [destinations(connection)]);
    section.add("Those devices are", policy.devices_of(connection).map(|device| &device.name));
    section.add(if connection.has_expired() { "Expired at" } else { "Expires at" }, connection.expires);
    section.add("Extra CAs", ca_files(connection, files));
    section.add("Protocol", connection.protocol.as_ref().map(Protocol::name));
    section.add("Consumers", [connection.consumers.as_ref().map_or_else(|| "any".into(), list)]);
    let secrets = credential
        .secrets
        .iter()
        .map(|(field, at)| format!("{field} from {at}, sent to {}", use_of(field, connection)));
    section.add_or("Secrets", secrets, "none");
    section.add("Acts as", own_identity(connection));
    let operations = credential.flow.aws_operations().into_iter().flatten();
    section.add("AWS operations", operations.map(|(name, class)| format!("{name} is {}", class.as_str())));
    section.add("Added to each request", credential.additions().map(|(text, _)| text));

    let paths = |paths: Option<&[_]>| paths.map_or_else(|| "every path".into(), list);
    let methods = |methods: Option<&[Method]>| methods.map_or_else(|| "every method".into(), list);
    let raw = format!("{} on {}", methods(connection.scope.methods.as_deref()), paths(connection.paths()));
    section.add_or("Raw requests", connection.takes_raw_http.then_some(raw), "none");
    section.add("Denied paths", &connection.deny_paths);
    if connection.takes_raw_http {
        section.add_or(
            "Query keys",
            connection.query_keys.as_ref().map_or_else(|| vec!["any".into()], texts),
            "none",
        );
    }
    section.add("Extra request headers", &connection.request_headers);
    let actions = connection.actions.iter();
    section.add(
        "Actions",
        actions.map(|(name, action)| {
            let inputs = Some(list(input_names(action))).filter(|names| !names.is_empty());
            let class = connection.usual_class_of(action).as_str();
            format!(
                "{name}: {} ({class}), with {}",
                summary(action),
                inputs.map_or("no input".into(), |names| format!("the input {names}"))
            )
        }),
    );
    section.add(
        "Classes",
        connection.classify.iter().map(|entry| {
            format!(
                "{} on {} is {}",
                methods(entry.scope.methods.as_deref()),
                paths(entry.scope.paths.as_deref()),
                entry.class.as_str()
            )
        }),
    );
    if let Some(graphql) = &connection.graphql {
        section.add("GraphQL paths", &graphql.paths);
        section.add_or(
            "GraphQL queries",
            graphql.queries.as_ref().map_or_else(|| vec!["any".into()], texts),
            "none",
        );
        let class_of =
            |(name, class): (&String, &legate_policy::Class)| format!("{name} is {}", class.as_str());
        section.add(
            "GraphQL mutations",
            graphql.mutations.iter().map(class_of).chain(["any other is write_irreversible".into()]),
        );
        section.add("Stored documents", graphql.persisted_queries.iter().map(class_of));
    }

    let standing =
        |has_expired| connection.standing().iter().filter(move |entry| entry.has_expired() == has_expired);
    section.add_or("Writes with nobody asked", standing(false), "none");
    section.add("Expired approvals", standing(true));
    let waits = connection
        .confirm
        .as_ref()
        .map(|confirm| format!("wait up to {} for an admin", Period(confirm.timeout)));
    section.add_or("Other writes", waits, "refused");
    section.add(
        "Approvers",
        connection.confirm.iter().flat_map(|confirm| &confirm.approvers).map(Approver::name),
    );

    section.add_or("Filters", &connection.filters, "none");
    section.add("Extra response headers", &connection.response_headers);
    section.add("Largest request", [ByteSize(connection.max_request_bytes)]);
    section.add("Largest response", [ByteSize(connection.max_response_bytes)]);
    section.add_or("Limit on bytes", connection.bytes_limit, "none");
    section.add_or("Limit on calls", connection.limit, "none");
    section.add("Other limits", other_limits(connection).iter().map(|(key, value)| format!("{key} {value}")));
    section
}

fn rule_json(rule: &RuleSpec) -> Value {
    json!({
        "name": rule.name,
        "hosts": rule.hosts.as_ref().map(texts),
        "networks": rule.networks.as_ref().map(texts),
        "ports": rule.ports.as_ref().map(texts),
        "methods": rule.methods.as_ref().map(texts),
        "paths": rule.paths.as_ref().map(texts),
        "plain_http": rule.plain_http,
        "via_proxy": rule.via_proxy,
        "expires": expiry_of(rule),
    })
}

fn connection_json(connection: &Connection, files: &PolicyFiles) -> Value {
    let policy = &files.policy;
    let secrets = connection.credential.secrets.iter().map(|(field, reference)| {
        json!({ "field": field, "reference": reference.to_string(), "sent_to": use_of(field, connection) })
    });
    let actions = connection.actions.iter().map(|(name, action)| {
        json!({ "name": name, "request": summary(action), "input": action.input_schema(), "class": connection.usual_class_of(action).as_str() })
    });
    let classify = connection.classify.iter().map(|entry| {
        json!({ "methods": entry.scope.methods.as_ref().map(texts), "paths": entry.scope.paths.as_ref().map(texts), "class": entry.class.as_str() })
    });
    let classes = |classes: &std::collections::BTreeMap<String, legate_policy::Class>| {
        Value::from_iter(classes.iter().map(|(name, class)| (name.clone(), class.as_str())))
    };
    let graphql = connection.graphql.as_ref().map(|graphql| {
        json!({
            "paths": texts(&graphql.paths), "queries": graphql.queries, "mutations": classes(&graphql.mutations),
            "persisted_queries": classes(&graphql.persisted_queries), "max_depth": graphql.max_depth,
        })
    });
    json!({
        "name": connection.name,
        "origins": texts(&connection.origins),
        "devices": texts(policy.devices_of(connection).map(|device| &device.name)),
        "expires": connection.expires,
        "protocol": connection.protocol.as_ref().map(Protocol::name),
        "consumers": connection.consumers,
        "secrets": Vec::from_iter(secrets),
        "raw_http": connection.takes_raw_http,
        "methods": connection.scope.methods.as_ref().map(texts),
        "paths": connection.paths().map(texts),
        "deny_paths": texts(&connection.deny_paths),
        "query_keys": connection.query_keys,
        "request_headers": texts(&connection.request_headers),
        "response_headers": texts(&connection.response_headers),
        "actions": Vec::from_iter(actions),
        "classify": Vec::from_iter(classify),
        "graphql": graphql,
        "acts_as": own_identity(connection),
        "aws_operations": connection.credential.flow.aws_operations().map(classes),
        "standing": Vec::from_iter(connection.standing().iter().map(standing_json)),
        "unapproved_writes": if connection.confirm.is_some() { "ask" } else { "refuse" },
        "approvers": texts(connection.confirm.iter().flat_map(|confirm| &confirm.approvers).map(Approver::name)),
        "filters": Vec::from_iter(connection.filters.iter().map(filter_json)),
        "ca_files": ca_files(connection, files),
        "other_limits": Value::from_iter(other_limits(connection)),
        "max_request_bytes": connection.max_request_bytes,
        "max_response_bytes": connection.max_response_bytes,
        "bytes_limit": connection.bytes_limit.map(|limit| limit.to_string()),
        "limit": connection.limit.map(|limit| limit.to_string()),
    })
}

fn standing_json(standing: &StandingApproval) -> Value {
    json!({
        "description": standing.to_string(),
        "actions": standing.actions,
        "methods": standing.scope.methods.as_ref().map(texts),
        "paths": standing.scope.paths.as_ref().map(texts),
        "consumers": standing.consumers,
        "expires": standing.expires,
        "limit": standing.limit().map(|limit| limit.to_string()),
    })
}

fn filter_json(Filter { paths, actions, rule, .. }: &Filter) -> Value {
    json!({
        "paths": texts(paths),
        "actions": actions,
        "keep": rule.keep.as_ref().map(texts),
        "drop": texts(&rule.drop),
        "mask": texts(&rule.masks),
        "patterns": Value::from_iter(rule.patterns.iter().map(|pattern| (pattern.name(), pattern.expression()))),
    })
}
