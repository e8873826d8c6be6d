//! Validation of the names that callers choose. A valid name is safe in a header, a log and a tool's name.

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) const CONSUMER_RULE: &str = "A consumer is 1 to 128 letters, digits and . _ - : @ /.";

pub(crate) fn is_consumer(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@/".contains(&byte))
}

/// The name of a consumer: a model, a flow or a person that acts on the platform. It has 1 to 128 letters,
/// digits and `. _ - : @ /`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^[A-Za-z0-9._:@/-]{1,128}$"))]
pub(crate) struct Consumer(pub(crate) String);

impl TryFrom<String> for Consumer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        is_consumer(&text)
            .then_some(Self(text))
            .ok_or("a consumer is 1 to 128 letters, digits and . _ - : @ /")
    }
}

/// A name of 1 to 40 lower-case letters, digits and dashes. It does not start with a dash.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^[a-z0-9][a-z0-9-]{0,39}$"))]
pub(crate) struct Name(pub(crate) String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let is_name = (1..=40).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(is_plain);
        is_name.then_some(Self(text)).ok_or("a name is 1 to 40 lower-case letters, digits and dashes")
    }
}
