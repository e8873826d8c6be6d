//! Gate 4: the request is within the connection's scope (LEGATE-SEC-002).
//!
//! No name is looked up until this gate has passed, so a job cannot leak data in a DNS query.

use std::sync::Arc;

use legate_allowlist::{Path, Scheme};
use legate_policy::Connection;
use legate_protocol::Code;
use legate_redact::FilterRule;

use super::consumer::ConsumerAllowed;
use super::reads_as;
use crate::refusal::Refusal;

/// Servers stop reading a query after some number of keys, often 1000. They would then miss the injected keys.
const MAX_KEYS_BESIDE_INJECTED: usize = 250;
const MAX_LOGGED_PATH_BYTES: usize = 200;

pub(crate) struct WithinLimits<'a> {
    job: ConsumerAllowed<'a>,
    /// The rules of the filters that match the request.
    pub(crate) filters: Vec<Arc<FilterRule>>,
}

reads_as!(WithinLimits.job: ConsumerAllowed);

impl WithinLimits<'_> {
    /// Whether a filter with `keep` or `drop` matches the request.
    pub(crate) fn has_field_filter(&self) -> bool {
        self.filters.iter().any(|rule| rule.removes_fields())
    }

    /// Whether the platform may not see the response's `ETag`. That is often a hash of the unfiltered body, against
    /// which guesses at a removed value could be tested.
    pub(crate) fn hides_etag(&self) -> bool {
        !self.filters.is_empty() && !self.connection.response_headers.contains(&http::header::ETAG)
    }
}

pub(crate) fn check(job: ConsumerAllowed<'_>) -> Result<WithinLimits<'_>, Refusal> {
    let connection = job.connection;
    let outside = |reason, key| {
        let request = format!("{} {}{}", job.method, job.origin, start_of(job.url.path()));
        let detail = format!(
            "the {reason} of {request} is not among the `{key}` in connections/{}.toml",
            connection.name
        );
        Err(Refusal::new(Code::OutsideConnection, reason, detail))
    };
    if let (None, Some(protocol)) = (job.action, &connection.protocol) {
        let detail = format!(
            "`{}` speaks {}, and a raw request would bypass the limits of that protocol; name an action",
            connection.name,
            protocol.name()
        );
        return Err(Refusal::new(Code::OutsideConnection, "protocol", detail));
    }
    if job.action.is_none() && !connection.takes_raw_http {
        let detail =
            format!("`{}` takes only its actions; name one, or set `raw_http = true`", connection.name);
        return Err(Refusal::new(Code::OutsideConnection, "raw_http", detail));
    }
    if job.call.job.device.is_some() && job.device.is_none() {
        return outside("device", "devices");
    }
    if !job
        .device
        .map_or_else(|| connection.origins.contains(&job.origin), |device| device.origin == job.origin)
    {
        return outside("origin", "origins");
    }
    if job.is_http && job.origin.scheme() == Scheme::Tcp {
        let detail = format!("{} is not HTTP, so it takes only a `tcp` or a `tls` check", job.origin);
        return Err(Refusal::new(Code::OutsideConnection, "protocol", detail));
    }
    if job.is_http && connection.credential.flow.reserves(&job.origin, job.method, job.url.path()) {
        let detail = format!(
            "only the agent may call the URL at which `{}` obtains or ends its credential",
            connection.name
        );
        return Err(Refusal::new(Code::OutsideConnection, "path", detail));
    }
    if job.is_http && !connection.allows_method(job.method) {
        return outside("method", "methods");
    }
    if job.is_http && connection.denies_path(job.url.path()) {
        let detail = format!(
            "{} is among the `deny_paths` in connections/{}.toml",
            start_of(job.url.path()),
            connection.name
        );
        return Err(Refusal::new(Code::OutsideConnection, "deny_paths", detail));
    }
    if job.is_http && !connection.allows_path(job.url.path()) {
        return outside("path", "paths");
    }
    if let (Some(allowed), Some(query)) = (&connection.query_keys, job.url.query())
        && !query.keys().all(|key| allowed.iter().any(|allowed| *allowed == key))
    {
        return outside("query", "query_keys");
    }
    if !connection.credential.query.is_empty()
        && job.url.query().is_some_and(|query| query.keys().count() > MAX_KEYS_BESIDE_INJECTED)
    {
        let detail = format!(
            "`{}` has a [query], so a job may add only {MAX_KEYS_BESIDE_INJECTED} keys",
            connection.name
        );
        return Err(Refusal::new(Code::OutsideConnection, "query", detail));
    }
    let upload_bytes = job.call.uploading().and_then(|streaming| streaming.options.upload_bytes);
    if upload_bytes.unwrap_or(0).max(job.body.len() as u64) > connection.max_request_bytes as u64 {
        return Err(request_too_large(connection));
    }
    if job.body.len() > connection.max_whole_request_bytes() {
        return Err(Refusal::new(
            Code::SizeExceeded,
            "whole",
            "a body of over 8 MiB must be sent as a stream",
        ));
    }
    let filters =
        connection.filters_for(job.action, job.url.path()).map(|filter| filter.rule.clone()).collect();
    Ok(WithinLimits { job, filters })
}

/// A long path is cut between two segments, because a mask would not recognise half of a value.
fn start_of(path: &Path) -> &str {
    let path = path.as_str();
    path.get(..MAX_LOGGED_PATH_BYTES).and_then(|start| start.rfind('/')).map_or(path, |slash| &path[..=slash])
}

pub(super) fn request_too_large(connection: &Connection) -> Refusal {
    let detail = format!("the body is over the `max_request_bytes` of `{}`", connection.name);
    Refusal::new(Code::SizeExceeded, "request", detail)
}
