//! Opening a session, and closing it.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use http::header::{LOCATION, SET_COOKIE};
use legate_allowlist::{Method, Path, PathPattern, RequestUrl};
use legate_policy::{Capture, JsonTemplate, Login, LoginBody};
use legate_protocol::Code;
use legate_resolvers::Secret;
use serde_json::Value;

use super::client::{AuthClient, AuthRequest, FORM, JSON, Reply};
use super::render::Renderer;
use super::{Fields, Peer, REFUSED, Token, text};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;
use legate_redact::Redactor;
use legate_redact::json_at;

/// Where a session is closed.
pub(super) struct Logout {
    pub(super) peer: Peer,
    method: Method,
    url: RequestUrl,
}

pub(super) async fn mint(
    client: &AuthClient<'_>,
    login: &Login,
    fields: Fields<'_>,
    peer: &Peer,
) -> Result<Token, Refusal> {
    let (mut auth_request, mut redactor) =
        (AuthRequest::new(peer.clone(), login.method, &login.url)?, fields.redactor());
    let mut renderer = Renderer::new(fields, &peer.origin, &mut redactor);
    let body = match &login.body {
        Some(LoginBody::Json(json)) => {
            Some((JSON, fill(json, &mut renderer, &auth_request.request)?.to_string().into()))
        }
        Some(LoginBody::Form(form)) => Some((FORM, renderer.form(form, &auth_request.request)?)),
        None => None,
    };
    if let Some((content_type, body)) = body {
        auth_request = auth_request.with_body(content_type, body);
    }
    renderer.add_headers(&login.headers, &mut auth_request.request)?;
    let reply = client.run(&auth_request).await?;

    let found: Vec<_> = login
        .capture
        .iter()
        .map(|(name, place)| (name, capture(place, &reply.headers, &reply.body)))
        .collect();
    found.iter().filter_map(|(_, secret)| secret.as_ref()).for_each(|secret| redactor.add(secret.expose()));
    let failed = |reason, remedy: &str| {
        let detail = format!(
            "the login at {}{} gave {}; {remedy}",
            peer.origin,
            login.url.path(),
            reply.describe(&redactor)
        );
        Refusal::new(Code::AuthFailed, reason, detail)
    };
    // A form's login often answers with a redirect, which is not followed.
    if reply.is_passing_trouble() {
        return Err(failed("unreachable", "it will be tried again"));
    } else if reply.status.as_u16() >= 400 {
        return Err(failed(REFUSED, "check the user, the password and [login]"));
    }
    let captured = found.into_iter().map(|(name, secret)| {
        Ok((
            name.clone(),
            secret.ok_or_else(|| {
                failed(REFUSED, &format!("that has no `{name}`, so check the password and `capture`"))
            })?,
        ))
    });
    let minted = Token {
        fields: captured.collect::<Result<_, Refusal>>()?,
        term: None,
        logout: logout(login, &reply, peer),
    };
    if login.logout.is_some() && minted.logout.is_none() {
        tracing::warn!(
            "the session at {} cannot be closed, since its login gave no `Location` on that origin; give `logout` a `path`",
            peer.origin
        );
    }
    Ok(minted)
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

/// A target may renew a cookie or a header in any answer, and repeat it in the body.
pub(crate) fn note_renewed(login: &Login, headers: &HeaderMap, redactor: &mut Arc<Redactor>) {
    for secret in login.capture.values().filter_map(|place| capture(place, headers, b"")) {
        Arc::make_mut(redactor).add(secret.expose());
    }
}

fn capture(place: &Capture, headers: &HeaderMap, body: &[u8]) -> Option<Secret> {
    let found = match place {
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

fn logout(login: &Login, reply: &Reply, peer: &Peer) -> Option<Logout> {
    let (method, url) = login.logout.as_ref()?;
    let location = || RequestUrl::parse(reply.headers.get(LOCATION)?.to_str().ok()?).ok();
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
    pub(super) async fn run(&self, client: &AuthClient<'_>, session: &Token) -> Result<(), Refusal> {
        let credential = &client.connection.credential;
        let prepare = |secrets: &[(&str, Secret)]| {
            let fields = Fields { credential, secrets, minted: Some(session) };
            let mut auth_request = AuthRequest::new(self.peer.clone(), self.method, &self.url)?;
            Renderer::new(fields, &self.peer.origin, &mut fields.redactor())
                .place(&mut auth_request.request)?;
            Ok::<_, Refusal>(auth_request)
        };
        // The store is read only if a template needs more than the session.
        let auth_request = match prepare(&[]) {
            Ok(auth_request) => auth_request,
            Err(_) => prepare(&client.stores.resolve(&credential.secrets, Instant::now()).await?)?,
        };
        match client.run(&auth_request).await?.status.as_u16() {
            // The last two are for a session that has ended by itself.
            200..=399 | 401 | 404 => Ok(()),
            status => Err(Refusal::new(
                Code::AuthFailed,
                REFUSED,
                format!("the logout gave status {status}; check `logout`"),
            )),
        }
    }
}
