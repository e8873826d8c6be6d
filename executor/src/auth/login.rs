//! Logs in to a target to open a session, and logs out to close it.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use http::header::{LOCATION, SET_COOKIE};
use legate_allowlist::{Method, Path, PathPattern, RequestUrl};
use legate_policy::{Capture, JsonTemplate, Login, LoginBody};
use legate_protocol::Code;
use legate_redact::{Redactor, json_at};
use legate_resolvers::Secret;
use serde_json::Value;

use super::client::{AuthClient, AuthRequest, AuthResponse, FORM, JSON};
use super::render::Renderer;
use super::{Fields, Peer, REFUSED, Token, text};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;

/// The request that closes a session.
pub(super) struct Logout {
    pub(super) peer: Peer,
    method: Method,
    url: RequestUrl,
}

pub(super) async fn obtain_token(
    auth_client: &AuthClient<'_>,
    login: &Login,
    fields: Fields<'_>,
    peer: &Peer,
) -> Result<Token, Refusal> {
    let (mut auth_request, mut redactor) =
        (AuthRequest::new(peer.clone(), login.method, &login.url)?, fields.redactor());
    let mut renderer = Renderer::new(fields, &peer.origin, &mut redactor);
    let body = match &login.body {
        Some(LoginBody::Json(json)) => {
            Some((JSON, fill(json, &mut renderer, &auth_request.outgoing)?.to_string().into()))
        }
        Some(LoginBody::Form(form)) => Some((FORM, renderer.form(form, &auth_request.outgoing)?)),
        None => None,
    };
    if let Some((content_type, body)) = body {
        auth_request = auth_request.with_body(content_type, body);
    }
    renderer.add_headers(&login.headers, &mut auth_request.outgoing)?;
    let response = auth_client.run(&auth_request).await?;

    let found: Vec<_> = login
        .capture
        .iter()
        .map(|(name, source)| (name, capture(source, &response.headers, &response.body)))
        .collect();
    found.iter().filter_map(|(_, secret)| secret.as_ref()).for_each(|secret| redactor.add(secret.expose()));
    let failed = |reason, fix: &str| {
        let detail = format!(
            "the login at {}{} gave {}; {fix}",
            peer.origin,
            login.url.path(),
            response.describe(&redactor)
        );
        Refusal::new(Code::AuthFailed, reason, detail)
    };
    // A form login often responds with a redirect. That counts as a success, and is not followed.
    if response.is_temporary_error() {
        return Err(failed("unreachable", "it will be tried again"));
    } else if response.status.as_u16() >= 400 {
        return Err(failed(REFUSED, "check the user, the password and [login]"));
    }
    let captured = found.into_iter().map(|(name, secret)| {
        Ok((
            name.clone(),
            secret.ok_or_else(|| {
                failed(REFUSED, &format!("the response has no `{name}`, so check the password and `capture`"))
            })?,
        ))
    });
    let token = Token {
        fields: captured.collect::<Result<_, Refusal>>()?,
        lifetime: None,
        logout: logout(login, &response, peer),
    };
    if login.logout.is_some() && token.logout.is_none() {
        tracing::warn!(
            "the session at {} cannot be closed, since its login gave no `Location` on that origin; give `logout` a `path`",
            peer.origin
        );
    }
    Ok(token)
}

fn fill(
    json: &JsonTemplate,
    renderer: &mut Renderer<'_>,
    request: &OutgoingRequest,
) -> Result<Value, Refusal> {
    match json {
        JsonTemplate::Text(template) => Ok(text(&renderer.render(template, request)?)?.into()),
        JsonTemplate::List(items) => items.iter().map(|item| fill(item, renderer, request)).collect(),
        JsonTemplate::Object(fields) => {
            fields.iter().map(|(name, inner)| Ok((name.clone(), fill(inner, renderer, request)?))).collect()
        }
        JsonTemplate::Other(value) => Ok(value.clone()),
    }
}

/// Adds a renewed session cookie or header to the redactor. A target may renew one in any response, and may repeat
/// the new value in the body.
pub(crate) fn redact_renewed_session(login: &Login, headers: &HeaderMap, redactor: &mut Arc<Redactor>) {
    for secret in login.capture.values().filter_map(|source| capture(source, headers, b"")) {
        Arc::make_mut(redactor).add(secret.expose());
    }
}

fn capture(source: &Capture, headers: &HeaderMap, body: &[u8]) -> Option<Secret> {
    let found = match source {
        Capture::Header(name) => Secret::new(headers.get(name)?.as_bytes()),
        Capture::Cookie(wanted) => {
            let cookies = headers.get_all(SET_COOKIE).iter().filter_map(|line| line.to_str().ok());
            let mut pairs = cookies.filter_map(|line| line.split(';').next()?.split_once('='));
            Secret::new(pairs.rfind(|(name, _)| name.trim() == wanted)?.1.trim())
        }
        Capture::Json(pointer) => {
            let scalar = json_at(body, pointer).filter(|found| !found.get().starts_with(['{', '[']))?;
            match serde_json::from_str(scalar.get()).ok()? {
                Value::String(token) => Secret::new(token),
                Value::Number(token) => Secret::new(token.to_string()),
                _ => return None,
            }
        }
    };
    (!found.expose().is_empty()).then_some(found)
}

fn logout(login: &Login, response: &AuthResponse, peer: &Peer) -> Option<Logout> {
    let (method, url) = login.logout.as_ref()?;
    let location = || RequestUrl::parse(response.headers.get(LOCATION)?.to_str().ok()?).ok();
    let url = url
        .clone()
        .or_else(location)
        .filter(|url| url.origin().is_none_or(|origin| *origin == peer.origin))?;
    Some(Logout { peer: peer.clone(), method: *method, url })
}

impl Token {
    /// Whether this request would close the session.
    pub(crate) fn is_ended_by(&self, method: Method, path: &Path) -> bool {
        let own = self.logout.as_ref().filter(|logout| logout.method == method);
        own.and_then(|logout| PathPattern::only(logout.url.path()))
            .is_some_and(|own| own.matches_loosely(path))
    }
}

impl Logout {
    pub(super) async fn run(&self, auth_client: &AuthClient<'_>, session: &Token) -> Result<(), Refusal> {
        let credential = &auth_client.connection.credential;
        let prepare = |secrets: &[(&str, Secret)]| {
            let fields = Fields { credential, secrets, token: Some(session) };
            let mut auth_request = AuthRequest::new(self.peer.clone(), self.method, &self.url)?;
            Renderer::new(fields, &self.peer.origin, &mut fields.redactor())
                .inject(&mut auth_request.outgoing)?;
            Ok::<_, Refusal>(auth_request)
        };
        // The store is read only if a template needs more than the session's own values.
        let auth_request = match prepare(&[]) {
            Ok(auth_request) => auth_request,
            Err(_) => prepare(&auth_client.stores.resolve(&credential.secrets, Instant::now()).await?)?,
        };
        match auth_client.run(&auth_request).await?.status.as_u16() {
            // A 401 or a 404 means that the session has already ended.
            200..=399 | 401 | 404 => Ok(()),
            status => Err(Refusal::new(
                Code::AuthFailed,
                REFUSED,
                format!("the logout gave status {status}; check `logout`"),
            )),
        }
    }
}
