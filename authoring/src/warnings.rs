//! Warns about config files that load, but probably do not do what the admin meant. It makes no DNS lookup.

use std::path::Path;

use legate_allowlist::{Method, Origin, PathPattern, Request};

use legate_policy::parse::Source;
use legate_policy::{ConfigDir, Connection, Flow, Policy, Problem};

/// Returns warnings about doubtful rules, and then about connections that can reach nothing. `has_proxy` says
/// whether a proxy is set.
pub fn warnings(policy: &Policy, directory: &ConfigDir, has_proxy: bool) -> Vec<Problem> {
    let findings = policy.allowlist().review(has_proxy).into_iter();
    let mut warnings: Vec<_> = findings
        .map(|found| Problem {
            file: directory.allowlist_file(),
            line: Some(found.line),
            message: found.message,
        })
        .collect();
    for connection in policy.connections() {
        let file = directory.connection_file(&connection.name);
        let key = if connection.is_for_devices() { "devices" } else { "origins" };
        for message in unreachable_targets(policy, connection) {
            warnings.push(Problem { line: line_of_key(&file, key), file: file.clone(), message });
        }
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
    let Flow::Oauth(oauth) = &connection.credential.flow else { return None };
    let token_url = &oauth.token_url;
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

/// Finds the line of `key` by reading the file again. A `Connection` stores no line numbers, so that moving a
/// line does not count as a change.
fn line_of_key(file: &Path, key: &str) -> Option<usize> {
    let source = Source::read(file, Path::new("")).ok()?;
    let start = source.table().ok()?.get(key)?.span().start;
    Some(source.line_of(start))
}
