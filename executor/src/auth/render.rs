//! Fills in templates. The redactor is told about each new encoding of a secret that this produces (LEGATE-SEC-007).

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use legate_allowlist::Origin;
use legate_policy::{Fact, Helper, Operand, Part, Template};
use legate_protocol::Code;
use legate_redact::Redactor;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

use super::{Fields, invalid, signing, text};
use crate::refusal::Refusal;
use crate::request::{OutgoingRequest, secret_header};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A filled template needs a limit, because it can copy the caller's body many times.
const MAX_RENDERED_BYTES: usize = 16 << 10;

type Rendered = Zeroizing<Vec<u8>>;

/// Fills in the templates of one request.
pub(crate) struct Renderer<'a> {
    fields: Fields<'a>,
    origin: &'a Origin,
    redactor: &'a mut Redactor,
    /// The clock is read only once, so that the timestamp that is signed is also the one that is sent.
    now: i64,
}

impl<'a> Renderer<'a> {
    pub(crate) fn new(fields: Fields<'a>, origin: &'a Origin, redactor: &'a mut Redactor) -> Self {
        Self { fields, origin, redactor, now: jiff::Timestamp::now().as_second() }
    }

    /// Adds the connection's `[query]` and then its `[headers]`. In this order, a signature in a header covers the
    /// query as it is sent.
    pub(crate) fn inject(&mut self, request: &mut OutgoingRequest) -> Result<(), Refusal> {
        self.inject_with(request, None)
    }

    /// Like [`Self::inject`]. `fixed_headers` are the connection's `[headers]`, if they are already filled in.
    pub(crate) fn inject_with(
        &mut self,
        request: &mut OutgoingRequest,
        fixed_headers: Option<&[(HeaderName, HeaderValue)]>,
    ) -> Result<(), Refusal> {
        let credential = self.fields.credential;
        if !credential.query.is_empty() {
            let added = self.form(&credential.query, request)?;
            let separator = match request.path_and_query.split_once('?') {
                None => "?",
                Some((_, "")) => "",
                Some(_) => "&",
            };
            request.path_and_query.extend([separator, &added]);
        }
        match fixed_headers {
            Some(headers) => {
                headers.iter().for_each(|(name, value)| _ = request.headers.insert(name, value.clone()))
            }
            None => self.add_headers(&credential.headers, request)?,
        }
        super::authorize(request, self.origin, self.fields, self.redactor)
    }

    pub(crate) fn add_headers(
        &mut self,
        headers: &[(HeaderName, Template)],
        request: &mut OutgoingRequest,
    ) -> Result<(), Refusal> {
        headers
            .iter()
            .try_for_each(|(name, template)| request.set_secret_header(name, self.render(template, request)?))
    }

    /// Fills in one header, without adding it to `request`.
    pub(super) fn header(
        &mut self,
        name: &HeaderName,
        template: &Template,
        request: &OutgoingRequest,
    ) -> Result<(HeaderName, HeaderValue), Refusal> {
        Ok((name.clone(), secret_header(name, self.render(template, request)?)?))
    }

    /// Fills in a path and query. A field may hold only characters that need no escaping, so that it cannot change
    /// the structure of the URL.
    pub(crate) fn path_and_query(&mut self, template: &Template) -> Result<Zeroizing<String>, Refusal> {
        let (mut path_and_query, mut secrets) = (Zeroizing::new(String::with_capacity(256)), Vec::new());
        for part in template.parts() {
            let start = path_and_query.len();
            path_and_query.push_str(match part {
                Part::Plain(Operand::Literal(text)) => text,
                Part::Plain(Operand::Field(name)) => match text(self.fields.get(name)?)? {
                    key if *encode(key.as_bytes()) == key && key.contains(|c: char| c != '.') => key,
                    _ => {
                        return Err(invalid(format!(
                            "`{name}` goes in a URL, so it may hold only letters, digits and - . _ ~"
                        )));
                    }
                },
                _ => return Err(Refusal::plain(Code::Internal, "a URL takes only plain fields")),
            });
            secrets.extend(self.is_secret(part).then_some(start..path_and_query.len()));
        }
        secrets.into_iter().for_each(|at| self.redactor.add_word_around(path_and_query.as_bytes(), at));
        Ok(path_and_query)
    }

    pub(super) fn form(
        &mut self,
        entries: &[(String, Template)],
        request: &OutgoingRequest,
    ) -> Result<Zeroizing<String>, Refusal> {
        let mut form = Zeroizing::new(String::new());
        for (key, template) in entries {
            append_pair(&mut form, key, &self.render(template, request)?);
        }
        // A server may echo the request in base64 or hex, with the percent-encoded secret inside.
        self.fields.all_secret().for_each(|(_, secret)| {
            self.redactor.add_as(secret.expose(), encode(secret.expose()).as_bytes())
        });
        Ok(form)
    }

    pub(super) fn render(
        &mut self,
        template: &Template,
        request: &OutgoingRequest,
    ) -> Result<Rendered, Refusal> {
        let (mut rendered, mut secrets) = (Zeroizing::new(Vec::with_capacity(256)), Vec::new());
        for part in template.parts() {
            let start = rendered.len();
            rendered.extend_from_slice(&match part {
                Part::Plain(operand) => self.bytes_of(operand, request)?,
                Part::Call(helper, arguments) => self.call(*helper, arguments, request)?,
                Part::BasicCredentials => self.basic_credentials()?,
            });
            if rendered.len() > MAX_RENDERED_BYTES {
                return Err(Refusal::new(
                    Code::SizeExceeded,
                    "request",
                    "a template is over 16 KiB when it is filled in",
                ));
            }
            secrets.extend(self.is_secret(part).then_some(start..rendered.len()));
        }
        secrets.into_iter().for_each(|at| self.redactor.add_word_around(&rendered, at));
        Ok(rendered)
    }

    fn is_secret(&self, part: &Part) -> bool {
        matches!(part, Part::Plain(Operand::Field(name)) if self.fields.all_secret().any(|(field, _)| field == name))
    }

    /// Adds the Basic credentials to the redactor, if a header uses them. Errors are ignored here, because
    /// [`Self::inject`] reports them later.
    pub(crate) fn register_basic_credentials(&mut self) {
        let mut parts = self.fields.credential.headers.iter().flat_map(|(_, template)| template.parts());
        if parts.any(|part| *part == Part::BasicCredentials) {
            self.basic_credentials().ok();
        }
    }

    fn basic_credentials(&mut self) -> Result<Rendered, Refusal> {
        let (username, password) = (self.fields.get("username")?, self.fields.get("password")?);
        let encoded = basic_credentials(username, password)?;
        self.redactor.add_encoding_of(&Zeroizing::new([username, password].join(&b':')), &encoded);
        Ok(encoded)
    }

    fn bytes_of(&self, operand: &Operand, request: &OutgoingRequest) -> Result<Rendered, Refusal> {
        Ok(Zeroizing::new(match operand {
            Operand::Literal(text) => text.as_bytes().into(),
            Operand::Field(name) => self.fields.get(name)?.into(),
            Operand::Request(Fact::Method) => request.method.as_str().into(),
            Operand::Request(Fact::Url) => format!("{}{}", self.origin, *request.path_and_query).into(),
            Operand::Request(Fact::PathAndQuery) => request.path_and_query.as_bytes().into(),
            Operand::Request(Fact::Body) => request.body.to_vec(),
            Operand::Request(Fact::Timestamp) => self.now.to_string().into(),
        }))
    }

    fn call(
        &mut self,
        helper: Helper,
        arguments: &[Operand],
        request: &OutgoingRequest,
    ) -> Result<Rendered, Refusal> {
        let arguments =
            arguments.iter().map(|operand| self.bytes_of(operand, request)).collect::<Result<Vec<_>, _>>()?;
        let signature = match (helper, &arguments[..]) {
            (Helper::Timestamp, []) => return Ok(self.now.to_string().into_bytes().into()),
            // The redactor already knows the base64 of each secret.
            (Helper::Base64, [bytes]) => return Ok(BASE64_STANDARD.encode(bytes).into_bytes().into()),
            (Helper::HmacSha256, [key, message @ ..]) => {
                let tag = signing::hmac_sha256(key, message);
                self.redactor.add(tag.as_ref());
                hex::encode(tag)
            }
            (Helper::HmacSha256B64, [key, message @ ..]) => {
                let tag = signing::hmac_sha256(&signing::decode_key(key)?, message);
                self.redactor.add(tag.as_ref());
                BASE64_STANDARD.encode(tag)
            }
            (Helper::CdpJwt, [name, key]) => {
                let path = request.path_and_query.split('?').next().unwrap_or_default();
                let uri = format!("{} {}{path}", request.method, self.origin.authority());
                let jwt = signing::cdp_jwt(text(name)?, key, &uri, self.now)?;
                jwt.rsplit('.').take(1).for_each(|signature| self.redactor.add(signature.as_bytes()));
                jwt
            }
            _ => return Err(Refusal::plain(Code::Internal, format!("`{helper}` has the wrong arguments"))),
        };
        self.redactor.add(signature.as_bytes());
        self.redactor.add_as(signature.as_bytes(), encode(signature.as_bytes()).as_bytes());
        Ok(signature.into_bytes().into())
    }
}

pub(super) fn encode(bytes: &[u8]) -> Zeroizing<String> {
    Zeroizing::new(percent_encode(bytes, RESERVED).to_string())
}

pub(super) fn append_pair(form: &mut String, key: &str, value: &[u8]) {
    let separator = if form.is_empty() { "" } else { "&" };
    form.extend([separator, &encode(key.as_bytes()), "=", &encode(value)]);
}

/// Sets the request's `Authorization` header to a Basic login, and has the login redacted.
pub(super) fn set_basic_login(
    request: &mut OutgoingRequest,
    username: &[u8],
    password: &[u8],
    redactor: &mut Redactor,
) -> Result<(), Refusal> {
    let credentials = basic_credentials(username, password)?;
    redactor.add(&credentials);
    request.set_secret_header(&AUTHORIZATION, [b"Basic ", &credentials[..]].concat().into())
}

/// Returns the text that follows `Basic ` in an `Authorization` header.
pub(super) fn basic_credentials(username: &[u8], password: &[u8]) -> Result<Rendered, Refusal> {
    if username.contains(&b':') {
        return Err(invalid("Basic authentication allows no colon in the user name"));
    }
    Ok(BASE64_STANDARD.encode(Zeroizing::new([username, password].join(&b':'))).into_bytes().into())
}
