//! Parses the header of a `job` record, in one pass and without building a JSON tree (LEGATE-SEC-001).
//!
//! An unknown key is refused, because it might restrict the job. Ignoring it could then do more than was requested.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::strict_json::{self, Parsed};
use crate::{Audience, Check, Code, HttpRequest, Job, JobId, StreamOptions, Task};

const KEYS: &[&str] = &[
    "type",
    "id",
    "consumer",
    "sent_at",
    "timeout_ms",
    "connection",
    "device",
    "instance",
    "failover",
    "audience",
    "traceparent",
    "stream",
    "http",
    "action",
    "check",
];
/// The keys whose value is an object, and the keys that are allowed inside it.
const NESTED_KEYS: &[(&str, &[&str])] = &[
    ("stream", &["credit", "min_credit", "upload", "upload_bytes", "relative_links"]),
    ("http", &["method", "url", "headers"]),
    ("action", &["name"]),
    ("check", Check::KEYS),
];

/// The derived parser also refuses a repeated key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    #[serde(rename = "type")]
    _type: JobType,
    id: JobId,
    consumer: String,
    sent_at: u64,
    timeout_ms: u64,
    connection: Option<String>,
    device: Option<String>,
    instance: Option<String>,
    #[serde(default)]
    failover: bool,
    audience: Option<Audience>,
    traceparent: Option<String>,
    stream: Option<Object<StreamOptions>>,
    #[serde(default, deserialize_with = "task")]
    http: Option<HttpRequest>,
    #[serde(default, deserialize_with = "task")]
    action: Option<Action>,
    #[serde(default, deserialize_with = "check")]
    check: Option<Box<Check>>,
}

/// An identifier can only be a string. An ordinary enum would also accept `{"job": null}`.
#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "snake_case")]
enum JobType {
    Job,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Action {
    name: String,
}

/// Returns `None` if the header is not a valid job's.
pub(crate) fn parse(header: &[u8]) -> Option<Box<Job>> {
    let Object::<Header>(header) = serde_json::from_slice(header).ok()?;
    let task = match (header.http, header.action, header.check) {
        (Some(request), None, None) => Task::Http(request),
        (None, Some(Action { name }), None) => Task::Action { name },
        (None, None, Some(check)) => Task::Check(check),
        _ => return None,
    };
    Some(Box::new(Job {
        id: header.id,
        consumer: header.consumer,
        sent_at: header.sent_at,
        timeout_ms: header.timeout_ms,
        connection: header.connection,
        device: header.device,
        instance: header.instance,
        failover: header.failover,
        audience: header.audience,
        traceparent: header.traceparent,
        stream: header.stream.map(|Object(options)| options),
        task,
    }))
}

/// Explains why [`parse`] has refused a job's header.
pub(crate) fn why_refused(Parsed { value, is_ambiguous }: &Parsed) -> (Code, &'static str) {
    let has_unknown_key = |value: &Value, known: &[&str]| {
        value.as_object().is_some_and(|object| object.keys().any(|key| !known.contains(&key.as_str())))
    };
    if *is_ambiguous {
        (Code::InvalidRequest, "the job repeats a JSON key, or has a reserved key")
    } else if has_unknown_key(value, KEYS)
        || NESTED_KEYS.iter().any(|(key, known)| has_unknown_key(&value[key], known))
    {
        (Code::Unsupported, "the job has a key that this release does not know")
    } else {
        (Code::InvalidRequest, "the job lacks a key, or a key has the wrong type")
    }
}

/// Unlike the other optional keys, a task may not be null.
fn task<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Object::deserialize(deserializer).map(|Object(task)| Some(task))
}

/// A check's `json_equals` is JSON of any shape, so a check is searched for repeated keys at every depth.
fn check<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Check>>, D::Error> {
    let parsed = Some(strict_json::deserialize(deserializer)?).filter(|parsed| parsed.value.is_object());
    parsed.and_then(Parsed::into_typed).map(Some).ok_or_else(|| de::Error::custom("not a check"))
}

/// A struct that must be written as a JSON object. By itself, serde would also accept an array of the fields.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData)).map(Self)
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}
