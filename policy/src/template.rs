//! `{{field}}` templates, which place a connection's fields in headers and query values.

use std::str::FromStr;

use crate::reading::from_text;

from_text!(Template);

/// One piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that stands as it is.
    Literal(String),
    /// The value of a field.
    Field(String),
    /// `username:password` in base64, for `basic_auth`.
    BasicCredentials,
}

/// Text with fields in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub(crate) Vec<Part>);

impl Template {
    /// The pieces, in order.
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|part| match part {
            Part::Literal(_) => vec![],
            Part::Field(name) => vec![name.as_str()],
            Part::BasicCredentials => vec!["username", "password"],
        })
    }
}

impl FromStr for Template {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.chars().any(char::is_control) {
            return Err("a template is one line of text; take out the line break or control character");
        }
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((literal, after)) = rest.split_once("{{") {
            let (field, after) =
                after.split_once("}}").ok_or("a `{{` is never closed; end the field with `}}`")?;
            if !is_field_name(field.trim()) {
                return Err(
                    "between `{{` and `}}` write the name of a field from [secrets] or [values], as in {{token}}",
                );
            }
            parts.extend((!literal.is_empty()).then(|| Part::Literal(literal.to_owned())));
            parts.push(Part::Field(field.trim().to_owned()));
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Literal(rest.to_owned())));
        Ok(Self(parts))
    }
}

pub(crate) fn is_field_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=40).contains(&name.len()) && name.bytes().all(plain)
}
