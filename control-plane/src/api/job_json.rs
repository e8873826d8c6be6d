//! The JSON form of a job in the API.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{Audience, Check, JobId};
use schemars::JsonSchema;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Problem;
use super::operation::{Json, Output};
use crate::job::{Refusal, Reply, Request};
use crate::service::JobReply;

/// A job. It has one of three forms: `url` with the keys of an HTTP request, `action` with `input`, or
/// `check`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JobJson {
    /// The job's id: 1 to 128 printable ASCII characters. For 24 hours, a write with this id runs at most
    /// once. The default is a random id.
    id: Option<JobId>,
    /// An absolute URL, or a path that goes with `connection`.
    url: Option<String>,
    /// An action of `connection` to run, instead of `url`.
    action: Option<String>,
    /// The input of `action`.
    input: Option<Box<RawValue>>,
    /// A check to run, instead of `url`.
    #[schemars(with = "Option<Check>")]
    check: Option<Box<RawValue>>,
    /// The connection's name on the agent.
    connection: Option<String>,
    /// The device to use, if the connection has several.
    device: Option<String>,
    /// The HTTP method. The default is `GET`.
    method: Option<String>,
    /// The request's headers, as a list of name and value pairs. An object is also accepted.
    #[schemars(with = "Option<Vec<(String, String)>>")]
    headers: Option<Headers>,
    /// The request's body, as text.
    body: Option<String>,
    /// The request's body in base64, instead of `body`.
    body_base64: Option<String>,
    /// The consumer that the job runs as. The default is the token's consumer.
    consumer: Option<String>,
    /// Who reads the result. With `model`, private addresses are replaced with labels.
    audience: Option<Audience>,
    /// The timeout in milliseconds. The default is 30 seconds. More than an hour counts as an hour.
    timeout_ms: Option<NonZeroU64>,
    /// A W3C trace context.
    traceparent: Option<String>,
}

impl JobJson {
    /// Uses `consumer` if the job does not name one.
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
        let check = self.check.as_deref().map(parse_check).transpose()?;
        let defaults = Request::new(self.url.unwrap_or_default());
        Ok(Request {
            id: self.id,
            url: defaults.url,
            action: self.action,
            check,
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

/// A check's size is tested first, because parsed JSON can take a hundred times the memory of its text.
fn parse_check(check: &RawValue) -> Result<Check, Problem> {
    if check.get().len() > legate_protocol::MAX_HEADER_BYTES {
        return Err(Refusal::TooLarge.into());
    }
    serde_json::from_str(check.get())
        .map_err(|error| Problem::invalid(format!("The check is not valid: {:.400}.", error.to_string())))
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

/// Header names and values in their written order, parsed from a list of pairs or from an object.
#[derive(Default)]
struct Headers(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Headers {
    fn push<E: serde::de::Error>(&mut self, header: (String, String)) -> Result<(), E> {
        // More headers could not fit in a job, and each header takes several times its JSON size in memory.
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
