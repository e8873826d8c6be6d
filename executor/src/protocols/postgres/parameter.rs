//! An input's value as a bound parameter. It travels apart from the SQL, as text that the server casts.

use std::error::Error;

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

pub(super) struct Parameter(Value);

impl Parameter {
    /// A property that was left out is NULL.
    pub(super) fn of(value: Option<&Value>) -> Self {
        Self(value.cloned().unwrap_or_default())
    }
}

/// Whether each number in `json` comes through parsing with all its digits.
pub(super) fn keeps_every_digit(json: &[u8]) -> bool {
    let mut rest = json;
    while let [first, tail @ ..] = rest {
        rest = match first {
            b'"' => after_string(tail),
            b'0'..=b'9' | b'-' => {
                let length = rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                let (number, beyond) = rest.split_at(length);
                // It is parsed for its schema, written, and parsed again as a parameter.
                let rewritten = |text: &[u8]| {
                    serde_json::from_slice::<Value>(text).ok().map(|value| value.to_string().into_bytes())
                };
                let kept = rewritten(number).and_then(|once| rewritten(&once));
                if kept.is_none_or(|kept| significant(&kept) != significant(number)) {
                    return false;
                }
                beyond
            }
            _ => tail,
        };
    }
    true
}

fn after_string(mut json: &[u8]) -> &[u8] {
    loop {
        json = match json {
            [b'"', rest @ ..] | rest @ [] => return rest,
            [b'\\', _, rest @ ..] | [_, rest @ ..] => rest,
        };
    }
}

fn significant(number: &[u8]) -> String {
    let mantissa = number.iter().take_while(|byte| !b"eE".contains(byte));
    let digits: String = mantissa.copied().filter(u8::is_ascii_digit).map(char::from).collect();
    digits.trim_matches('0').into()
}

/// The driver would print it, at a level of logging that nothing turns on.
impl std::fmt::Debug for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Parameter")
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let text = match (&self.0, wanted.kind()) {
            (Value::Null, _) => return Ok(IsNull::Yes),
            (json, _) if matches!(*wanted, Type::JSON | Type::JSONB) => json.to_string(),
            (Value::Array(items), Kind::Array(_)) => {
                format!("{{{}}}", items.iter().map(element).collect::<Vec<_>>().join(","))
            }
            (scalar, _) => spell(scalar),
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn spell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // JSON Schema takes 7.0 for an integer, and the server does not.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

fn element(value: &Value) -> String {
    if value.is_null() {
        "NULL".into()
    } else {
        format!("\"{}\"", spell(value).replace('\\', "\\\\").replace('"', "\\\""))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_is_kept_exactly_or_not_at_all() {
        let is_kept =
            |value: &str| super::keeps_every_digit(format!(r#"{{"a\"":[true,{value}]}}"#).as_bytes());
        for value in [
            "0",
            "-0.0",
            "3.30",
            "0.1",
            "1E+20",
            "18446744073709551615",
            "-9223372036854775808",
            "1234567890123.45",
            r#""\"0.12345678901234567890123""#,
        ] {
            assert!(is_kept(value), "{value}");
        }
        for value in [
            "18446744073709551617",
            "-9223372036854775809",
            "9007199254740993.0",
            "0.12345678901234567890123",
            "1e-999",
        ] {
            assert!(!is_kept(value), "{value}");
        }
    }
}
