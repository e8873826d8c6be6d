//! Turns a value of the input into a bound parameter. It is sent separately from the SQL, as text that the server
//! casts.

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

/// The value is hidden, because the driver would print it at a log level that the agent never enables.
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
            (scalar, _) => to_text(scalar),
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

fn to_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => match other.as_f64() {
            // JSON Schema accepts 7.0 as an integer, but the server does not. Any other number keeps its exponent,
            // because it could have 300 digits when written in full.
            Some(whole) if other.is_f64() && whole.fract() == 0.0 && whole.abs() < 1e19 => whole.to_string(),
            _ => other.to_string(),
        },
    }
}

fn element(value: &Value) -> String {
    if value.is_null() {
        "NULL".into()
    } else {
        format!("\"{}\"", to_text(value).replace('\\', "\\\\").replace('"', "\\\""))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_number_that_could_be_an_integer_is_written_in_full() {
        let to_text = |json| super::to_text(&serde_json::from_str(json).unwrap());
        assert_eq!(
            ["7.0", "-1e18", "9007199254740993", "0.25", "1e300", "1e-300"].map(to_text),
            ["7", "-1000000000000000000", "9007199254740993", "0.25", "1e+300", "1e-300"]
        );
    }
}
