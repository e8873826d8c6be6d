//! Converts a job to an OpenTelemetry span. A span contains nothing that the audit log does not contain
//! (LEGATE-SEC-007).

use legate_protocol::{Job, random_bytes};
use legate_state::JobFacts;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};

/// This limit keeps a full queue of spans small, however long the requested paths are.
const MAX_TEXT_BYTES: usize = 256;

/// A W3C `traceparent`.
#[derive(Debug, PartialEq, Eq)]
struct Parent {
    trace: [u8; 16],
    span: [u8; 8],
    is_sampled: bool,
}

impl Parent {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let ([version], trace, span, [flags]) =
            (bytes(parts.next()?)?, bytes(parts.next()?)?, bytes(parts.next()?)?, bytes(parts.next()?)?);
        // Later versions may add parts.
        let is_valid =
            version != 0xff && (version > 0 || parts.next().is_none()) && trace != [0; 16] && span != [0; 8];
        is_valid.then_some(Self { trace, span, is_sampled: flags & 1 == 1 })
    }
}

fn bytes<const N: usize>(digits: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    (!digits.contains(char::is_uppercase)).then_some(bytes)
}

/// Builds the span of a job that has just ended. Returns `None` if the job's trace is not sampled.
pub(super) fn of(connection: &str, job: &Job, facts: &JobFacts) -> Option<Span> {
    let parent = job.traceparent.as_deref().and_then(Parent::parse);
    if parent.as_ref().is_some_and(|parent| !parent.is_sampled) {
        return None;
    }
    let end = u64::try_from(jiff::Timestamp::now().as_nanosecond()).ok()?;
    let failure = facts.outcome.filter(|&outcome| outcome != "ok");
    let sent = facts.sent.map(|sent| format!("{sent:?}").to_lowercase());
    let address = facts.address.map(|address| address.to_string());
    let texts = [
        ("legate.job.id", Some(job.id.as_str())),
        ("legate.consumer", facts.consumer.as_deref()),
        ("legate.connection", facts.connection.as_deref()),
        ("legate.device", facts.device.as_deref()),
        ("legate.origin", facts.origin.as_deref()),
        ("legate.address", address.as_deref()),
        ("legate.action", facts.action.as_deref()),
        ("legate.rule", facts.rule.as_deref()),
        ("legate.class", facts.class),
        ("legate.reason", facts.reason.as_deref()),
        ("legate.sent", sent.as_deref()),
        ("http.request.method", facts.method),
        ("url.path", facts.path.as_deref()),
        ("error.type", failure),
    ];
    let status =
        facts.status.map(|status| attribute("http.response.status_code", Value::IntValue(status.into())));
    Some(Span {
        trace_id: parent.as_ref().map_or_else(random_bytes, |parent| parent.trace).into(),
        span_id: random_bytes::<8>().into(),
        parent_span_id: parent.map(|parent| parent.span.into()).unwrap_or_default(),
        name: format!("{} {connection}", facts.method.unwrap_or("job")).trim_end().into(),
        kind: SpanKind::Server.into(),
        start_time_unix_nano: end.saturating_sub((facts.duration_ms.unwrap_or_default() * 1e6) as u64),
        end_time_unix_nano: end,
        attributes: texts
            .into_iter()
            .filter_map(|(key, value)| Some(text(key, value?)))
            .chain(status)
            .collect(),
        status: failure.map(|code| Status { message: code.into(), code: StatusCode::Error.into() }),
        ..Span::default()
    })
}

pub(super) fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value[..value.floor_char_boundary(MAX_TEXT_BYTES)].into()))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        let read = |text: String| Parent::parse(&text).map(|parent| parent.is_sampled);
        assert_eq!(read(format!("00-{trace}-{span}-01")), Some(true));
        assert_eq!(read(format!("00-{trace}-{span}-02")), Some(false));
        assert_eq!(read(format!("01-{trace}-{span}-03-more")), Some(true));
        for invalid in [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
            format!("00-{trace}-{span}"),
            "é".into(),
        ] {
            assert_eq!(read(invalid), None);
        }
    }
}
