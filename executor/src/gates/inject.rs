//! Gate 8: the secrets are read, and placed where the connection says (LEGATE-SEC-007).

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Uri};
use http_body_util::Full;
use legate_allowlist::Method;
use legate_policy::{Credential, Part, Template};
use legate_protocol::{Audience, Code};
use legate_resolvers::{Secret, Stores};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

use super::reads_as;
use super::strip::Stripped;
use crate::reach::ClientPem;
use crate::refusal::Refusal;
use crate::scrub::Scrubber;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("legate/", env!("CARGO_PKG_VERSION")));
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Credentialed<'a> {
    stripped: Stripped<'a>,
    target: Uri,
    all_headers: HeaderMap,
    /// Knows everything secret that the request holds.
    pub(crate) scrubber: Arc<Scrubber>,
    pub(crate) client: Option<ClientPem>,
}

reads_as!(Credentialed.stripped: Stripped);

impl Credentialed<'_> {
    pub(crate) fn request(&self) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(self.body.clone()));
        *request.method_mut() = match self.method {
            Method::Get => http::Method::GET,
            Method::Head => http::Method::HEAD,
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
            Method::Delete => http::Method::DELETE,
        };
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.all_headers.clone();
        request
    }
}

pub(crate) async fn credential<'a>(
    stripped: Stripped<'a>,
    stores: &Stores,
) -> Result<Credentialed<'a>, Refusal> {
    let credential = &stripped.connection.credential;
    let secrets = stores.resolve(&credential.secrets, stripped.call.arrived).await;
    let mut secrets =
        secrets.map_err(|error| Refusal::new(Code::SecretUnavailable, error.cause().as_str(), error))?;
    let client = ClientPem::take(&mut secrets, &stripped.connection.tls).await?;

    let mut scrubber = Scrubber::new(stripped.call.job.audience == Some(Audience::Model));
    secrets.iter().for_each(|(_, secret)| scrubber.add(secret.expose()));
    let mut renderer = Renderer { credential, secrets, scrubber };
    let all_headers = headers(&stripped, &mut renderer)?;
    let target = target(&stripped, &mut renderer)?;
    Ok(Credentialed { stripped, target, all_headers, scrubber: renderer.scrubber.into(), client })
}

fn headers(stripped: &Stripped<'_>, renderer: &mut Renderer<'_>) -> Result<HeaderMap, Refusal> {
    let mut headers = HeaderMap::with_capacity(8);
    headers.insert(HOST, HeaderValue::try_from(stripped.origin.authority()).map_err(unsendable)?);
    headers.insert(USER_AGENT, AGENT);
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if matches!(stripped.method, Method::Post | Method::Put | Method::Patch) {
        headers.insert(CONTENT_LENGTH, stripped.body.len().into());
    }
    headers.extend(stripped.headers.clone());
    for (name, template) in &stripped.connection.credential.headers {
        let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(renderer.render(template)?)).map_err(|_| {
            let detail = format!("a secret for `{name}` holds a line break or another byte that no header may; store it again without");
            Refusal::new(Code::AuthFailed, "invalid", detail)
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn target(stripped: &Stripped<'_>, renderer: &mut Renderer<'_>) -> Result<Uri, Refusal> {
    let mut target = Zeroizing::new(stripped.url.path().as_str().to_owned());
    if let Some(query) = &stripped.query {
        target.extend(["?", query]);
    }
    for (key, template) in &stripped.connection.credential.query {
        let separator = match target.split_once('?') {
            None => "?",
            Some((_, "")) => "",
            Some(_) => "&",
        };
        target.push_str(separator);
        target.extend(percent_encode(key.as_bytes(), RESERVED).chain(["="]));
        target.extend(percent_encode(&renderer.render(template)?, RESERVED));
    }
    if !stripped.connection.credential.query.is_empty() {
        // A server may hand the request line back in base64 or hex, with this spelling inside.
        for (_, secret) in &renderer.secrets {
            renderer
                .scrubber
                .add(Zeroizing::new(percent_encode(secret.expose(), RESERVED).to_string()).as_bytes());
        }
    }
    let target = http::uri::PathAndQuery::from_maybe_shared(Bytes::from_owner(target)).map_err(unsendable)?;
    Ok(target.into())
}

fn unsendable<E>(_: E) -> Refusal {
    Refusal::new(Code::InvalidRequest, "url", "the URL cannot stand in a request line")
}

/// Fills templates in, and tells the scrubber of each new form that a secret takes on the way.
struct Renderer<'a> {
    credential: &'a Credential,
    secrets: Vec<(&'a str, Secret)>,
    scrubber: Scrubber,
}

impl Renderer<'_> {
    fn render(&mut self, template: &Template) -> Result<Zeroizing<Vec<u8>>, Refusal> {
        let mut rendered = Zeroizing::new(Vec::with_capacity(256));
        for part in template.parts() {
            match part {
                Part::Literal(text) => rendered.extend_from_slice(text.as_bytes()),
                Part::Field(name) => rendered.extend_from_slice(self.field(name)?),
                Part::BasicCredentials => {
                    let encoded = self.basic_credentials()?;
                    self.scrubber.add(encoded.as_bytes());
                    rendered.extend_from_slice(encoded.as_bytes());
                }
            }
        }
        Ok(rendered)
    }

    fn field(&self, name: &str) -> Result<&[u8], Refusal> {
        let secret = self.secrets.iter().find(|(field, _)| *field == name).map(|(_, secret)| secret.expose());
        let value = secret.or_else(|| self.credential.values.get(name).map(String::as_bytes));
        value.ok_or_else(|| Refusal::plain(Code::Internal, format!("the field `{name}` has no value")))
    }

    fn basic_credentials(&self) -> Result<Zeroizing<String>, Refusal> {
        let (username, password) = (self.field("username")?, self.field("password")?);
        if username.contains(&b':') {
            return Err(Refusal::new(
                Code::AuthFailed,
                "invalid",
                "Basic authentication allows no colon in the user name",
            ));
        }
        Ok(Zeroizing::new(BASE64_STANDARD.encode(Zeroizing::new([username, password].join(&b':')))))
    }
}
