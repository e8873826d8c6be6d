//! Chooses the ways in which a body is read.

use super::media_type::MediaType;
use super::scan::{Fault, Scan};
use super::{form, json, multipart, text, xml};
use crate::gates::read;

/// As much as the largest body that is sent uncompressed.
const MAX_DECOMPRESSED_BYTES: usize = 8 << 20;

/// `coding` is the request's `Content-Encoding`, or empty.
pub(super) fn read(body: &[u8], media_type: &MediaType, coding: &str, scan: &mut Scan) -> Result<(), Fault> {
    scan.expects_fields = media_type.may_hold_fields();
    let mut unreadable = None;
    if !matches!(coding, "" | "identity") {
        match read::decode(coding, body, MAX_DECOMPRESSED_BYTES) {
            Ok(decoded) => unreadable = read_plain(&decoded, media_type, scan).err(),
            Err(_) => unreadable = Some("compress it once, with gzip or deflate, from at most 8 MiB"),
        }
        // A server that ignores the header can find a form's fields among the compressed bytes.
        if media_type.is_form() {
            form::read(body, scan);
        }
    } else if let Err(why) = read_plain(body, media_type, scan) {
        unreadable = Some(why);
    }

    // No framework takes fields from a type such as an image or protobuf, so those need not be readable.
    let unreadable = unreadable.filter(|_| scan.expects_fields).map(Fault::Unreadable);
    scan.fault.or(unreadable).map_or(Ok(()), Err)
}

fn read_plain(body: &[u8], media_type: &MediaType, scan: &mut Scan) -> Result<(), &'static str> {
    // Many servers parse JSON or GraphQL whatever the type says.
    let is_json = json::read_json_or_document(body, scan) == json::Syntax::Json;
    if media_type.is_form() || !is_json && looks_like_a_form(body) {
        form::read(body, scan);
    }
    if media_type.is_multipart() {
        multipart::read(body, scan);
    }
    if media_type.is_xml() {
        xml::read(body, scan);
    }

    let is_wide_xml = media_type.is_only_xml() && !is_wide_json(body);
    if text::has_foreign_charset(media_type.as_bytes(), is_wide_xml) || is_wide_json(body) {
        return Err("send it in UTF-8");
    }
    Ok(())
}

/// A server may be set to read every type as a form. Prose and binary data are left alone.
fn looks_like_a_form(body: &[u8]) -> bool {
    body.trim_ascii().iter().all(u8::is_ascii_graphic)
}

/// Jackson and Python's `json` notice UTF-16 and UTF-32 by themselves.
fn is_wide_json(body: &[u8]) -> bool {
    body.iter().take(4).any(|&byte| byte == 0) && matches!(text::first_character(body), Some(b'{' | b'['))
}
