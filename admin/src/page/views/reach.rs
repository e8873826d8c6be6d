//! The Reach page: which secret can go to which origin, and through which rule.

use std::collections::HashMap;
use std::time::Duration;

use legate_allowlist::{Method, Origin, Request};
use legate_authoring::{PolicyFiles, PolicyReport, describe_hook, markdown, secrets_sent_to};
use legate_policy::{Class, Connection, Endpoint, Judgement, Location, Policy};
use serde_json::{Value, json};

use super::texts;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::reach::{Addresses, approval_states, look_up, origins};

const PER_PAGE: usize = 20;
/// How many devices are shown for each connection. The view of a single connection shows all of them.
const MAX_DEVICES: usize = 8;
/// How many rules are shown for each origin. The rules with the highest class come first.
const MAX_RULES: usize = 8;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The names of the connections that use each secret.
type Users<'a> = HashMap<&'a Location, Vec<&'a str>>;

pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let (catalog, wanted) = (request.catalog()?, request.fields.get("q").to_lowercase());
    let (policy, only) = (&catalog.policy, request.fields.given("connection"));
    let serving = || policy.connections().map(AsRef::as_ref).filter(|connection| !connection.has_expired());
    let mut users = Users::new();
    for connection in serving() {
        connection
            .credential
            .secrets
            .values()
            .for_each(|secret| users.entry(secret.location()).or_default().push(&connection.name));
    }
    let is_wanted = |connection: &&Connection| {
        let devices = policy.devices_of(connection).map(|device| device.name.clone());
        let mut words = texts(origins(connection))
            .into_iter()
            .chain(texts(connection.credential.secrets.values()))
            .chain([connection.name.clone()])
            .chain(devices);
        only.is_none_or(|name| name == connection.name)
            && words.any(|word| word.to_lowercase().contains(&wanted))
    };
    let all: Vec<_> = serving().filter(is_wanted).collect();
    let (shown, pager) = page_of(&all, PER_PAGE, request);
    let addresses = look_up(shown.iter().copied(), policy, LOOKUP_TIMEOUT).await;

    let max_devices = if only.is_some() { usize::MAX } else { MAX_DEVICES };
    let describe = |connection: &&Connection| {
        let states = approval_states(connection, policy, &addresses);
        json!({
            "name": connection.name, "lanes": lanes(connection, routes(connection, policy, &addresses, max_devices), &users),
            "more": policy.devices_of(connection).count().saturating_sub(max_devices),
            "consumers": connection.consumers, "asks": connection.confirm.is_some(),
            "standing": states.iter().filter(|state| state.may_run()).count(),
            "filters": texts(&connection.filters), "bytes_limit": connection.bytes_limit.map(|limit| limit.to_string()),
        })
    };
    let hooks = policy
        .hooks()
        .filter(|_| only.is_none())
        .map(|hook| json!({ "name": hook.name, "text": describe_hook(hook) }));
    let context = json!({
        "connections": Vec::from_iter(shown.iter().map(describe)), "hooks": Vec::from_iter(hooks),
        "pager": pager, "q": request.fields.get("q"), "only": only, "broken": texts(&catalog.broken),
    });
    request.show("reach.html", context).await
}

/// Downloads what `legate policy report` prints.
pub(in crate::page) fn report(request: &PageRequest) -> anyhow::Result<Reply> {
    let report = PolicyReport::of(&PolicyFiles::read(&request.directories().config_dir)?);
    Ok(match request.fields.get("format") {
        "json" => Reply::file("legate-policy.json", format!("{}\n", report.json)),
        _ => Reply::file("legate-policy.md", markdown::report(&report)),
    })
}

/// One target of a connection.
struct Route<'a> {
    /// The fields whose secrets go there.
    secrets: Vec<&'a str>,
    /// Whether the target gets the token that the secrets were exchanged for.
    gets_token: bool,
    shown: Value,
}

/// Groups the routes by what they carry, so that no secret is drawn to a target that never gets it.
fn lanes(connection: &Connection, routes: Vec<Route<'_>>, users: &Users<'_>) -> Vec<Value> {
    let describe = |field: &&str| {
        let secret = connection.credential.secrets.get(*field)?;
        let mut others = users.get(secret.location()).cloned().unwrap_or_default();
        others.retain(|name| *name != connection.name);
        others.dedup();
        Some(json!({ "reference": secret.to_string(), "shared_with": others }))
    };
    let groups =
        routes.chunk_by(|one, next| (&one.secrets, one.gets_token) == (&next.secrets, next.gets_token));
    let lane = |group: &[Route<'_>]| {
        let secrets = Vec::from_iter(group[0].secrets.iter().filter_map(describe));
        json!({ "secrets": secrets, "gets_token": group[0].gets_token, "routes": Vec::from_iter(group.iter().map(|route| &route.shown)) })
    };
    groups.map(lane).collect()
}

fn routes<'a>(
    connection: &'a Connection,
    policy: &Policy,
    addresses: &Addresses,
    max_devices: usize,
) -> Vec<Route<'a>> {
    let token_url = connection.credential.flow.token_url();
    let way = |rule: &str, class: Class| json!({ "rule": rule, "class": class.as_str() });
    let to_target = |origin: &Origin, shown| Route {
        secrets: secrets_sent_to(connection, Some(origin)),
        gets_token: token_url.is_some(),
        shown,
    };
    let route = |origin: &Origin, device: Option<&str>| {
        let literal = Vec::from_iter(origin.host().address());
        let found = addresses.get(origin).or(device.map(|_| &literal));
        let mut reachability = legate_authoring::reachability(
            policy,
            connection,
            origin,
            found.map_or(&[], Vec::as_slice),
            device,
        );
        reachability.ways.sort_by_key(|(_, class)| std::cmp::Reverse(*class));
        let more = reachability.ways.drain(reachability.ways.len().min(MAX_RULES)..).count();
        let shown = json!({
            "more": more, "kind": if device.is_some() { "device" } else { "origin" }, "target": origin.to_string(),
            "addresses": found.map(|found| if literal.is_empty() { &found[..] } else { &[] }),
            "ways": reachability.ways.iter().map(|(rule, class)| way(rule, *class)).collect::<Vec<_>>(),
            "closed_by": reachability.closed_by, "narrowed_by": reachability.narrowed_by,
        });
        to_target(origin, shown)
    };
    let to_origin = |origin| match connection.helper() {
        None => route(origin, None),
        Some(socket) => {
            let has_approval = connection.standing().iter().any(|standing| !standing.has_expired());
            let limit = if has_approval { Class::WriteReversible } else { Class::Read };
            let highest = connection
                .classes()
                .into_iter()
                .max()
                .map(|class| if connection.confirm.is_some() { class } else { class.min(limit) });
            to_target(
                origin,
                plain_route(
                    "helper",
                    socket.display(),
                    Vec::from_iter(highest.map(|class| way("", class))),
                    None,
                ),
            )
        }
    };
    let token = token_url.map(|url| Route {
        secrets: secrets_sent_to(connection, None),
        gets_token: false,
        shown: token_route(url, policy, addresses),
    });
    let devices = policy
        .devices_of(connection)
        .take(max_devices)
        .map(|device| route(&device.origin, Some(&device.name)));
    token.into_iter().chain(connection.origins.iter().map(to_origin)).chain(devices).collect()
}

fn token_route(token_url: &Endpoint, policy: &Policy, addresses: &Addresses) -> Value {
    let (origin, path) = (&token_url.origin, Some(token_url.url.path()));
    let found = addresses.get(origin).map_or(&[][..], Vec::as_slice);
    let judged = Judgement::offline(
        policy.allowlist(),
        None,
        Request { origin, method: Some(Method::Post), path },
        found,
    );
    let ways = match &judged.rule {
        Some(rule) if judged.allowed => vec![rule.as_str()],
        None if judged.needs_address => {
            policy.allowlist().allow_rules_for(origin, &[]).iter().map(|allow| allow.rule).collect()
        }
        _ => Vec::new(),
    };
    let ways = ways.into_iter().map(|rule| json!({ "rule": rule, "class": "sign_in" })).collect();
    plain_route("token", token_url, ways, judged.rule.as_deref().filter(|_| !judged.allowed))
}

fn plain_route(kind: &str, target: impl ToString, ways: Vec<Value>, closed_by: Option<&str>) -> Value {
    json!({ "more": 0, "kind": kind, "target": target.to_string(), "addresses": [], "ways": ways, "closed_by": closed_by, "narrowed_by": [] })
}
