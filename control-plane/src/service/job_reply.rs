//! A job's result as JSON. The API returns this form, and the result of a write is stored in it.

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use legate_protocol::{JobId, Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::job::Reply;

/// A job's result.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct JobReply {
    /// The job's id in the agent's audit log.
    id: JobId,
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
    /// The target's body, if it is UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    body: Option<Text>,
    /// The target's body in base64, if it is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    body_base64: Option<Base64>,
}

// A body stays in the bytes that it arrived in, because those bytes hold its memory reservation.
struct Text(Bytes);
pub(crate) struct Base64(Bytes);

impl JobReply {
    /// The body, if it is text.
    pub(crate) fn text(&self) -> Option<&str> {
        str::from_utf8(&self.body.as_ref()?.0).ok()
    }

    /// The body, if it is not text.
    pub(crate) fn base64(&self) -> Option<&Base64> {
        self.body_base64.as_ref()
    }

    pub(crate) fn body_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, |text| text.0.len())
            + self.body_base64.as_ref().map_or(0, |binary| binary.0.len())
    }
}

impl From<Reply> for JobReply {
    fn from(Reply { id, outcome, body }: Reply) -> Self {
        let (body, body_base64) = match str::from_utf8(&body) {
            _ if matches!(outcome, Outcome::Failed { .. }) => (None, None),
            Ok(_) => (Some(Text(body)), None),
            Err(_) => (None, Some(Base64(body))),
        };
        Self { id, outcome, body, body_base64 }
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self(text.into()))
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(&self.0, &BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map(|bytes| Self(bytes.into()))
            .map_err(de::Error::custom)
    }
}
