//! A job and its reply as the API spells them.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{Audience, JobId, Outcome};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Problem;
use crate::{Reply, Request};

/// The parser's messages quote the input, which can be megabytes long.
const LONGEST_CAUSE: usize = 400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestJson {
    id: Option<JobId>,
    url: Option<String>,
    action: Option<String>,
    input: Option<Box<RawValue>>,
    connection: Option<String>,
    device: Option<String>,
    method: Option<String>,
    headers: Option<Headers>,
    body: Option<String>,
    body_base64: Option<String>,
    consumer: Option<String>,
    audience: Option<Audience>,
    timeout_ms: Option<NonZeroU64>,
    traceparent: Option<String>,
}

pub(super) fn parse_request(json: &[u8]) -> Result<Request, Problem> {
    // Serde would also take an array, as the fields in order.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_job("The request's body is not a JSON object."));
    }
    let given: RequestJson = serde_json::from_slice(json).map_err(|error| {
        let cause: String = error.to_string().chars().take(LONGEST_CAUSE).collect();
        Problem::bad_job(format!("The job is not valid: {cause}."))
    })?;
    let is_raw = given.method.is_some()
        || given.headers.is_some()
        || given.body.is_some()
        || given.body_base64.is_some();
    match (&given.url, &given.action) {
        (Some(_), None) if given.input.is_none() => {}
        (None, Some(_)) if !is_raw => {}
        _ => {
            return Err(Problem::bad_job(
                "A job has `url` and the keys of a request, or else `action` and `input`.",
            ));
        }
    }
    let body = match (given.body.or(given.input.map(|input| input.get().into())), given.body_base64) {
        (Some(_), Some(_)) => return Err(Problem::bad_job("The job has both `body` and `body_base64`.")),
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| Problem::bad_job("`body_base64` is not standard, padded base64."))?,
        (text, None) => text.unwrap_or_default().into_bytes(),
    };
    let defaults = Request::new(given.url.unwrap_or_default());
    Ok(Request {
        id: given.id,
        url: defaults.url,
        action: given.action,
        connection: given.connection,
        device: given.device,
        method: given.method.unwrap_or(defaults.method),
        headers: given.headers.unwrap_or_default().0,
        body: body.into(),
        consumer: given.consumer.unwrap_or(defaults.consumer),
        audience: given.audience,
        timeout: given.timeout_ms.map_or(defaults.timeout, |millis| Duration::from_millis(millis.get())),
        traceparent: given.traceparent,
    })
}

#[derive(Serialize)]
struct ReplyJson<'a> {
    id: &'a JobId,
    #[serde(flatten)]
    outcome: &'a Outcome,
    #[serde(flatten)]
    body: Option<BodyJson<'a>>,
}

#[derive(Serialize)]
enum BodyJson<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

pub(super) fn render_reply(reply: &Reply) -> Response {
    let body = matches!(reply.outcome, Outcome::Answered { .. }).then(|| match str::from_utf8(&reply.body) {
        Ok(text) => BodyJson::Text(text),
        Err(_) => BodyJson::Binary(BASE64_STANDARD.encode(&reply.body)),
    });
    Json(ReplyJson { id: &reply.id, outcome: &reply.outcome, body }).into_response()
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
