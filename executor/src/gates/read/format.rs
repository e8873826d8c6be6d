//! What a response's head says about its body, and the refusals for a body that cannot be returned.

use http::header::{CONTENT_RANGE, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use legate_protocol::Code;
use legate_redact::{BodyType, Format, Withheld};

use crate::gates::content::has_foreign_charset;
use crate::refusal::Refusal;

fn content_type(headers: &HeaderMap) -> String {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
}

/// How redaction treats the body.
pub(super) fn body_type(headers: &HeaderMap) -> BodyType {
    let header = content_type(headers);
    let (essence, parameters) = header.split_once(';').unwrap_or((&header, ""));
    let subtype = || essence.trim_end().rsplit(['/', '+', '-', '.']).next().unwrap_or_default();
    let text_subtypes = ["", "xml", "yaml", "toml", "csv", "javascript", "graphql", "urlencoded"];
    if essence.contains("json") {
        BodyType::Json
    } else if essence.starts_with("text/")
        || text_subtypes.contains(&subtype())
        || parameters.contains("charset")
    {
        BodyType::Text
    } else {
        BodyType::Binary
    }
}

/// How a filter treats a response's body (LEGATE-SEC-027).
pub(super) fn response_format(head: &Parts) -> Format {
    // A range of bytes can start in the middle of a value. PostgREST also uses status 206, for a range of rows.
    let is_byte_range = match head.headers.get(CONTENT_RANGE) {
        Some(range) => range.as_bytes().to_ascii_lowercase().starts_with(b"bytes"),
        None => head.status == StatusCode::PARTIAL_CONTENT,
    };
    if is_byte_range { Format::Opaque } else { filter_format(&head.headers) }
}

/// How a filter treats a whole body that has these headers.
pub fn filter_format(headers: &HeaderMap) -> Format {
    let header = content_type(headers);
    match (body_type(headers), header.split(';').next().unwrap_or_default().trim()) {
        _ if has_foreign_charset(header.as_bytes(), false) => Format::Opaque,
        (BodyType::Binary, _) | (_, "application/pdf" | "text/rtf") => Format::Opaque,
        (BodyType::Json, _) => Format::Json,
        (BodyType::Text, "text/event-stream") => Format::Events,
        (BodyType::Text, "text/plain" | "") => Format::Plain,
        (BodyType::Text, _) => Format::OtherText,
    }
}

/// Whether the platform gets the response's status with no body, in place of `refusal`. An error page is rarely JSON,
/// and its status is what a client needs. A success must never look like an empty result.
pub(super) fn passes_without_body(status: StatusCode, refusal: &Refusal) -> bool {
    refusal.is_withheld() && !status.is_success()
}

/// `too_large` is the refusal for a body that is over the connection's size limit.
pub(super) fn refusal_for(withheld: Withheld, too_large: impl FnOnce() -> Refusal) -> Refusal {
    let (code, reason, detail) = match withheld {
        Withheld::TooLarge => return too_large(),
        Withheld::OutOfMemory => return Refusal::out_of_memory(),
        Withheld::NotJson => (
            Code::FetchFailed,
            "filter",
            "the response is withheld, because a filter with `keep` or `drop` applies, and the body is not JSON objects or arrays that the agent can parse, or it repeats a key; ask for JSON, or narrow the filter's `paths`",
        ),
        Withheld::NotText => (
            Code::FetchFailed,
            "filter",
            "the response is withheld, because a filter with masks applies, and the body is not whole text in UTF-8; ask for JSON or text, or narrow the filter's `paths`",
        ),
        Withheld::LongRecord => (
            Code::SizeExceeded,
            "filter",
            "the response is withheld, because one JSON record is over 8 MiB, which is too long to filter; ask for smaller pages",
        ),
        Withheld::LongLine => (
            Code::SizeExceeded,
            "filter",
            "the response is withheld, because one line or one JSON string is over 4 MiB, which is too long to mask; ask for less, or `drop` that field",
        ),
        Withheld::MatchInBinary => (
            Code::FetchFailed,
            "redaction",
            "the response is not text, and holds a secret of the connection or, in a job for a model, a private address; it was stopped, because redacting it would corrupt it. If the file has a secret, remove the secret and replace it",
        ),
    };
    Refusal::new(code, reason, detail)
}
