//! What the platform gets from a job that reached its target (LEGATE-SEC-007).
//!
//! Only gate 10 can build a [`JobResponse`]. A protocol cannot supply a redactor of its own, because a
//! [`JobRedactor`] comes only from the requests that the job sent.

use std::sync::Arc;

use http::HeaderMap;
use http::header::{CONTENT_LENGTH, LOCATION};
use http::response::Parts;
use legate_allowlist::Method;
use legate_policy::{Connection, Protocol};
use legate_protocol::{HttpResponse, Outcome, Reservation};
use legate_redact::{Format, Redacted, Redactor, ResponseFilter};
use serde_json::{Map, json};

use super::redirect::is_redirect;
use super::{BodyReader, headers};
use crate::gates::inject::Authenticated;
use crate::gates::scope::WithinLimits;
use crate::leak_warnings::Leak;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// The part of a target's response that the platform gets.
pub(crate) struct JobResponse {
    pub(super) http: HttpResponse,
    pub(super) body: Redacted,
    pub(super) redactions: u64,
    pub(super) filtered: u64,
    pub(super) dropped_headers: Vec<String>,
}

/// Knows the secrets that were in a job's requests, and the filters that match the job.
pub(crate) struct JobRedactor {
    pub(super) secrets: Arc<Redactor>,
    pub(super) filter: Option<Arc<ResponseFilter>>,
}

impl JobRedactor {
    /// The redactor for a job that has one target.
    pub(crate) fn of(request: &Authenticated<'_>) -> Self {
        Self { secrets: request.redactor.clone(), filter: request.filter.clone() }
    }

    /// The redactor for a job that sent `requests` to several targets.
    pub(crate) fn of_all<'r, 'a: 'r>(
        job: &WithinLimits<'_>,
        requests: impl Iterator<Item = &'r Authenticated<'a>>,
        resources: &Resources,
    ) -> Result<Self, Refusal> {
        let mut redactor = Redactor::default();
        requests.for_each(|request| redactor.merge(&request.redactor));
        let filter = resources.services.label_keys.response_filter(job.call, &job.filters)?;
        Ok(Self { secrets: redactor.into(), filter })
    }
}

/// The outcome of a check. Its fields are fixed words and numbers, so none can hold text from the target.
pub(crate) struct CheckVerdict {
    pub(crate) verdict: &'static str,
    pub(crate) failed: Vec<&'static str>,
    pub(crate) status: Option<u16>,
    pub(crate) days_left: Option<i64>,
    /// How many milliseconds each step took.
    pub(crate) ms: [(&'static str, Option<f64>); 5],
}

impl JobResponse {
    /// Puts a redacted body together with the headers that are kept. `length` replaces the target's `Content-Length`.
    pub(super) fn of_http(
        request: &Authenticated<'_>,
        head: &Parts,
        length: Option<usize>,
        body: Redacted,
        resources: &Resources,
    ) -> Result<Self, Refusal> {
        let mut kept = headers::keep(head.status, &head.headers, length, request)?;
        if body.had_secret() || kept.had_secret {
            resources.leak_warnings.report(request.connection, Leak::InResponse);
        }
        if request.has_relative_links() {
            resources.header_hints.report(request.connection, head.status, &request.dropped, &kept.dropped);
            resources.header_hints.report_links(request.connection, &kept.dropped_links);
        }
        kept.dropped.append(&mut kept.dropped_links);
        kept.dropped.extend_from_slice(&request.dropped);
        kept.dropped.sort();
        kept.dropped.dedup();
        Ok(Self {
            http: HttpResponse {
                status: head
                    .extensions
                    .get::<super::ReportedStatus>()
                    .map_or(head.status, |reported| reported.0)
                    .as_u16(),
                headers: kept.headers,
            },
            redactions: body.redactions() + kept.redactions,
            filtered: body.filtered() + kept.filtered,
            body,
            dropped_headers: kept.dropped,
        })
    }

    /// Returns the whole response, if it is a redirect whose `Location` is not passed on. The body is left out, because it
    /// usually repeats the URL.
    pub(super) fn of_redirect_elsewhere(
        request: &Authenticated<'_>,
        head: &Parts,
        resources: &Resources,
    ) -> Result<Option<Self>, Refusal> {
        if !is_redirect(head.status) || request.method == Method::Head {
            return Ok(None);
        }
        let kept = headers::keep(head.status, &head.headers, None, request)?;
        let has_location = kept.headers.iter().any(|(name, _)| name == LOCATION.as_str());
        (!has_location)
            .then(|| Self::of_http(request, head, Some(0), Redacted::default(), resources))
            .transpose()
    }

    /// Replaces or removes `Content-Length`.
    pub(super) fn set_length(&mut self, length: Option<u64>) {
        self.http.headers.retain(|(name, _)| name != CONTENT_LENGTH.as_str());
        self.http
            .headers
            .extend(length.map(|length| (CONTENT_LENGTH.as_str().to_owned(), length.to_string())));
    }

    /// Wraps JSON that the agent built from a target's responses. The JSON is redacted like any other body.
    pub(crate) async fn of_json(
        json: Vec<u8>,
        redactor: JobRedactor,
        limit: usize,
        connection: &Connection,
        resources: &Resources,
        memory: &mut Reservation,
    ) -> Result<Self, Refusal> {
        let mut share = resources.memory_queues.for_job(&connection.name);
        let reader = BodyReader::of(json, limit, &mut share, memory)?;
        let format = connection.protocol.as_ref().map_or(Format::Json, Protocol::result_format);
        let body = reader.redact(&HeaderMap::new(), || format, &redactor).await?;
        if body.had_secret() {
            resources.leak_warnings.report(connection, Leak::InResponse);
        }
        Ok(Self::of_redacted_json(body))
    }

    pub(crate) fn of_check(CheckVerdict { verdict, failed, status, days_left, ms }: CheckVerdict) -> Self {
        let ms = Map::from_iter(ms.map(|(step, time)| (step.into(), time.into())));
        let json = json!({ "verdict": verdict, "failed": failed, "status": status, "days_left": days_left, "ms": ms });
        // The redactor is empty, because a secret such as `200` could otherwise only damage the verdict.
        let body = Redactor::default().redact(json.to_string().into(), usize::MAX);
        Self::of_redacted_json(body.unwrap_or_default())
    }

    fn of_redacted_json(body: Redacted) -> Self {
        let headers = vec![
            ("content-type".into(), "application/json".into()),
            ("content-length".into(), body.as_bytes().len().to_string()),
        ];
        let (redactions, filtered) = (body.redactions(), body.filtered());
        Self {
            http: HttpResponse { status: 200, headers },
            body,
            redactions,
            filtered,
            dropped_headers: Vec::new(),
        }
    }

    pub(crate) fn status(&self) -> u16 {
        self.http.status
    }

    pub(crate) fn body_bytes(&self) -> usize {
        self.body.as_bytes().len()
    }

    /// What the response costs under a `bytes_limit`. If headers were free, requests with HEAD could take out any
    /// amount of data.
    pub(crate) fn chargeable_bytes(&self) -> usize {
        self.body_bytes().max(self.http.headers.iter().map(|(_, value)| value.len()).sum())
    }

    /// How many values the filters removed or masked.
    pub(crate) fn filtered(&self) -> u64 {
        self.filtered
    }

    /// How many secrets were removed from the body and the headers.
    pub(crate) fn redactions(&self) -> u64 {
        self.redactions
    }

    /// Splits the response into the header and the body of a result.
    pub(crate) fn into_result(self) -> (Outcome, Redacted) {
        let Self { http, body, redactions, dropped_headers, .. } = self;
        (Outcome::Answered { http, redactions, dropped_headers }, body)
    }
}
