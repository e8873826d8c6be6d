//! Drafts the allow rules that a connection needs and the allowlist lacks.

use std::collections::HashSet;
use std::net::IpAddr;

use legate_allowlist::{AllowRule, Allowlist, Method, Origin, PathPattern, RuleSpec};
use legate_authoring::{AllowlistEdit, EntryKind};
use legate_policy::{Action, Class, Connection, Rules};

use crate::new_rule::{RuleRequest, Suggestion, unused_name};

/// With more actions than this, a rule has one pattern for all of their paths.
const MAX_ACTION_PATHS: usize = 20;

/// How the connection's hosts are reached. By default, they are looked up in DNS.
#[derive(Default)]
pub struct Addressing {
    /// The addresses of the connection's origin, instead of a DNS lookup.
    pub addresses: Vec<IpAddr>,
    /// Whether the hosts are reached through the proxy.
    pub via_proxy: bool,
}

/// Adds to `edit` the rules for each origin and for the token endpoint that the allowlist lacks. Returns
/// the new rules. `warn` is told about each rule that is needed but cannot be drafted.
pub async fn add_missing_rules(
    connection: &Connection,
    addressing: &Addressing,
    edit: &mut AllowlistEdit,
    mut warn: impl FnMut(String),
) -> anyhow::Result<Vec<RuleSpec>> {
    let groups = needed_requests(connection);
    let origins = connection.origins.iter().filter(|_| connection.helper().is_none());
    let mut needs = Vec::from_iter(origins.flat_map(|origin| {
        groups.iter().map(move |(methods, paths)| (origin, methods.clone(), paths.clone()))
    }));
    needs.extend(connection.credential.flow.token_url().map(|endpoint| {
        (&endpoint.origin, vec![Method::Post], Vec::from_iter(PathPattern::only(endpoint.url.path())))
    }));
    let (mut added, mut failed) = (Vec::new(), HashSet::new());
    for (origin, methods, paths) in needs {
        let is_first_host = connection.origins.first().is_some_and(|first| first.host() == origin.host());
        let addresses = if is_first_host { &addressing.addresses[..] } else { &[] };
        let any_path = paths.iter().any(PathPattern::is_everything);
        let request = RuleRequest {
            addresses,
            methods: &methods,
            paths: if any_path { &[] } else { &paths },
            any_path,
            via_proxy: addressing.via_proxy,
            url: "",
        };
        match missing_rule(&connection.name, origin, request, &edit.validate()?).await {
            Ok(Some(rule)) => {
                edit.add_rule(EntryKind::Allow, &rule);
                added.push(rule);
            }
            Ok(None) => {}
            Err(error) if failed.insert(origin) => {
                warn(format!("no allow rule could be drafted for {origin}: {error:#}"))
            }
            Err(_) => {}
        }
    }
    Ok(added)
}

async fn missing_rule(
    name: &str,
    origin: &Origin,
    request: RuleRequest<'_>,
    rules: &Rules,
) -> anyhow::Result<Option<RuleSpec>> {
    let example = request.paths.first().and_then(|path| path.shared_example(path));
    let url = format!("{origin}{}", example.as_ref().map_or("/", |path| path.as_str()));
    let start = |_: &str| Ok(RuleSpec { name: unused_name(rules, None, name)?, ..RuleSpec::default() });
    match (RuleRequest { url: &url, ..request }).suggest(rules, start, |_, _| ()).await? {
        Suggestion::Rule(rule) => {
            let alone = Allowlist::new(vec![AllowRule::new(rule.clone())?], Vec::new());
            Ok(alone.allows_beyond(&rules.allowlist).into_iter().next().map(|_| rule))
        }
        Suggestion::AlreadyAllowed(_) => Ok(None),
        Suggestion::Impossible(reason) => Err(anyhow::Error::msg(reason)),
    }
}

/// Returns the actions that could run: the reads, and the writes that something can approve.
fn usable_actions(connection: &Connection) -> impl Iterator<Item = &Action> {
    let actions = connection.actions.iter();
    actions
        .filter(|(name, _)| connection.confirm.is_some() || connection.may_run_unattended(name))
        .map(|(_, action)| action)
}

/// Returns the requests that could run. Methods that need the same paths share a group, and so a rule.
fn needed_requests(connection: &Connection) -> Vec<(Vec<Method>, Vec<PathPattern>)> {
    let mut groups = Vec::<(Vec<Method>, _)>::new();
    for method in Method::ALL.into_iter().filter(|&method| connection.allows_method(method)) {
        let paths = needed_paths(connection, method);
        match groups.iter_mut().find(|(_, same)| *same == paths) {
            Some((methods, _)) => methods.push(method),
            None if paths.is_empty() => {}
            None => groups.push((vec![method], paths)),
        }
    }
    groups
}

fn needed_paths(connection: &Connection, method: Method) -> Vec<PathPattern> {
    let everything = Vec::from_iter("/**".parse());
    let allowed = connection.paths().unwrap_or(&everything);
    let is_read = method == Method::Get
        || method == Method::Post && connection.graphql.is_some()
        || connection
            .classify
            .iter()
            .any(|entry| entry.class == Class::Read && entry.scope.has_method(method));
    if connection.takes_raw_http
        && (is_read || connection.confirm.is_some() || connection.scope.methods.is_some())
    {
        return allowed.to_vec();
    }
    let mut wanted = action_paths(connection, method);
    if connection.unattended_write_methods().contains(&method) {
        let approvals = connection
            .approvals_in_force()
            .filter(|standing| standing.may_cover(None) && standing.scope.has_method(method));
        wanted.extend(
            approvals.flat_map(|standing| standing.scope.paths.as_ref().unwrap_or(&everything)).cloned(),
        );
    }
    let mut paths =
        Vec::from_iter(wanted.iter().flat_map(|path| allowed.iter().filter_map(|own| own.shared_with(path))));
    paths.sort_by_cached_key(ToString::to_string);
    paths.dedup();
    paths
}

fn action_paths(connection: &Connection, method: Method) -> Vec<PathPattern> {
    let actions = usable_actions(connection).filter(|action| action.method == method);
    let mut paths = Vec::from_iter(actions.map(|action| action.pattern.clone()));
    paths.sort_by_cached_key(ToString::to_string);
    paths.dedup();
    let Some(first) = paths.first().filter(|_| paths.len() > MAX_ACTION_PATHS) else { return paths };
    let prefixes =
        std::iter::successors(Some(first.literal_prefix()), |prefix| Some(prefix.rsplit_once('/')?.0));
    let mut wider =
        prefixes.chain([""]).filter_map(|prefix| format!("{prefix}/**").parse::<PathPattern>().ok());
    Vec::from_iter(wider.find(|wide| paths.iter().all(|path| wide.covers(path))))
}
