//! Which response headers reach the platform.

use http::header::{CONTENT_LENGTH, ETAG};
use http::{HeaderMap, HeaderName, StatusCode};
use legate_policy::Connection;
use legate_protocol::Code;

use super::links;
use crate::gates::inject::Authenticated;
use crate::refusal::Refusal;

const KEPT: &[&str] = &[
    "content-type",
    "content-length",
    "cache-control",
    "etag",
    "last-modified",
    "retry-after",
    "link",
    "location",
    // Paging.
    "content-range",
    "x-total-count",
    "x-total",
    "x-total-pages",
    "x-page",
    "x-per-page",
    "x-next-page",
    "x-prev-page",
    "x-next-cursor",
    "x-continuation-token",
    "x-ms-continuationtoken",
];
/// These headers can repeat a field of the body, so `keep` and `drop` remove them unless the connection lists them.
const MAY_REPEAT_A_FIELD: &[&str] =
    &["link", "location", "x-next-cursor", "x-continuation-token", "x-ms-continuationtoken"];
/// These headers describe the transport and not the response, so they are dropped without being reported.
const HOP_BY_HOP: &[&str] = &["connection", "keep-alive", "transfer-encoding", "content-encoding"];

/// Even with every byte escaped, the kept headers and the names of all dropped headers fit in a record's header.
const MAX_KEPT_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Kept {
    pub(super) headers: Vec<(String, String)>,
    pub(super) dropped: Vec<String>,
    /// The headers from which a URL outside the connection was removed.
    pub(super) dropped_links: Vec<String>,
    pub(super) redactions: u64,
    pub(super) filtered: u64,
    pub(super) had_secret: bool,
}

/// Selects and redacts the headers. `length` replaces the target's `Content-Length`, which decoding and redaction may
/// have made wrong.
pub(super) fn keep(
    status: StatusCode,
    received: &HeaderMap,
    length: Option<usize>,
    request: &Authenticated<'_>,
) -> Result<Kept, Refusal> {
    let (connection, redactor) = (request.connection, &request.redactor);
    let too_large =
        || Refusal::new(Code::SizeExceeded, "headers", "the response's kept headers are over 16 KiB");
    let (mut kept, mut bytes_left) = (Kept::default(), MAX_KEPT_BYTES);
    kept.headers.reserve(received.len());
    for (name, value) in received {
        if HOP_BY_HOP.contains(&name.as_str()) || (name == CONTENT_LENGTH && length.is_some()) {
            continue;
        }
        let is_known = KEPT.contains(&name.as_str());
        if !is_known && name.as_str().len() > MAX_NAME_BYTES {
            kept.redactions += 1;
        } else if !is_known && redactor.matches_header_name(name.as_str()) {
            kept.redactions += 1;
            kept.had_secret = true;
        } else if (is_known || is_also_kept(name, connection)) && !is_hidden_by_filter(name, request) {
            let mut redacted =
                redactor.redact(value.as_bytes().to_vec(), bytes_left).ok_or_else(too_large)?;
            if let Some(filter) = &request.filter {
                redacted = filter.mask_header(redacted);
            }
            kept.filtered += redacted.filtered();
            kept.redactions += redacted.redactions();
            kept.had_secret |= redacted.had_secret();
            let reduced = links::reduce(status, name, redacted.into_string_lossy(), request);
            kept.dropped_links.extend(reduced.has_dropped_a_url.then(|| name.as_str().to_owned()));
            if let Some(text) = reduced.value {
                bytes_left =
                    bytes_left.checked_sub(name.as_str().len() + text.len()).ok_or_else(too_large)?;
                kept.headers.push((name.as_str().to_owned(), text));
            }
        } else {
            kept.dropped.push(name.as_str().to_owned());
        }
    }
    kept.dropped_links.dedup();
    kept.headers.extend(length.map(|length| (CONTENT_LENGTH.as_str().to_owned(), length.to_string())));
    Ok(kept)
}

/// The target's own `Content-Length`, as in a response to HEAD, would give away the length of what is removed
/// (LEGATE-SEC-027).
fn is_hidden_by_filter(name: &HeaderName, request: &Authenticated<'_>) -> bool {
    match *name {
        CONTENT_LENGTH => !request.filters.is_empty(),
        ETAG => request.hides_etag(),
        _ => {
            request.has_field_filter()
                && MAY_REPEAT_A_FIELD.contains(&name.as_str())
                && !request.connection.response_headers.contains(name)
        }
    }
}

fn is_also_kept(name: &HeaderName, connection: &Connection) -> bool {
    name.as_str().starts_with("x-ratelimit-") || connection.response_headers.contains(name)
}
