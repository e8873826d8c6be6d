//! Gate 1: the job is a well-formed request (LEGATE-SEC-004).

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use legate_allowlist::{Method, RequestUrl};
use legate_protocol::Code;
use legate_state::JobFacts;

use super::action::JobRequest;
use super::reads_as;
use crate::refusal::Refusal;

const MAX_HEADERS: usize = 64;
const MAX_NAME_BYTES: usize = 128;

pub(crate) struct WellFormed<'a> {
    request: JobRequest<'a>,
    pub(crate) method: Method,
    pub(crate) url: RequestUrl,
    headers: Vec<(HeaderName, HeaderValue)>,
}

reads_as!(WellFormed.request: JobRequest);

impl<'a> WellFormed<'a> {
    /// Returns the same job with another URL. The new request has not passed any gate.
    pub(crate) fn with_url(&self, url: &str) -> JobRequest<'a> {
        let mut request = self.request.clone();
        request.http.to_mut().url = url.into();
        request
    }

    /// Returns the same job with its upload as its body. The new request has not passed any gate.
    pub(super) fn with_whole_upload(&self, body: Bytes) -> JobRequest<'a> {
        JobRequest { body, has_unread_upload: false, ..self.request.clone() }
    }

    /// Every header that the job supplied, including the ones that gate 7 drops.
    pub(crate) fn supplied_headers(&self) -> &[(HeaderName, HeaderValue)] {
        &self.headers
    }
}

pub(crate) fn check<'a>(request: JobRequest<'a>, facts: &mut JobFacts) -> Result<WellFormed<'a>, Refusal> {
    let invalid = |reason, detail| Refusal::new(Code::InvalidRequest, reason, detail);
    let (job, http) = (&request.call.job, &request.http);

    let method = Method::from_wire(&http.method).ok_or_else(|| {
        invalid("method", "the method must be GET, HEAD, POST, PUT, PATCH or DELETE, in capitals")
    })?;
    facts.method = request.is_http.then(|| method.as_str());
    let url = RequestUrl::parse(&http.url)
        .map_err(|error| Refusal::new(Code::InvalidRequest, error.reason(), error))?;
    facts.origin = url.origin().map(|origin| origin.as_str().into());
    facts.path = request.is_http.then(|| url.path().as_str().to_owned());

    if !(1..=128).contains(&job.consumer.chars().count()) || job.consumer.chars().any(char::is_control) {
        return Err(invalid(
            "consumer",
            "the consumer must be 1 to 128 characters, none of them a control character",
        ));
    }
    if job.timeout_ms == 0 {
        return Err(invalid("timeout", "the timeout must be above zero"));
    }
    if request.call.uploading().is_some() && (job.task.http().is_none() || !request.call.body.is_empty()) {
        return Err(invalid("body", "only a raw request with no body of its own may have an upload"));
    }
    let has_body = !request.body.is_empty() || request.has_unread_upload;
    if matches!(method, Method::Get | Method::Head) && request.is_http && has_body {
        return Err(invalid("body", "GET and HEAD take no body"));
    }
    if url.origin().is_none() && job.connection.is_none() {
        return Err(invalid(
            "connection",
            "a URL that starts with a slash needs a connection; name one, or give the whole URL",
        ));
    }
    let headers = http
        .headers
        .iter()
        .map(parse_header)
        .collect::<Option<Vec<_>>>()
        .filter(|headers| headers.len() <= MAX_HEADERS);
    let headers = headers.ok_or_else(|| {
        invalid("header", "a job may have at most 64 headers, with valid names and no control characters")
    })?;
    Ok(WellFormed { request, method, url, headers })
}

fn parse_header((name, value): &(String, String)) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_bytes(name.as_bytes()).ok().filter(|_| name.len() <= MAX_NAME_BYTES)?;
    Some((name, HeaderValue::from_str(value).ok().filter(|_| !value.chars().any(char::is_control))?))
}
