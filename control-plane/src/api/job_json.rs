//! A job and its reply as the API spells them.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{Audience, Check, JobId, Outcome};
use schemars::JsonSchema;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Problem;
use super::operation::{Json, Output};
use crate::{Reply, Request};

/// It has `url` and the keys of a request, or `action` and `input`, or `check`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JobJson {
    id: Option<JobId>,
    url: Option<String>,
    action: Option<String>,
    input: Option<Box<RawValue>>,
    check: Option<Check>,
    connection: Option<String>,
    device: Option<String>,
    method: Option<String>,
    #[schemars(with = "Option<Vec<(String, String)>>")]
    headers: Option<Headers>,
    body: Option<String>,
    body_base64: Option<String>,
    consumer: Option<String>,
    audience: Option<Audience>,
    timeout_ms: Option<NonZeroU64>,
    traceparent: Option<String>,
}

impl JobJson {
    /// `consumer` is for a job that names none.
    pub(super) fn into_request(self, consumer: &str) -> Result<Request, Problem> {
        let is_raw = self.method.is_some()
            || self.headers.is_some()
            || self.body.is_some()
            || self.body_base64.is_some();
        match (&self.url, &self.action, &self.check) {
            (Some(_), None, None) if self.input.is_none() => {}
            (None, Some(_), None) if !is_raw => {}
            (None, None, Some(_)) if !is_raw && self.input.is_none() => {}
            _ => {
                return Err(Problem::invalid(
                    "A job has `url` and the keys of a request, or else `action` and `input`, or `check`.",
                ));
            }
        }
        let body = match (self.body.or(self.input.map(|input| input.get().into())), self.body_base64) {
            (Some(_), Some(_)) => return Err(Problem::invalid("The job has both `body` and `body_base64`.")),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| Problem::invalid("`body_base64` is not standard, padded base64."))?,
            (text, None) => text.unwrap_or_default().into_bytes(),
        };
        let defaults = Request::new(self.url.unwrap_or_default());
        Ok(Request {
            id: self.id,
            url: defaults.url,
            action: self.action,
            check: self.check,
            is_read: false,
            connection: self.connection,
            device: self.device,
            method: self.method.unwrap_or(defaults.method),
            headers: self.headers.unwrap_or_default().0,
            body: body.into(),
            consumer: self.consumer.unwrap_or_else(|| consumer.into()),
            audience: self.audience,
            timeout: self.timeout_ms.map_or(defaults.timeout, |millis| Duration::from_millis(millis.get())),
            traceparent: self.traceparent,
        })
    }
}

/// How a job ended.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct JobReply {
    /// The job's id in the agent's audit record.
    id: JobId,
    #[serde(flatten)]
    pub(super) outcome: Outcome,
    /// The target's body, if it is UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) body: Option<String>,
    /// The target's body, if it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) body_base64: Option<String>,
}

impl From<Reply> for JobReply {
    fn from(Reply { id, outcome, body }: Reply) -> Self {
        let (body, body_base64) = match str::from_utf8(&body) {
            _ if matches!(outcome, Outcome::Failed { .. }) => (None, None),
            Ok(text) => (Some(text.into()), None),
            Err(_) => (None, Some(BASE64_STANDARD.encode(&body))),
        };
        Self { id, outcome, body, body_base64 }
    }
}

impl Output for Reply {
    type Body = JobReply;

    fn bytes(&self) -> usize {
        self.body.len()
    }

    fn respond(self) -> Response {
        Json(JobReply::from(self)).respond()
    }
}

/// Names and values in the order written, from a list of pairs or from an object.
#[derive(Default)]
struct Headers(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Headers {
    fn push<E: serde::de::Error>(&mut self, header: (String, String)) -> Result<(), E> {
        // No more can fit in a job, and each costs several times its JSON in memory.
        if self.0.len() >= legate_protocol::MAX_HEADER_BYTES / r#"["",""],"#.len() {
            return Err(E::custom("too many headers"));
        }
        self.0.push(header);
        Ok(())
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of [name, value] pairs, or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> Result<Self, A::Error> {
        while let Some(header) = pairs.next_element()? {
            self.push(header)?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(header) = object.next_entry()? {
            self.push(header)?;
        }
        Ok(self)
    }
}
