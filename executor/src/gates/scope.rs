//! Gate 4: the request is within what the connection allows (LEGATE-SEC-002).
//!
//! No name is looked up before this passes, so a job cannot carry data out in a DNS query.

use legate_allowlist::Scheme;
use legate_protocol::Code;

use super::consumer::ConsumerAllowed;
use super::reads_as;
use crate::refusal::Refusal;

/// Servers stop reading after some count of keys, often 1000, and would then miss the injected ones.
const MAX_KEYS_BESIDE_INJECTED: usize = 250;

pub(crate) struct WithinLimits<'a>(ConsumerAllowed<'a>);

reads_as!(WithinLimits.0: ConsumerAllowed);

pub(crate) fn check(bound: ConsumerAllowed<'_>) -> Result<WithinLimits<'_>, Refusal> {
    let connection = bound.connection;
    let outside = |reason, key| {
        let request = format!("{} {}{:.200}", bound.method, bound.origin, bound.url.path());
        let detail = format!(
            "the {reason} of {request} is not among the `{key}` in connections/{}.toml",
            connection.name
        );
        Err(Refusal::new(Code::OutsideConnection, reason, detail))
    };
    if let (None, Some(protocol)) = (bound.action, &connection.protocol) {
        let detail = format!(
            "`{}` speaks {}, whose limits a raw request would pass; name an action",
            connection.name,
            protocol.name()
        );
        return Err(Refusal::new(Code::OutsideConnection, "protocol", detail));
    }
    if bound.action.is_none() && !connection.takes_raw_http {
        let detail =
            format!("`{}` takes only its actions; name one, or set `raw_http = true`", connection.name);
        return Err(Refusal::new(Code::OutsideConnection, "raw_http", detail));
    }
    if bound.call.job.device.is_some() && bound.device.is_none() {
        return outside("device", "devices");
    }
    if !bound
        .device
        .map_or_else(|| connection.origins.contains(&bound.origin), |device| device.origin == bound.origin)
    {
        return outside("origin", "origins");
    }
    if bound.is_http && bound.origin.scheme() == Scheme::Tcp {
        let detail = format!("{} is not HTTP, so it takes only a `tcp` or a `tls` check", bound.origin);
        return Err(Refusal::new(Code::OutsideConnection, "protocol", detail));
    }
    if bound.is_http && connection.credential.flow.reserves(&bound.origin, bound.method, bound.url.path()) {
        let detail =
            format!("only the agent may call where `{}` gets or ends its credential", connection.name);
        return Err(Refusal::new(Code::OutsideConnection, "path", detail));
    }
    if bound.is_http && !connection.allows_method(bound.method) {
        return outside("method", "methods");
    }
    if bound.is_http && !connection.allows_path(bound.url.path()) {
        return outside("path", "paths");
    }
    if let (Some(allowed), Some(query)) = (&connection.query_keys, bound.url.query())
        && !query.keys().all(|key| allowed.iter().any(|allowed| *allowed == key))
    {
        return outside("query", "query_keys");
    }
    if !connection.credential.query.is_empty()
        && bound.url.query().is_some_and(|query| query.keys().count() > MAX_KEYS_BESIDE_INJECTED)
    {
        let detail = format!(
            "`{}` has a [query], so a job may add only {MAX_KEYS_BESIDE_INJECTED} keys",
            connection.name
        );
        return Err(Refusal::new(Code::OutsideConnection, "query", detail));
    }
    if bound.body.len() > connection.max_request_bytes {
        let detail = format!("the body is over the `max_request_bytes` of `{}`", connection.name);
        return Err(Refusal::new(Code::SizeExceeded, "request", detail));
    }
    Ok(WithinLimits(bound))
}
