//! Chooses the ways in which a body is read.

use super::media_type::MediaType;
use super::scan::{Fault, Scan};
use super::{form, json, lenient_json, multipart, text, xml};
use crate::gates::read;

/// As much as the largest body that is sent uncompressed.
const MAX_DECOMPRESSED_BYTES: usize = 8 << 20;

/// `coding` is the request's `Content-Encoding`, or empty.
pub(super) fn read(body: &[u8], media_type: &MediaType, coding: &str, scan: &mut Scan) -> Result<(), Fault> {
    if matches!(coding, "" | "identity") {
        read_plain(body, media_type, scan)?;
        return check_charset(body, media_type);
    }

    // A server that ignores `Content-Encoding` reads the bytes as they are. Even among compressed bytes it can
    // find a form's fields, but it takes them for JSON or GraphQL only if they start like text.
    let decoded = read::decode(coding, body, MAX_DECOMPRESSED_BYTES);
    if decoded.is_err()
        || body.first().is_some_and(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
    {
        read_plain(body, media_type, scan)?;
    } else {
        read_form_or_parts(body, media_type, media_type.is_form(), scan)?;
    }
    scan.has_document = false;

    match decoded {
        Ok(decoded) => {
            read_plain(&decoded, media_type, scan)?;
            check_charset(&decoded, media_type)
        }
        Err(_) if media_type.may_hold_fields() => {
            Err(Fault::Unreadable("compress it once, with gzip or deflate, from at most 8 MiB"))
        }
        // No framework takes fields from a type such as an image or protobuf, so those need not be readable.
        Err(_) => Ok(()),
    }
}

fn read_plain(body: &[u8], media_type: &MediaType, scan: &mut Scan) -> Result<(), Fault> {
    // Many servers parse JSON or GraphQL whatever the type says.
    let is_json = json::read_body(body, media_type, scan) == json::Syntax::Json;
    scan.check()?;
    // Jackson and Python's `json` notice UTF-16 and UTF-32 by themselves. Under a type that holds fields,
    // `check_charset` refuses such JSON.
    if !media_type.may_hold_fields()
        && let Some(text) = text::decode_wide(body)
    {
        json::read_body(text.as_bytes(), media_type, scan);
        scan.check()?;
    }
    read_form_or_parts(body, media_type, media_type.is_form() || !is_json && looks_like_a_form(body), scan)?;
    if media_type.is_xml() {
        xml::read(body, scan);
    }
    scan.check()
}

fn read_form_or_parts(
    body: &[u8],
    media_type: &MediaType,
    is_form: bool,
    scan: &mut Scan,
) -> Result<(), Fault> {
    if is_form {
        form::read(body, scan);
        scan.check()?;
    }
    if media_type.is_multipart() {
        multipart::read(body, media_type.plain_boundary(), scan);
        scan.check()?;
    }
    Ok(())
}

fn check_charset(body: &[u8], media_type: &MediaType) -> Result<(), Fault> {
    let is_unreadable = if media_type.may_hold_fields() {
        is_wide_json(body) || text::has_foreign_charset(media_type.as_bytes(), media_type.is_only_xml())
    } else {
        lenient_json::starts_with_object(body) && text::has_foreign_charset(media_type.as_bytes(), true)
    };
    if is_unreadable { Err(Fault::Unreadable("send it in UTF-8")) } else { Ok(()) }
}

/// A server may be set to read every type as a form. Prose and binary data are left alone.
fn looks_like_a_form(body: &[u8]) -> bool {
    body.trim_ascii().iter().all(u8::is_ascii_graphic)
}

fn is_wide_json(body: &[u8]) -> bool {
    body.iter().take(4).any(|&byte| byte == 0) && matches!(text::first_character(body), Some(b'{' | b'['))
}
