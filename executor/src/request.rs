//! An HTTP request in the form that is sent to a target.

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use http_body_util::{Either, Full};
use legate_allowlist::{Method, Origin, Path};
use legate_egress::RequestBody;
use legate_protocol::Code;
use zeroize::Zeroizing;

use crate::refusal::Refusal;

const LEGATE_USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("legate/", env!("CARGO_PKG_VERSION")));

pub(crate) struct OutgoingRequest {
    pub(crate) method: Method,
    /// This may hold a secret, if the connection puts one in the URL.
    pub(crate) path_and_query: Zeroizing<String>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// Whether `body` is empty only because the real body follows in pieces.
    pub(crate) has_streamed_body: bool,
}

impl OutgoingRequest {
    pub(crate) fn new(
        method: Method,
        origin: &Origin,
        path: &Path,
        query: Option<&str>,
    ) -> Result<Self, Refusal> {
        Ok(Self::to_host(method, host_header(origin)?, path.as_str(), query))
    }

    pub(crate) fn to_host(method: Method, host: HeaderValue, path: &str, query: Option<&str>) -> Self {
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(HOST, host);
        headers.insert(USER_AGENT, LEGATE_USER_AGENT);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let path_and_query =
            query.map_or_else(|| path.to_owned(), |query| [path, "?", query].concat()).into();
        Self { method, path_and_query, headers, body: Bytes::new(), has_streamed_body: false }
            .with_body(Bytes::new())
    }

    pub(crate) fn with_body(mut self, body: Bytes) -> Self {
        if matches!(self.method, Method::Post | Method::Put | Method::Patch) {
            self.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        Self { body, ..self }
    }

    pub(crate) fn set_secret_header(
        &mut self,
        name: &HeaderName,
        value: Zeroizing<Vec<u8>>,
    ) -> Result<(), Refusal> {
        self.headers.insert(name, secret_header(name, value)?);
        Ok(())
    }

    pub(crate) fn to_http(&self) -> Result<Request<RequestBody>, Refusal> {
        let mut request = Request::new(Either::Left(Full::new(self.body.clone())));
        *request.method_mut() = self.method.as_str().parse().map_err(invalid_url)?;
        let uri = http::uri::PathAndQuery::from_maybe_shared(Bytes::from_owner(self.path_and_query.clone()));
        *request.uri_mut() = uri.map_err(invalid_url)?.into();
        *request.headers_mut() = self.headers.clone();
        Ok(request)
    }
}

pub(crate) fn host_header(origin: &Origin) -> Result<HeaderValue, Refusal> {
    HeaderValue::try_from(origin.authority()).map_err(invalid_url)
}

/// Returns a value for the header `name`, which is wiped when its last clone is dropped.
pub(crate) fn secret_header(name: &HeaderName, value: Zeroizing<Vec<u8>>) -> Result<HeaderValue, Refusal> {
    let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(value)).map_err(|_| {
        let detail = format!("the value for `{name}` holds a line break or another byte that a header cannot hold; if the value is a secret, store it again without that byte");
        Refusal::new(Code::AuthFailed, "invalid", detail)
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn invalid_url<E>(_: E) -> Refusal {
    Refusal::new(Code::InvalidRequest, "url", "the URL is not valid in an HTTP request line")
}
