//! Gate 7: drops the job's headers unless they are listed as allowed. It also drops any header or query key that the
//! connection injects (LEGATE-SEC-002), and any header that could get data past a filter (LEGATE-SEC-027).

use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue};
use legate_allowlist::Query;
use legate_policy::Connection;

use super::confirm::Permit;
use super::reads_as;

const FORWARDED: &[&str] = &[
    "accept",
    "accept-language",
    "content-type",
    "if-match",
    "if-none-match",
    "if-modified-since",
    "idempotency-key",
];

/// The types that a job may ask for when `keep` or `drop` applies. The first is the default.
const JSON_TYPES: [&str; 4] =
    ["application/json", "application/x-ndjson", "application/graphql-response+json", "text/event-stream"];

pub(crate) struct Stripped<'a> {
    /// The permit is boxed, because each later gate moves it again.
    permit: Box<Permit<'a>>,
    pub(crate) headers: HeaderMap,
    pub(crate) query: Option<String>,
    /// The names of the headers that were left out.
    pub(crate) dropped: Vec<String>,
}

reads_as!(Stripped.permit: Permit);

pub(crate) fn headers_and_query(permit: Permit<'_>) -> Stripped<'_> {
    let (connection, credential) = (permit.connection, &permit.connection.credential);
    let (mut headers, mut dropped) = (HeaderMap::new(), Vec::new());
    for (name, value) in permit.supplied_headers() {
        let is_injected =
            credential.headers.iter().any(|(injected, _)| is_same_name(injected.as_str(), name.as_str()));
        if is_listed(connection, name) && !is_injected && !could_bypass_filter(&permit, name) {
            headers.append(name, value.clone());
        } else {
            dropped.push(name.as_str().to_owned());
        }
    }
    if permit.has_field_filter() && connection.protocol.is_none() {
        accept_only_json(&mut headers, connection);
    }
    let is_injected =
        |key: &str| credential.query.iter().any(|(injected, _)| Query::may_read_as(key, injected));
    let query = permit.url.query().map(|query| query.without(is_injected));
    Stripped { permit: permit.into(), headers, query, dropped }
}

/// A range could cut a value in two, and a condition could test a guess at a hidden `ETag`. A write keeps its
/// conditions, because without them it could overwrite a newer change.
fn could_bypass_filter(permit: &Permit<'_>, name: &HeaderName) -> bool {
    let is_any_of = |names: &[&str]| names.iter().any(|listed| is_same_name(listed, name.as_str()));
    !permit.filters.is_empty()
        && (is_any_of(&["range", "if-range", "accept-charset"])
            || permit.hides_etag() && !permit.is_write() && is_any_of(&["if-match", "if-none-match"]))
}

/// Another JSON type can put the same data under other names, as Kubernetes does for `application/json;as=Table`.
fn accept_only_json(headers: &mut HeaderMap, connection: &Connection) {
    let supplied = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let wanted = supplied
        .flat_map(|value| value.split(','))
        .filter_map(|kind| JSON_TYPES.into_iter().find(|plain| plain.eq_ignore_ascii_case(kind.trim())));
    let wanted = Some(Vec::from_iter(wanted).join(", ")).filter(|wanted| !wanted.is_empty());
    let is_injected = connection.credential.headers.iter().any(|(name, _)| name == ACCEPT);
    if !is_injected && let Ok(value) = HeaderValue::try_from(wanted.as_deref().unwrap_or(JSON_TYPES[0])) {
        headers.insert(ACCEPT, value);
    }
}

pub(super) fn is_listed(connection: &Connection, name: &HeaderName) -> bool {
    FORWARDED.contains(&name.as_str()) || connection.request_headers.contains(name)
}

/// Many servers read `_` in a header's name as `-`.
pub(super) fn is_same_name(injected: &str, supplied: &str) -> bool {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte };
    injected.bytes().map(fold).eq(supplied.bytes().map(fold))
}
