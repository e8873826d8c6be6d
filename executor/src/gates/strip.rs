//! Gate 7: drops the job's headers unless they are listed as allowed. It also drops any header or query key that the
//! connection injects (LEGATE-SEC-002).

use http::{HeaderMap, HeaderName};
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
        if is_listed(connection, name) && !is_injected {
            headers.append(name, value.clone());
        } else {
            dropped.push(name.to_string());
        }
    }
    let is_injected =
        |key: &str| credential.query.iter().any(|(injected, _)| Query::may_read_as(key, injected));
    let query = permit.url.query().map(|query| query.without(is_injected));
    Stripped { permit: permit.into(), headers, query, dropped }
}

pub(super) fn is_listed(connection: &Connection, name: &HeaderName) -> bool {
    FORWARDED.contains(&name.as_str()) || connection.request_headers.contains(name)
}

/// Many servers read `_` in a header's name as `-`.
pub(super) fn is_same_name(injected: &str, supplied: &str) -> bool {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte };
    injected.bytes().map(fold).eq(supplied.bytes().map(fold))
}
