//! Gate 8: reads the secrets, builds the credential from them, and injects it where the connection says
//! (LEGATE-SEC-007).

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use legate_egress::{ClientCertificate, TlsOptions};
use legate_policy::{Flow, Oauth};
use legate_protocol::Code;
use legate_redact::{Redactor, ResponseFilter};
use legate_resolvers::{Cause, Secret, StoreError};

use super::reads_as;
use super::strip::Stripped;
use crate::auth::digest::Nonce;
use crate::auth::render::Renderer;
use crate::auth::{self, CredentialSource, Fields, PreparedCredential, Token};
use crate::leak_warnings::Leak;
use crate::offload;
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;
use crate::resources::Resources;

/// A request is searched under one more layer of escapes than a response, which can cost five times as much.
const LIGHT_REQUEST_BYTES: usize = offload::LIGHT_BYTES / 5;
/// Most URLs and their headers fit in this, so that copying them takes one allocation.
const USUAL_HEAD_BYTES: usize = 256;

pub(crate) struct Authenticated<'a> {
    stripped: Stripped<'a>,
    pub(super) outgoing: OutgoingRequest,
    secrets: Vec<(&'a str, Secret)>,
    /// The redactor knows every secret that the request holds.
    pub(super) redactor: Arc<Redactor>,
    /// What else is removed from the response.
    pub(super) filter: Option<Arc<ResponseFilter>>,
    pub(crate) certificate: Option<ClientCertificate>,
    pub(crate) token: Option<Arc<Token>>,
    pub(super) nonce: Option<Nonce>,
    /// Other jobs can share this for as long as a job holds it.
    _prepared: Arc<PreparedCredential>,
}

reads_as!(Authenticated.stripped: Stripped);

impl Authenticated<'_> {
    /// Returns a few redacted words of a target's error message, for the local log.
    pub(crate) fn excerpt(&self, message: &str) -> Option<String> {
        // A longer message would be cut, and a mask does not find half of a value.
        let is_maskable = self.filters.is_empty() || message.len() <= 128;
        self.redactor.excerpt(message.as_bytes(), true).filter(|_| is_maskable)
    }

    /// Adds a session cookie or header that the target renewed in `headers` to the secrets that are redacted.
    pub(crate) fn note_renewed_session(&mut self, headers: &HeaderMap) {
        if let Flow::Login(login) = &self.stripped.connection.credential.flow {
            auth::login::redact_renewed_session(login, headers, &mut self.redactor);
        }
    }

    pub(crate) fn tls_options(&self) -> TlsOptions<'_> {
        TlsOptions { connection: Some(self.connection), client: self.certificate.as_ref() }
    }

    pub(crate) fn fields(&self) -> Fields<'_> {
        Fields {
            credential: &self.connection.credential,
            secrets: &self.secrets,
            token: self.token.as_deref(),
        }
    }

    /// Calls `inject` with a renderer, so that it can add the credential to another request of the same job.
    pub(crate) fn render<T>(&mut self, inject: impl FnOnce(&mut Renderer<'_>) -> T) -> T {
        let fields = Fields {
            credential: &self.stripped.connection.credential,
            secrets: &self.secrets,
            token: self.token.as_deref(),
        };
        inject(&mut Renderer::new(fields, &self.stripped.origin, Arc::make_mut(&mut self.redactor)))
    }
}

pub(crate) async fn credential<'a>(
    stripped: Stripped<'a>,
    resources: &Resources,
) -> Result<Authenticated<'a>, Refusal> {
    let is_digest = stripped.connection.credential.flow == Flow::Digest;
    let nonce =
        is_digest.then(|| resources.tokens.take_nonce(stripped.connection, &stripped.peer())).flatten();
    let mut request = authenticate(stripped, None, nonce, resources).await?;
    if request.redactor.has_secrets() {
        let (head, body) = supplied_text(&request);
        let is_light = head.len() + body.len() <= LIGHT_REQUEST_BYTES;
        let mut redactor = request.redactor;
        let search = move || {
            let own = Arc::make_mut(&mut redactor);
            own.note_request(&head);
            own.note_request(&body);
            redactor
        };
        request.redactor = offload::run(is_light, search).await?;
    }
    if request.redactor.request_held_a_secret() {
        resources.leak_warnings.report(request.connection, Leak::InRequest);
    }
    Ok(request)
}

/// Returns the text that the platform wrote and the target will get. An action's own path and the dropped headers are
/// left out.
fn supplied_text(request: &Stripped<'_>) -> (Vec<u8>, Bytes) {
    let mut head = Vec::new();
    if request.action.is_none() {
        head.reserve(USUAL_HEAD_BYTES);
        let url = [request.url.path().as_str(), "?", request.query.as_deref().unwrap_or_default()];
        url.iter().for_each(|text| head.extend_from_slice(text.as_bytes()));
        for (name, value) in &request.headers {
            head.extend([b" ", name.as_str().as_bytes(), b": ", value.as_bytes()].into_iter().flatten());
        }
    }
    let body = match (request.check, request.action) {
        (Some(_), _) => Bytes::new(),
        (None, Some(_)) => request.call.body.clone(),
        (None, None) => request.body.clone(),
    };
    (head, body)
}

/// Rebuilds the request with a new token, session or `nonce`. The secrets of the first attempt are still redacted.
pub(crate) async fn with_new_credential<'a>(
    first: Authenticated<'a>,
    nonce: Option<Nonce>,
    resources: &Resources,
) -> Result<Authenticated<'a>, Refusal> {
    authenticate(first.stripped, Some(Arc::unwrap_or_clone(first.redactor)), nonce, resources).await
}

/// Rebuilds the request if its session was closed while the job waited for a permit.
pub(crate) async fn with_open_session<'a>(
    request: Authenticated<'a>,
    resources: &Resources,
) -> Result<Authenticated<'a>, Refusal> {
    let session =
        request.token.as_ref().filter(|_| matches!(request.connection.credential.flow, Flow::Login(_)));
    match session {
        Some(used) if !resources.tokens.is_current(request.connection, &request.peer(), used) => {
            Box::pin(with_new_credential(request, None, resources)).await
        }
        _ => Ok(request),
    }
}

/// `earlier` is the redactor of the job's first attempt, if this is another attempt.
async fn authenticate<'a>(
    stripped: Stripped<'a>,
    earlier: Option<Redactor>,
    mut nonce: Option<Nonce>,
    resources: &Resources,
) -> Result<Authenticated<'a>, Refusal> {
    let (connection, credential) = (stripped.connection, &stripped.connection.credential);
    let filter = resources.services.label_keys.response_filter(stripped.call, &stripped.filters)?;
    let mut secrets = resolve(&stripped, resources).await.map_err(|error| unavailable(error, &stripped))?;
    let certificate = ClientCertificate::take(&mut secrets, &connection.tls).await?;

    let mut token = None;
    if let Flow::Login(login) = &credential.flow
        && stripped.is_write()
    {
        resources.tokens.expire_if_idle(connection, &stripped.peer(), login.idle_timeout);
    }
    if auth::needs_token(&credential.flow) {
        let cached = Box::pin(resources.tokens.get_or_obtain(connection, stripped.peer(), &secrets)).await?;
        if cached.current.is_ended_by(stripped.method, stripped.url.path()) {
            return Err(Refusal::new(
                Code::OutsideConnection,
                "path",
                "only the agent may close its session",
            ));
        }
        token = Some(cached);
    }
    let source =
        CredentialSource { connection, origin: &stripped.origin, secrets: &secrets, token: token.as_ref() };
    let prepared = match earlier {
        None => resources.prepared_credentials.get(source)?,
        Some(redactor) => PreparedCredential::new(source, redactor)?,
    };
    let (fields, mut redactor) = (source.fields(), prepared.redactor.clone());

    let (path, query) = (stripped.url.path().as_str(), stripped.query.as_deref());
    let mut outgoing = OutgoingRequest::to_host(stripped.method, prepared.host.clone(), path, query)
        .with_body(stripped.body.clone());
    outgoing.has_streamed_body = stripped.has_unread_upload;
    outgoing.headers.extend(stripped.headers.clone());
    let mut renderer = Renderer::new(fields, &stripped.origin, &mut redactor);
    match connection.protocol {
        None => renderer.inject_with(&mut outgoing, prepared.headers.as_deref())?,
        // A protocol injects the credential later, but the job's input is searched for the credential now.
        Some(_) => renderer.register_basic_credentials(),
    }
    nonce.iter_mut().try_for_each(|nonce| nonce.authorize(&mut outgoing, fields, &mut redactor))?;
    Ok(Authenticated {
        stripped,
        outgoing,
        secrets,
        redactor: redactor.into(),
        filter,
        certificate,
        token: token.map(|token| token.current),
        nonce,
        _prepared: prepared,
    })
}

/// Reads the connection's secrets. A secret that only other origins need is skipped, so that a missing key for one
/// origin does not block the others.
async fn resolve<'a>(
    stripped: &Stripped<'a>,
    resources: &Resources,
) -> Result<Vec<(&'a str, Secret)>, StoreError> {
    let (connection, stores) = (stripped.connection, &resources.services.stores);
    let all = &connection.credential.secrets;
    let protocol = connection.protocol.as_ref().filter(|_| !auth::needs_token(&connection.credential.flow));
    let Some(protocol) = protocol else { return stores.resolve(all, stripped.call.arrived).await };
    let mut own = all.clone();
    own.retain(|field, _| protocol.needs_secret_at(field, &stripped.origin));
    let secrets = stores.resolve(&own, stripped.call.arrived).await?.into_iter();
    Ok(secrets.filter_map(|(field, secret)| Some((all.get_key_value(field)?.0.as_str(), secret))).collect())
}

fn unavailable(error: StoreError, stripped: &Stripped<'_>) -> Refusal {
    let may_be_unlinked = error.cause() == Cause::NotFound
        && stripped.connection.credential.secrets.contains_key(Oauth::REFRESH_TOKEN);
    let mut refusal = Refusal::from(error);
    if may_be_unlinked {
        refusal.detail +=
            &format!(". The refresh token comes from `legate connections link {}`", stripped.connection.name);
    }
    refusal
}
