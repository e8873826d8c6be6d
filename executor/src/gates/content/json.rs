//! Reads JSON as a stream. Every repetition of a key is seen, since servers differ on which one counts.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::form::hex_byte;
use super::graphql::{self, Document};
use super::scan::{Fault, Scan, is_document_field};
use super::text;

/// What some bytes turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    /// JSON or GraphQL that is broken, or cut short.
    Malformed,
    Other,
}

/// Reads a body that may be JSON or a GraphQL document.
pub(super) fn read_json_or_document(bytes: &[u8], scan: &mut Scan) -> Syntax {
    if read(bytes, scan) {
        return Syntax::Json;
    }
    let document = scan.note_document(&text::lossy(bytes));
    if document != Document::Queries && starts_like_json(bytes) {
        read_malformed(bytes, scan);
        return Syntax::Malformed;
    }
    if document == Document::Malformed { Syntax::Malformed } else { Syntax::Other }
}

/// The same for the value of a form's field. Its keys are not the request's own, so none of them is a fault.
pub(super) fn read_embedded(bytes: &[u8], scan: &mut Scan) -> Syntax {
    let fault = scan.fault;
    let syntax = read_json_or_document(bytes, scan);
    scan.fault = fault;
    syntax
}

/// Reads one JSON value, or several in a row as in NDJSON, and says whether all were well formed.
pub(super) fn read(bytes: &[u8], scan: &mut Scan) -> bool {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>().enumerate();
    values.all(|(index, value)| {
        // The values after the first are records, which no framework takes for the request's fields.
        let reader = Reader { scan: &mut *scan, place: if index == 0 { Place::Top } else { Place::Nested } };
        value.and_then(|value| reader.deserialize(value)).is_ok()
    })
}

/// An object or an array, perhaps after a comment or after the prefix that Gson skips.
fn starts_like_json(bytes: &[u8]) -> bool {
    match text::first_character(bytes) {
        Some(b'{' | b'[') => true,
        Some(b'/' | b'#' | b')') => bytes.contains(&b'{'),
        _ => false,
    }
}

/// Lenient parsers take comments, single quotes, bare keys and unknown escapes. The structure that they
/// would find is unknown, so the words count wherever they stand.
pub(super) fn read_malformed(bytes: &[u8], scan: &mut Scan) {
    let plain = unescape(bytes);
    let is_key = |rest: &[u8]| {
        let (_, rest) = text::split_while(rest, |byte| b"\"'".contains(byte));
        matches!(text::first_character(rest), Some(b':' | b'=' | b'/' | b'#'))
    };
    if scan.expects_fields && text::after_each_whole(&plain, "_method").any(is_key) {
        scan.refuse(Fault::MethodOverride);
    }
    scan.has_mutation |= graphql::may_hold_mutation(&plain);
    scan.has_unseen_document |= text::contains(&plain, "persistedquery");
}

fn unescape(escaped: &[u8]) -> Vec<u8> {
    let (mut plain, mut rest) = (Vec::with_capacity(escaped.len()), escaped);
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return plain,
            [b'\\', b'u', b'0', b'0', digits @ ..] | [b'\\', b'x', digits @ ..] => {
                hex_byte(digits).unwrap_or((b' ', digits))
            }
            [b'\\', b'u', _, _, _, _, tail @ ..] | [b'\\', b'n' | b'r' | b't' | b'b' | b'f', tail @ ..] => {
                (b' ', tail)
            }
            [b'\\', byte, tail @ ..] | [byte, tail @ ..] => (*byte, tail),
        };
        plain.push(byte);
    }
}

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// It is the body. Frameworks take a method override only from the keys here.
    Top,
    /// It belongs to a field such as `query`.
    Document,
    /// It belongs to `extensions`, which may be JSON inside a string.
    Extensions,
    /// It belongs to `variables`, which are data whatever they say.
    Variables,
    Nested,
}

struct Reader<'s> {
    scan: &'s mut Scan,
    place: Place,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.place {
            Place::Variables => json.deserialize_ignored_any(IgnoredAny).map(drop),
            _ => json.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if self.place == Place::Top {
                self.scan.note_key(&key);
            }
            // Go matches the long s with an s.
            let key = if key.is_ascii() { key } else { key.replace('ſ', "s") };
            self.scan.note_name(&key);
            let place = match key.as_str() {
                "variables" => Place::Variables,
                key if key.eq_ignore_ascii_case("extensions") => Place::Extensions,
                key if is_document_field(key) => Place::Document,
                _ => Place::Nested,
            };
            map.next_value_seed(Reader { scan: &mut *self.scan, place })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let place = if self.place == Place::Top { Place::Nested } else { self.place };
        while items.next_element_seed(Reader { scan: &mut *self.scan, place })?.is_some() {}
        Ok(())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        match self.place {
            Place::Document => drop(self.scan.note_document(value)),
            Place::Extensions => {
                self.scan.has_unseen_document |=
                    text::contains(&unescape(value.as_bytes()), "persistedquery");
            }
            Place::Top | Place::Variables | Place::Nested => {}
        }
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }
}
