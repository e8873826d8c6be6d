//! Warns about config files that load, but probably do not do what the admin meant. It makes no DNS lookup.

use std::path::Path;

use legate_allowlist::{Method, Origin, PathPattern, Request, RequestUrl};
use legate_policy::parse::Source;
use legate_policy::{ConfigDir, Connection, Policy, Problem};

use crate::filter_coverage::{bypassed_by, may_reach};

/// Returns warnings about doubtful rules, and then about doubtful connections. `has_proxy` says whether a proxy is
/// set.
pub fn warnings(policy: &Policy, directory: &ConfigDir, has_proxy: bool) -> Vec<Problem> {
    let mut warnings = rule_warnings(policy, &directory.allowlist_file(), has_proxy);
    for connection in policy.connections() {
        let (file, found) =
            (directory.connection_file(&connection.name), connection_warnings(connection, Some(policy)));
        let source = (!found.is_empty()).then(|| Source::read(&file, Path::new("")).ok()).flatten();
        warnings.extend(found.into_iter().map(|warning| warning.locate(&file, source.as_ref())));
    }
    warnings
}

pub(crate) fn rule_warnings(policy: &Policy, file: &Path, has_proxy: bool) -> Vec<Problem> {
    let findings = policy.allowlist().review(has_proxy).into_iter();
    findings
        .map(|found| Problem { file: file.into(), line: Some(found.line), message: found.message })
        .collect()
}

/// A warning about one key of a connection file.
pub(crate) struct Warning {
    key: &'static str,
    /// Which entry is meant, if the key is a list of tables.
    entry: Option<usize>,
    pub(crate) message: String,
}

impl Warning {
    /// Finds the line in the file's text. A `Connection` stores no line numbers, so that moving a line does not count
    /// as a change.
    pub(crate) fn locate(self, file: &Path, source: Option<&Source>) -> Problem {
        let line = source.and_then(|source| {
            let table = source.table().ok()?;
            let value = table.get(self.key)?;
            let entry = self.entry.and_then(|entry| value.get_ref().as_array()?.get(entry));
            Some(source.line_of(entry.unwrap_or(value).span().start))
        });
        Problem { file: file.into(), line, message: self.message }
    }
}

/// `policy` is `None` if the allowlist that the connection will run under is not known.
pub(crate) fn connection_warnings(connection: &Connection, policy: Option<&Policy>) -> Vec<Warning> {
    let key = if connection.is_for_devices() { "devices" } else { "origins" };
    let unreachable = policy.map(|policy| unreachable_targets(policy, connection)).unwrap_or_default();
    let mut warnings =
        Vec::from_iter(unreachable.into_iter().map(|message| Warning { key, entry: None, message }));

    let bypassed = policy.map(|policy| bypassed_by(connection, policy)).unwrap_or_default();
    warnings.extend(bypassed.into_iter().map(|(other, exposed)| Warning {
        key,
        entry: None,
        message: format!("this connection may return what the filters of `{other}` hide at the same target ({exposed}); copy those filters here, or narrow `paths`"),
    }));
    let credential = &connection.credential;
    let has_secret = credential.secrets.keys().any(|field| !credential.stored_values.contains(field));
    if has_secret && connection.takes_raw_http && connection.paths().is_none() {
        let message = "this connection has a secret and no `paths`, so the platform can use the secret on every path; list the paths that it needs";
        warnings.push(Warning { key, entry: None, message: message.into() });
    }
    let unlimited = connection
        .standing()
        .iter()
        .enumerate()
        .filter(|(_, standing)| standing.limit().is_none() && !standing.has_expired());
    warnings.extend(unlimited.map(|(entry, standing)| Warning {
        key: "standing",
        entry: Some(entry),
        message: format!(
            "the standing approval for {} has no `limit`, so the platform can make any number of these writes with nobody asked; add one, such as limit = \"20/1h\"",
            standing.identity()
        ),
    }));
    for (entry, standing) in connection.standing().iter().enumerate() {
        let unused = standing.scope.paths.iter().flatten().filter_map(|path| unused_path(connection, path));
        warnings.extend(unused.map(|message| Warning { key: "standing", entry: Some(entry), message }));
    }
    warnings.extend(unusable_test(connection).map(|message| Warning { key: "test", entry: None, message }));
    warnings.extend(filter_warnings(connection));
    warnings
}

fn unused_path(connection: &Connection, path: &PathPattern) -> Option<String> {
    (!may_reach(connection, path))
        .then(|| format!("no request of this connection can have the path {path}; check its spelling"))
}

fn unusable_test(connection: &Connection) -> Option<String> {
    let (test, paths) = (connection.test.as_ref()?, connection.paths()?);
    let is_inside = match connection.actions.get(test) {
        Some(action) => {
            connection.protocol.is_some()
                || paths.iter().any(|path| path.shared_with(&action.pattern).is_some())
        }
        None => RequestUrl::parse(test).is_ok_and(|url| paths.iter().any(|path| path.matches(url.path()))),
    };
    (!is_inside)
        .then(|| format!("the test, {test}, is outside `paths`, so it would always fail; change one of them"))
}

/// Finds filters and GraphQL paths that do not restrict what they were probably meant to.
fn filter_warnings(connection: &Connection) -> Vec<Warning> {
    let graphql_paths = connection.graphql.as_ref().map_or(&[][..], |graphql| &graphql.paths);
    let unused = |path: &PathPattern| unused_path(connection, path);
    let wide = |path: &PathPattern| {
        path.to_string().contains("**").then(|| format!("a POST to any path in {path} runs as a read if its body is a GraphQL query; list the exact path"))
    };
    let messages = graphql_paths.iter().filter_map(|path| unused(path).or_else(|| wide(path)));
    let mut warnings =
        Vec::from_iter(messages.map(|message| Warning { key: "graphql", entry: None, message }));
    for (entry, filter) in connection.filters.iter().enumerate() {
        let paths =
            if filter.matches_everything() { connection.paths().unwrap_or_default() } else { &filter.paths };
        let is_for_graphql = !paths.is_empty() && paths.iter().all(|path| graphql_paths.contains(path));
        let starts = ["$.data", "$.errors", "$.extensions", "$..", "$.*", "$["];
        let misplaced =
            filter.rule.drop.iter().filter(|field| {
                is_for_graphql && !starts.iter().any(|start| field.as_str().starts_with(start))
            });
        let misplaced = misplaced.map(|field| {
            format!("`{field}` matches nothing in a GraphQL response; start it with `$.data` or `$..`")
        });
        let messages = filter.paths.iter().filter_map(unused).chain(misplaced);
        warnings.extend(messages.map(|message| Warning { key: "filter", entry: Some(entry), message }));
    }
    warnings
}

fn unreachable_targets(policy: &Policy, connection: &Connection) -> Vec<String> {
    if connection.helper().is_some() {
        return Vec::new();
    }
    let devices: Vec<_> = policy.devices_of(connection).collect();
    if connection.is_for_devices() && devices.is_empty() {
        return vec![
            "`devices` matches no [[device]] in allowlist.toml; correct it, or pair the device".into(),
        ];
    }
    let allowlist = policy.allowlist();
    let blocked_origins = connection.origins.iter().filter_map(|origin| {
        if let Some(device) = policy.rules().device_at(origin) {
            let name = &device.name;
            return Some(format!("{origin} is the device `{name}`; write `devices = [\"{name}\"]` for it"));
        }
        let refusal = |request: Request<'_>| allowlist.refusal_before_lookup(request);
        refuses_all(policy, connection, origin, refusal).map(|why| {
            format!("no rule admits this connection at {origin} ({why}); see `legate allowlist add {origin}`")
        })
    });
    let blocked_devices = devices.iter().filter_map(|device| {
        let refusal = |request: Request<'_>| allowlist.admit_device(request, &device.name).err();
        let why = refuses_all(policy, connection, &device.origin, refusal)?;
        Some(format!("no request of this connection can reach the device `{}`: {why}", device.name))
    });
    blocked_origins.chain(blocked_devices).chain(blocked_token_url(policy, connection)).collect()
}

fn blocked_token_url(policy: &Policy, connection: &Connection) -> Option<String> {
    let token_url = connection.credential.flow.token_url()?;
    let request =
        Request { origin: &token_url.origin, method: Some(Method::Post), path: Some(token_url.url.path()) };
    let why = policy.allowlist().refusal_before_lookup(request)?;
    Some(format!(
        "no rule admits its `token_url` ({why}); see `legate allowlist add --method POST {token_url}`"
    ))
}

/// If every request in the connection's scope is refused, returns one of the refusals.
fn refuses_all<R>(
    policy: &Policy,
    connection: &Connection,
    origin: &Origin,
    refusal: impl Fn(Request<'_>) -> Option<R>,
) -> Option<R> {
    let refusal = |(method, path): &(Method, _)| refusal(Request::new(origin, *method, path));
    // The full samples grow with the allowlist, so the connection's own paths are tried first.
    let anything = Vec::from_iter("/**".parse::<PathPattern>());
    let own_paths =
        connection.paths().unwrap_or(&anything).iter().filter_map(|path| path.shared_example(path));
    let methods = || Method::ALL.into_iter().filter(|&method| connection.allows_method(method));
    let own = own_paths.flat_map(|path| methods().map(move |method| (method, path.clone())));
    let first = own.map(|sample| refusal(&sample)).collect::<Option<Vec<_>>>()?.into_iter().next();
    first.filter(|_| policy.sample_requests(connection).iter().all(|sample| refusal(sample).is_some()))
}
