//! Reads JSON as a stream. Every repetition of a key is seen, since servers differ on which one counts.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::graphql::{self, Document};
use super::lenient_json::{self, Keys};
use super::media_type::MediaType;
use super::scan::{Field, Scan};
use super::text;

/// What some bytes turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    /// JSON or GraphQL that is broken, or cut short.
    Malformed,
    Other,
}

/// Reads a body that may be JSON, a GraphQL document, or both.
pub(super) fn read_body(bytes: &[u8], media_type: &MediaType, scan: &mut Scan) -> Syntax {
    let outcome = read_values(bytes, Position::Top, scan);
    if scan.error.is_some() {
        return Syntax::Malformed;
    }
    read_as_other_languages(bytes, outcome, scan, |document| {
        // A body of another type may be any file, such as source code or a log whose last line is cut short.
        let method_override = media_type.may_hold_fields()
            || outcome == Outcome::FirstIsBroken && lenient_json::starts_with_object(bytes);
        // In `{ user(id: 1) { name } }`, `id` is an argument.
        Some(Keys { method_override, document_id: document != Document::Queries || media_type.is_json() })
    })
}

/// Like [`read_body`], for the value of a field. Keys inside the value are not the request's own fields, so they
/// never cause a refusal.
pub(super) fn read_value(bytes: &[u8], field: Field, scan: &mut Scan) -> Syntax {
    scan.has_unseen_document |= field == Field::Extensions && lenient_json::names_persisted_query(bytes);
    let outcome = read_values(bytes, Position::Field(Field::Other), scan);
    read_as_other_languages(bytes, outcome, scan, |document| keys_of_value(field, document))
}

/// Chooses the keys to look for in a field's value. `query` is not searched: no server parses it as lenient JSON, and
/// it often holds another language with braces, such as LogQL.
fn keys_of_value(field: Field, document: Document) -> Option<Keys> {
    (field != Field::Query)
        .then_some(Keys { method_override: false, document_id: document != Document::Queries })
}

/// Reads `bytes` as GraphQL. If they were not strict JSON and `keys` returns `Some`, also reads them as lenient JSON.
fn read_as_other_languages(
    bytes: &[u8],
    outcome: Outcome,
    scan: &mut Scan,
    keys: impl FnOnce(Document) -> Option<Keys>,
) -> Syntax {
    if outcome == Outcome::WellFormed {
        // `""" " """ mutation{a} #"` is a row of JSON strings, and also a mutation with a description.
        scan.has_mutation |= graphql::classify(&text::lossy(bytes)) == Document::Mutation;
        return Syntax::Json;
    }
    let document = scan.note_document(&text::lossy(bytes));
    let may_be_json = lenient_json::may_be_json(bytes);
    if may_be_json && let Some(keys) = keys(document) {
        lenient_json::read(bytes, keys, scan);
    }
    let is_malformed = document == Document::Malformed || may_be_json && document != Document::Queries;
    if is_malformed { Syntax::Malformed } else { Syntax::Other }
}

/// How far a strict parser got.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    WellFormed,
    FirstIsBroken,
    LaterIsBroken,
}

/// Reads one JSON value, or several in a row as in NDJSON.
fn read_values(bytes: &[u8], first: Position, scan: &mut Scan) -> Outcome {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>().enumerate();
    let broken = values.position(|(index, value)| {
        // The values after the first are records, which no framework takes for the request's fields.
        let position = if index == 0 { first } else { Position::Field(Field::Other) };
        value.and_then(|value| Reader { scan: &mut *scan, position }.deserialize(value)).is_err()
    });
    match broken {
        None => Outcome::WellFormed,
        Some(0) => Outcome::FirstIsBroken,
        Some(_) => Outcome::LaterIsBroken,
    }
}

/// Where a value is in the JSON.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// The value is the whole body. Frameworks take a method override only from the keys at this level.
    Top,
    /// The value belongs to GraphQL's `variables`, which are always data.
    Variables,
    Field(Field),
}

struct Reader<'s> {
    scan: &'s mut Scan,
    position: Position,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.position {
            Position::Variables => json.deserialize_ignored_any(IgnoredAny).map(drop),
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
            if self.position == Position::Top {
                self.scan.note_key(&key);
                self.scan.check().map_err(|_| A::Error::custom("the request is refused"))?;
            }
            // Go's JSON decoder treats the long s (`ſ`) as an `s`.
            let key = if key.is_ascii() { key } else { key.replace('ſ', "s") };
            self.scan.note_name(&key, self.position == Position::Field(Field::Extensions));
            let position =
                if key == "variables" { Position::Variables } else { Position::Field(Field::named(&key)) };
            map.next_value_seed(Reader { scan: &mut *self.scan, position })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let position =
            if self.position == Position::Top { Position::Field(Field::Other) } else { self.position };
        while items.next_element_seed(Reader { scan: &mut *self.scan, position })?.is_some() {}
        Ok(())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        match self.position {
            Position::Field(field @ (Field::Query | Field::Request)) => {
                let document = self.scan.note_document(value);
                // JSON inside a string is only searched, since parsing every layer would not take linear time.
                if let Some(keys) = keys_of_value(field, document)
                    && lenient_json::may_be_json(value.as_bytes())
                {
                    lenient_json::read(value.as_bytes(), keys, self.scan);
                }
            }
            Position::Field(Field::Extensions) => {
                self.scan.has_unseen_document |= lenient_json::names_persisted_query(value.as_bytes());
            }
            Position::Top | Position::Variables | Position::Field(Field::Other) => {}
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
