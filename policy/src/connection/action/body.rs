//! Encodes the body of an action's request: as JSON, as a form, or as a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::{append_pairs, scalar};

const FILE_RULE: &str = "must be text, or an object with either `text` or `base64`";
const MAX_BODY_BYTES: usize = 4 << 20;

/// How a body is encoded. It follows from the action's `content_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Form,
    Multipart,
    /// The body is one property's text or bytes, unchanged.
    Raw,
}

impl Encoding {
    pub(super) fn of(content_type: &str) -> Self {
        match content_type {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            other if other == "application/json" || other.ends_with("+json") => Self::Json,
            _ => Self::Raw,
        }
    }
}

/// One field of a body.
pub(super) struct Field<'a> {
    /// The name of the input's property.
    pub(super) property: &'a str,
    /// The name that is sent.
    pub(super) name: &'a str,
    pub(super) value: &'a Value,
    pub(super) is_file: bool,
}

pub(super) fn json(fields: &[Field<'_>]) -> Vec<u8> {
    let members = fields.iter().map(|field| (field.name.to_owned(), field.value.clone()));
    Value::from(Map::from_iter(members)).to_string().into()
}

pub(super) fn form(fields: &[Field<'_>]) -> Result<Vec<u8>, String> {
    let mut form = String::new();
    fields.iter().try_for_each(|field| {
        append_pairs(&mut form, field.property, field.name, field.value, MAX_BODY_BYTES)
    })?;
    Ok(form.into())
}

/// Returns the boundary and the body.
pub(super) fn multipart(fields: &[Field<'_>]) -> Result<(String, Vec<u8>), String> {
    // A job that passes the gates again must give the same bytes, because a person may have approved them. No value
    // can hold a hash of itself, so none can end its part early.
    let boundary = hex::encode(&legate_protocol::sha256(&json(fields))[..16]);
    let mut body = Vec::new();
    for Field { property, name, value, is_file } in fields {
        let items = value.as_array().map_or(std::slice::from_ref(*value), Vec::as_slice);
        for item in items.iter().filter(|item| !item.is_null()) {
            let quoted = |text: &str| {
                let is_plain = !text.contains(|c: char| c.is_control() || "\"\\/".contains(c));
                is_plain.then(|| format!("\"{text}\"")).ok_or(format!(
                    "a name in `{property:.64}` may have no quote, slash or control character"
                ))
            };
            let (more, content) = match (is_file, scalar(item)) {
                (true, _) => {
                    let file_name = quoted(item["filename"].as_str().unwrap_or(name))?;
                    (
                        format!("; filename={file_name}\r\nContent-Type: application/octet-stream"),
                        file(property, item)?,
                    )
                }
                (false, Some(text)) => (String::new(), text.into()),
                (false, None) => ("\r\nContent-Type: application/json".into(), item.to_string().into()),
            };
            let head = format!(
                "--{boundary}\r\nContent-Disposition: form-data; name={}{more}\r\n\r\n",
                quoted(name)?
            );
            body.extend([head.as_bytes(), &content, b"\r\n"].concat());
            if body.len() > MAX_BODY_BYTES {
                return Err(format!("`{property:.64}` makes the request too long; send less"));
            }
        }
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Ok((boundary, body))
}

pub(super) fn file(property: &str, value: &Value) -> Result<Vec<u8>, String> {
    match (value.as_str().or(value["text"].as_str()), value["base64"].as_str()) {
        (Some(text), None) => Ok(text.into()),
        (None, Some(encoded)) => {
            BASE64_STANDARD.decode(encoded).map_err(|_| format!("`{property}.base64` is not base64"))
        }
        _ => Err(format!("`{property}` {FILE_RULE}")),
    }
}
