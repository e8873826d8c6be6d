//! Reads the names of a multipart body's fields.
//!
//! Servers disagree on odd boundaries, so the boundary is not used. Every header that could name a part is
//! read, wherever it stands.

use memchr::memmem;

use super::scan::{Fault, Scan, is_document_field};
use super::{form, json, text};

const ODD_NAME: Fault = Fault::Unreadable("give each part a plain `name`, which is not encoded");

pub(super) fn read(body: &[u8], scan: &mut Scan) {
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
        if !read_names(headers, scan) {
            continue;
        }

        has_document_field = true;
        // A bare line feed may end the headers early, and a part inside another would be read many times.
        is_irregular |= start < value_end || has_bare_line_feed(headers);
        if !is_irregular {
            let (value, _) = split_before(rest.get(4..).unwrap_or_default(), b"\r\n--");
            value_end = headers_end + value.len();
            // A value that is cut short may have ended at a line inside a string, and not at the boundary.
            is_irregular = json::read_embedded(value, scan) == json::Syntax::Malformed;
        }
    }

    if is_irregular {
        let fault = scan.fault;
        json::read_malformed(body, scan);
        scan.fault = fault;
    }
    scan.has_unseen_document |= has_document_field && has_encoded_values(body);
}

/// Notes every name that these headers could give their part, and says whether it matters to a GraphQL server.
fn read_names(headers: &[u8], scan: &mut Scan) -> bool {
    let mut matters = false;
    // A backslash quotes the next character, and PHP joins a line that has no colon to the one before it.
    for dropped in [&b"\\"[..], b"\\\r\n"] {
        let headers: Vec<_> = headers.iter().copied().filter(|byte| !dropped.contains(byte)).collect();
        let ids = text::after_each(&headers, "content-id:").map(<[u8]>::trim_ascii_start);
        let names = text::after_each_whole(&headers, "name").filter_map(|rest| {
            // `name*=` is encoded, or in pieces. It is passed on, to be refused with the other odd names.
            if rest.starts_with(b"*") { Some(rest) } else { text::parameter_value(rest) }
        });
        for value in names.chain(ids) {
            let (_, value) = text::split_while(value, |byte| b"[] ".contains(byte));
            let (name, rest) =
                text::split_while(value, |byte| text::is_name_byte(byte) || b".-$%".contains(byte));
            let is_odd = |byte: &u8| {
                b"*(".contains(byte) && name.is_empty()
                    || byte.is_ascii_control() && !byte.is_ascii_whitespace()
            };
            if rest.starts_with(b"=?") || rest.first().is_some_and(is_odd) {
                scan.refuse(ODD_NAME);
            }
            let name = form::decode(name);
            let name = text::lossy(&name);
            scan.note_form_key(&name);
            scan.note_name(&name);
            matters |= is_document_field(&name) || name.eq_ignore_ascii_case("extensions");
        }
    }
    matters
}

/// Whether a server may decode a value before it reads it.
fn has_encoded_values(body: &[u8]) -> bool {
    let is_plain = |rest: &[u8]| {
        let (_, coding) = text::split_while(rest, |byte| b": \t".contains(byte));
        ["7bit", "8bit", "binary"].iter().any(|plain| text::starts_with(coding, plain))
    };
    !text::after_each(body, "content-transfer-encoding").all(is_plain)
        || text::has_foreign_charset(body, false)
        || text::contains(body, "_charset_")
}

fn has_bare_line_feed(headers: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', headers).any(|end| !headers[..end].ends_with(b"\r"))
}

/// With no `marker`, all of `bytes` comes before it.
fn split_before<'a>(bytes: &'a [u8], marker: &[u8]) -> (&'a [u8], &'a [u8]) {
    bytes.split_at(memmem::find(bytes, marker).unwrap_or(bytes.len()))
}
