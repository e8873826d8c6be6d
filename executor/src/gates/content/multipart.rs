//! Reads the fields of a multipart body.
//!
//! If every server would split the body at the same positions, only the parts' own headers count. An uploaded file
//! may then hold anything. Otherwise every header that could name a part is read, wherever it appears.

use memchr::memmem;

use super::lenient_json::{self, Keys};
use super::scan::{ContentError, Field, Scan};
use super::{form, graphql, json, text};

const ENCODED_NAME: ContentError =
    ContentError::Unreadable("give each part a plain `name`, which is not encoded");

struct Part<'a> {
    headers: &'a [u8],
    value: &'a [u8],
}

/// `boundary` is `None` if servers may disagree on it.
pub(super) fn read(body: &[u8], boundary: Option<&str>, scan: &mut Scan) {
    let Some(parts) = boundary.and_then(|boundary| split(body, boundary)) else {
        return read_anywhere(body, scan);
    };
    let (mut has_document_field, mut has_charset_field) = (false, false);
    for Part { headers, value } in parts {
        let field = read_names(headers, scan);
        if field != Field::Other {
            has_document_field = true;
            json::read_value(value, field, scan);
            scan.has_unseen_document |= names_an_encoding(headers);
        }
        // The value of this field is the charset of the others.
        has_charset_field |= text::contains(headers, "_charset_") && !text::is_readable_charset(value, false);
        // Some servers also read the parts inside a part.
        if text::contains(headers, "multipart/") {
            read_anywhere(value, scan);
        }
        if scan.error.is_some() {
            return;
        }
    }
    scan.has_unseen_document |= has_document_field && has_charset_field;
}

/// The parts of `body`, or `None` if some server may find other parts in it.
fn split<'a>(body: &'a [u8], boundary: &str) -> Option<impl Iterator<Item = Part<'a>> + use<'a>> {
    let delimiter = format!("--{boundary}");
    let inner = body.trim_ascii_end().strip_suffix(b"--")?;
    let inner = inner.strip_prefix(b"\r\n").unwrap_or(inner);
    // The search ignores case, so that a delimiter which only some servers would accept is found too.
    let lowercase = inner.to_ascii_lowercase();
    let count = memmem::find_iter(&lowercase, &delimiter.to_ascii_lowercase()).count();

    let mut rest = inner.strip_prefix(delimiter.as_bytes())?;
    let finder = memmem::Finder::new(&delimiter).into_owned();
    let parts = std::iter::from_fn(move || {
        let (part, after) = rest.split_at(finder.find(rest)?);
        rest = &after[finder.needle().len()..];
        Some(Part::new(part))
    });
    let is_regular = inner.ends_with(format!("\r\n{delimiter}").as_bytes())
        && parts.clone().try_fold(1, |seen, part| part.map(|_| seen + 1)) == Some(count);
    is_regular.then(|| parts.flatten())
}

impl<'a> Part<'a> {
    /// Parses `bytes`, which is everything between two delimiters. Returns `None` if servers may disagree on its line
    /// breaks.
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let (headers, rest) = split_before(bytes.strip_prefix(b"\r\n")?, b"\r\n\r\n");
        let value = rest.strip_prefix(b"\r\n\r\n")?.strip_suffix(b"\r\n")?;
        let has_bare_return =
            memchr::memchr_iter(b'\r', headers).any(|start| !headers[start..].starts_with(b"\r\n"));
        let has_blank_line = headers.split(|&byte| byte == b'\n').any(|line| line.trim_ascii().is_empty());
        (!has_bare_return && !has_bare_line_feed(headers) && !has_blank_line)
            .then_some(Self { headers, value })
    }
}

/// Reads a body that servers may split into different parts.
fn read_anywhere(body: &[u8], scan: &mut Scan) {
    let (mut headers_end, mut value_end) = (0, 0);
    let (mut has_document_field, mut is_irregular) = (false, false);
    for start in text::find_all(body, "content-") {
        let rest = &body[start..];
        // Rack falls back on `Content-ID` for a part's name.
        let names_a_part =
            text::starts_with(rest, "content-disposition") || text::starts_with(rest, "content-id");
        if start < headers_end || !names_a_part {
            continue;
        }
        let (headers, rest) = split_before(rest, b"\r\n\r\n");
        headers_end = start + headers.len();
        let field = read_names(headers, scan);
        if scan.error.is_some() {
            return;
        }
        if field == Field::Other {
            continue;
        }

        has_document_field = true;
        // A bare line feed may end the headers early, and a part inside another would be read many times.
        is_irregular |= start < value_end || has_bare_line_feed(headers);
        if !is_irregular {
            let (value, _) = split_before(rest.get(4..).unwrap_or_default(), b"\r\n--");
            value_end = headers_end + value.len();
            // A value that is cut short may have ended at a line inside a string, and not at the boundary.
            is_irregular = json::read_value(value, field, scan) == json::Syntax::Malformed;
        }
    }

    if is_irregular {
        lenient_json::read(body, Keys { method_override: false, document_id: true }, scan);
        // A part's name is not written like a key, so these count without one.
        scan.has_mutation |=
            graphql::may_hold_mutation(body) || graphql::may_hold_mutation(&lenient_json::unescape(body));
        scan.has_unseen_document |= lenient_json::names_persisted_query(body);
    }
    scan.has_unseen_document |=
        has_document_field && (names_an_encoding(body) || text::contains(body, "_charset_"));
}

/// Notes every name that these headers could give their part. Returns what a GraphQL server may find in the part.
fn read_names(headers: &[u8], scan: &mut Scan) -> Field {
    let mut field = Field::Other;
    // A backslash quotes the next character, and PHP joins a line that has no colon to the one before it.
    for dropped in [&b"\\"[..], b"\\\r\n"] {
        let headers: Vec<_> = headers.iter().copied().filter(|byte| !dropped.contains(byte)).collect();
        let ids = text::after_each(&headers, "content-id:").map(<[u8]>::trim_ascii_start);
        let names = text::after_each_whole(&headers, "name").filter_map(|rest| {
            // A `name*=` is encoded or split into pieces. It is passed on, so that it is refused below.
            if rest.starts_with(b"*") { Some(rest) } else { text::parameter_value(rest) }
        });
        for value in names.chain(ids) {
            let (_, value) = text::split_while(value, |byte| b"[] ".contains(byte));
            let (name, rest) =
                text::split_while(value, |byte| text::is_name_byte(byte) || b".-$%[]".contains(byte));
            let is_odd = |byte: &u8| {
                b"*(".contains(byte) && name.is_empty()
                    || byte.is_ascii_control() && !byte.is_ascii_whitespace()
            };
            if rest.starts_with(b"=?") || rest.first().is_some_and(is_odd) {
                scan.refuse(ENCODED_NAME);
            }
            let name = form::decode(name);
            let name = text::lossy(&name);
            scan.note_form_key(&name);
            if scan.error.is_some() {
                return field;
            }
            field = field.max(form::note_names(&name, scan));
        }
    }
    field
}

/// Whether these headers may make a server decode a value before it reads it.
fn names_an_encoding(headers: &[u8]) -> bool {
    let is_plain = |rest: &[u8]| {
        let (_, coding) = text::split_while(rest, |byte| b": \t".contains(byte));
        ["7bit", "8bit", "binary"].iter().any(|plain| text::starts_with(coding, plain))
    };
    !text::after_each(headers, "content-transfer-encoding").all(is_plain)
        || text::has_foreign_charset(headers, false)
}

fn has_bare_line_feed(headers: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', headers).any(|end| !headers[..end].ends_with(b"\r"))
}

/// Splits `bytes` before the first `marker`. If there is no marker, the second half is empty.
fn split_before<'a>(bytes: &'a [u8], marker: &[u8]) -> (&'a [u8], &'a [u8]) {
    bytes.split_at(memmem::find(bytes, marker).unwrap_or(bytes.len()))
}
