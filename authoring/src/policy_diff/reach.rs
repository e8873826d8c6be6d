//! Compares the requests that two versions of a connection allow, and what those requests carry.

use legate_allowlist::{Method, PathPattern};
use legate_policy::{Action, ByteSize, Class, Connection, Credential, Protocol};

use super::{Area, Found, UNJUDGED};
use crate::connection_review::actions::{full_description, summary};
use crate::connection_review::sends::{own_identity, use_of};
use crate::connection_review::widening::{allows_more_calls, makes_the_same_requests};
use crate::connection_review::{destinations, list};
use crate::filter_coverage::{may_reach, raw_paths};

const RAW: &str = "send raw requests";
const MORE_CALLS: (Area, &str) = (Area::Reach, "make more calls");

pub(super) fn describe_new(connection: &Connection, found: &mut Found<'_>) {
    found.add(Area::Reach, "call", destinations(connection));
    add_secrets(connection, None, found);
    found.add_each(Area::Reach, "act as", own_identity(connection));
    add_raw_requests(connection, None, found);
    connection
        .actions
        .iter()
        .for_each(|(name, action)| add_action(connection, name, action, summary(action), found));
}

pub(super) fn compare(new: &Connection, old: &Connection, found: &mut Found<'_>) {
    // Every field is named, so that a new one cannot be added without a decision here.
    let Connection {
        origins,
        devices,
        consumers,
        query_keys,
        request_headers,
        deny_paths,
        actions,
        credential,
        tls,
        protocol,
        limit,
        concurrency,
        expires,
        max_request_bytes,
        // `add_raw_requests` compares these.
        scope: _,
        takes_raw_http: _,
        // Other modules compare these.
        classify: _,
        standing: _,
        confirm: _,
        graphql: _,
        failures: _,
        filters: _,
        bytes_limit: _,
        response_headers: _,
        max_response_bytes: _,
        max_stream_time: _,
        // These allow nothing.
        name: _,
        labels: _,
        provider: _,
        test: _,
        approved_proposal: _,
        terms_digest: _,
    } = new;
    found.add_grown(Area::Reach, "call", Some(origins), Some(&old.origins));
    let new_devices =
        devices.iter().filter(|device| !old.devices.iter().any(|granted| granted.covers(device)));
    found.add_each(Area::Reach, "call the devices", new_devices);
    found.add_grown(Area::Reach, "act for the consumers", consumers.as_deref(), old.consumers.as_deref());
    add_raw_requests(new, Some(old), found);
    let is_lifted = |path: &&PathPattern| {
        !deny_paths.iter().any(|kept| kept.covers_loosely(path)) && may_reach(new, path)
    };
    found.add_each(Area::Reach, "use paths that were denied", old.deny_paths.iter().filter(is_lifted));
    found.add_grown(Area::Reach, "use the query keys", query_keys.as_deref(), old.query_keys.as_deref());
    found.add_grown(
        Area::Reach,
        "set the request headers",
        Some(request_headers),
        Some(&old.request_headers),
    );
    for (name, action) in actions.iter().filter(|(name, action)| earlier_route(name, action, old).is_none()) {
        let describe = if old.actions.contains_key(name) { full_description } else { summary };
        let has_moved = action.operation.is_some()
            && old.actions.get(name).is_some_and(|before| before.path != action.path);
        let place = if has_moved { format!(", at {}", action.path) } else { String::new() };
        add_action(new, name, action, describe(action) + &place, found);
    }

    add_secrets(new, Some(old), found);
    found.add_each(Area::Reach, UNJUDGED, changed_additions(credential, &old.credential));
    if tls.client_cert_file() != old.tls.client_cert_file() {
        found.add(Area::Reach, UNJUDGED, "the client certificate");
    }
    compare_protocols(protocol.as_ref(), old.protocol.as_ref(), found);

    found.add_raised(MORE_CALLS, "limit", [*limit, old.limit], allows_more_calls);
    found.add_raised(MORE_CALLS, "concurrency", [*concurrency, old.concurrency], PartialOrd::gt);
    found.add_raised(
        (Area::Reach, "use the connection for longer"),
        "expires",
        [*expires, old.expires],
        PartialOrd::gt,
    );
    let sizes = [*max_request_bytes, old.max_request_bytes].map(|bytes| Some(ByteSize(bytes)));
    found.add_raised((Area::Reach, "send larger requests"), "max_request_bytes", sizes, PartialOrd::gt);
}

fn is_in_scope(connection: &Connection, method: Method, path: &PathPattern) -> bool {
    connection.allows_method(method)
        && connection.paths().is_none_or(|paths| paths.iter().any(|allowed| allowed.covers(path)))
}

/// `methods` and `paths` also limit actions, so a wider scope can free an action that was already in the file.
fn add_raw_requests(new: &Connection, old: Option<&Connection>, found: &mut Found<'_>) {
    let was_allowed =
        |method, path: &_| old.is_some_and(|old| old.takes_raw_http && is_in_scope(old, method, path));
    for path in raw_paths(new) {
        let methods = list(
            Method::ALL
                .into_iter()
                .filter(|&method| new.allows_method(method) && !was_allowed(method, &path)),
        );
        found.add_each(Area::Reach, RAW, (!methods.is_empty()).then(|| format!("{methods} on {path}")));
    }
    let Some(old) = old.filter(|_| new.protocol.is_none()) else { return };
    for (name, action) in new.actions.iter().filter(|(name, _)| old.actions.contains_key(*name)) {
        let scope = new.paths().map_or_else(
            || vec![action.pattern.clone()],
            |paths| paths.iter().filter_map(|path| path.shared_with(&action.pattern)).collect(),
        );
        if new.allows_method(action.method) && !scope.iter().all(|path| is_in_scope(old, action.method, path))
        {
            add_action(new, name, action, summary(action), found);
        }
    }
}

/// How the platform could make the requests of an action before.
pub(super) enum EarlierRoute<'a> {
    Action(&'a Action),
    Raw,
}

pub(super) fn earlier_route<'a>(
    name: &str,
    action: &Action,
    old: &'a Connection,
) -> Option<EarlierRoute<'a>> {
    if let Some(before) = old.actions.get(name) {
        let is_same = makes_the_same_requests(action, before)
            && (&action.check, &action.pattern) == (&before.check, &before.pattern);
        return is_same.then_some(EarlierRoute::Action(before));
    }
    // A filter on an action also applies to raw requests, but not always to another action.
    let was_raw = old.takes_raw_http
        && action.operation.is_none()
        && is_in_scope(old, action.method, &action.pattern)
        && old.filters.iter().all(|filter| filter.actions.is_empty());
    was_raw.then_some(EarlierRoute::Raw)
}

fn add_action(connection: &Connection, name: &str, action: &Action, request: String, found: &mut Found<'_>) {
    let (area, ability) = match action.class {
        Class::Read => (Area::Reach, "call the action"),
        _ if connection.may_run_unattended(name) => (Area::Write, "call, with nobody asked, the action"),
        _ if connection.confirm.is_none() => (Area::Write, "call, once you allow such writes, the action"),
        _ => (Area::Write, "call, if a person approves, the action"),
    };
    found.add(area, ability, format!("{name}: {request} ({})", action.class.as_str()));
}

fn add_secrets(new: &Connection, old: Option<&Connection>, found: &mut Found<'_>) {
    let was_sent =
        |field, reference| old.is_some_and(|old| old.credential.secrets.get(field) == Some(reference));
    for (field, reference) in
        new.credential.secrets.iter().filter(|&(field, reference)| !was_sent(field, reference))
    {
        found.add(
            Area::Reach,
            "use the secret",
            format!("{reference}, as {field}, at {}", use_of(field, new)),
        );
    }
}

/// Such a value often selects a tenant or a user, so any other value may reach further.
fn changed_additions(new: &Credential, old: &Credential) -> Vec<String> {
    let [own, theirs] =
        [new, old].map(|credential| Vec::from_iter(credential.additions().map(|(text, _)| text)));
    let added = own.iter().filter(|text| !theirs.contains(text)).map(|text| format!("{text} is added"));
    let removed = theirs.iter().filter(|text| !own.contains(text)).map(|text| format!("{text} is removed"));
    let others = [
        (new.values != old.values || new.stored_values != old.stored_values, "[values]"),
        (new.per_origin_templates != old.per_origin_templates, "what each node is sent"),
    ];
    added
        .chain(removed)
        .chain(super::login::changes(&new.flow, &old.flow))
        .chain(others.into_iter().filter(|(differs, _)| *differs).map(|(_, text)| text.into()))
        .collect()
}

fn compare_protocols(new: Option<&Protocol>, old: Option<&Protocol>, found: &mut Found<'_>) {
    match (new, old) {
        (Some(Protocol::Postgres(new)), Some(Protocol::Postgres(old))) => {
            found.add_grown(
                Area::Reach,
                "query the database",
                Some(&[&new.database]),
                Some(&[&old.database]),
            );
            let changed = new
                .queries
                .iter()
                .filter(|(name, query)| old.queries.get(*name).is_some_and(|before| before != *query));
            changed.for_each(|(name, query)| {
                found.add(Area::Reach, "run the query", format!("{name}: {}", query.sql))
            });
            found.add_raised(
                (Area::See, "get more rows"),
                "max_rows",
                [Some(new.max_rows), Some(old.max_rows)],
                PartialOrd::gt,
            );
            let timeouts = [new, old].map(|postgres| Some(legate_policy::Period(postgres.timeout)));
            found.add_raised((Area::Reach, "run longer queries"), "timeout", timeouts, PartialOrd::gt);
        }
        (Some(Protocol::Mcp(new)), Some(Protocol::Mcp(old))) => {
            let changed = new
                .tools
                .iter()
                .filter(|(name, tool)| old.tools.get(*name).is_some_and(|before| before != *tool));
            found.add_each(Area::Reach, "call another version of the tools", changed.map(|(name, _)| name));
            if new.keeps_sessions && !old.keeps_sessions {
                found.add(Area::Reach, "keep state on the server between calls", "keep_sessions");
            }
        }
        _ if new != old => {
            found.add(Area::Reach, UNJUDGED, format!("[{}]", new.or(old).map_or("", Protocol::name)))
        }
        _ => {}
    }
}
