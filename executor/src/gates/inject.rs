//! Gate 8: the secrets are read, made into what the target accepts, and placed where the connection
//! says (LEGATE-SEC-007).

use std::sync::Arc;

use bytes::Bytes;
use legate_policy::{Flow, Oauth, Protocol};
use legate_protocol::{Audience, Code};
use legate_resolvers::{Cause, Secret, StoreError};

use super::read::Sighting;
use super::reads_as;
use super::strip::Stripped;
use crate::credentials::digest::Nonce;
use crate::credentials::render::Renderer;
use crate::credentials::{self, Fields, Lent, Minted};
use crate::outgoing::Outgoing;
use crate::reach::ClientPem;
use crate::refusal::Refusal;
use crate::scrub::Scrubber;
use crate::{Executor, heavy};

/// A request is searched under one more layer of escapes than an answer, which can cost five times as much.
const LIGHT_REQUEST_BYTES: usize = heavy::LIGHT_BYTES / 5;

pub(crate) struct Credentialed<'a> {
    stripped: Stripped<'a>,
    pub(super) outgoing: Outgoing,
    secrets: Vec<(&'a str, Secret)>,
    /// Knows everything secret that the request holds.
    pub(crate) scrubber: Arc<Scrubber>,
    pub(crate) client: Option<ClientPem>,
    pub(crate) minted: Option<Arc<Minted>>,
    pub(super) nonce: Option<Nonce>,
}

reads_as!(Credentialed.stripped: Stripped);

impl Credentialed<'_> {
    pub(crate) fn fields(&self) -> Fields<'_> {
        Fields {
            credential: &self.connection.credential,
            secrets: &self.secrets,
            minted: self.minted.as_deref(),
        }
    }

    /// Lets `place` put the credential in a further request of the same job.
    pub(crate) fn render<T>(&mut self, place: impl FnOnce(&mut Renderer<'_>) -> T) -> T {
        let fields = Fields {
            credential: &self.stripped.connection.credential,
            secrets: &self.secrets,
            minted: self.minted.as_deref(),
        };
        place(&mut Renderer::new(fields, &self.stripped.origin, Arc::make_mut(&mut self.scrubber)))
    }
}

pub(crate) async fn credential<'a>(
    stripped: Stripped<'a>,
    executor: &Executor,
) -> Result<Credentialed<'a>, Refusal> {
    let mut scrubber = Scrubber::new(stripped.call.job.audience == Some(Audience::Model));
    stripped.connection.credential.labels().iter().for_each(|label| scrubber.add_label(label));
    let is_digest = stripped.connection.credential.flow == Flow::Digest;
    let nonce =
        is_digest.then(|| executor.keeper.take_nonce(stripped.connection, &stripped.peer())).flatten();
    let mut request = place(stripped, scrubber, nonce, executor).await?;
    if request.scrubber.has_secrets() {
        let supplied = supplied_text(&request);
        let is_light = supplied.iter().map(Bytes::len).sum::<usize>() <= LIGHT_REQUEST_BYTES;
        let mut scrubber = Arc::unwrap_or_clone(request.scrubber);
        let search = move || {
            supplied.iter().for_each(|text| scrubber.note_request(text));
            scrubber
        };
        request.scrubber = heavy::run(is_light, search).await?.into();
    }
    if request.scrubber.request_held_a_secret() {
        executor.sightings.report(request.connection, Sighting::InRequest);
    }
    Ok(request)
}

/// What the platform wrote and the target gets. An action's own path and a dropped header are no part of it.
fn supplied_text(request: &Stripped<'_>) -> [Bytes; 2] {
    let mut head = Vec::new();
    if request.action.is_none() {
        let target = [request.url.path().as_str(), "?", request.query.as_deref().unwrap_or_default()];
        target.iter().for_each(|text| head.extend_from_slice(text.as_bytes()));
        for (name, value) in &request.headers {
            head.extend([b" ", name.as_str().as_bytes(), b": ", value.as_bytes()].into_iter().flatten());
        }
    }
    let is_check = request.check.is_some();
    [head.into(), if is_check { Bytes::new() } else { request.call.body.clone() }]
}

/// The same request with a new token, session or `nonce`. What the first one held is still scrubbed.
pub(crate) async fn again<'a>(
    first: Credentialed<'a>,
    nonce: Option<Nonce>,
    executor: &Executor,
) -> Result<Credentialed<'a>, Refusal> {
    place(first.stripped, Arc::unwrap_or_clone(first.scrubber), nonce, executor).await
}

async fn place<'a>(
    stripped: Stripped<'a>,
    mut scrubber: Scrubber,
    mut nonce: Option<Nonce>,
    executor: &Executor,
) -> Result<Credentialed<'a>, Refusal> {
    let (connection, credential) = (stripped.connection, &stripped.connection.credential);
    let mut secrets = resolve(&stripped, executor).await.map_err(|error| unavailable(error, &stripped))?;
    let client = ClientPem::take(&mut secrets, &connection.tls).await?;

    let mut fields = Fields { credential, secrets: &secrets, minted: None };
    let mut minted = None;
    if credentials::needs_minting(&credential.flow) {
        let Lent { current, former } =
            Box::pin(executor.keeper.lend(connection, stripped.peer(), &secrets)).await?;
        former.iter().for_each(|former| {
            Fields { secrets: &[], minted: Some(former), credential }.teach(&mut scrubber)
        });
        if current.is_ended_by(stripped.method, stripped.url.path()) {
            return Err(Refusal::new(
                Code::OutsideConnection,
                "path",
                "only the agent may close its session",
            ));
        }
        minted = Some(current);
    }
    fields.minted = minted.as_deref();
    fields.teach(&mut scrubber);

    let outgoing =
        Outgoing::new(stripped.method, &stripped.origin, stripped.url.path(), stripped.query.as_deref())?;
    let mut outgoing = outgoing.with_body(stripped.body.clone());
    outgoing.headers.extend(stripped.headers.clone());
    let mut renderer = Renderer::new(fields, &stripped.origin, &mut scrubber);
    match connection.protocol {
        None => renderer.place(&mut outgoing)?,
        // A protocol places the credential later, but the job's input is searched for it now.
        Some(_) => renderer.teach_basic_credentials(),
    }
    nonce.iter_mut().try_for_each(|nonce| nonce.answer(&mut outgoing, fields, &mut scrubber))?;
    Ok(Credentialed { stripped, outgoing, secrets, scrubber: scrubber.into(), client, minted, nonce })
}

/// A field that only other nodes name is left unread, so that one node's missing key stops no other.
async fn resolve<'a>(
    stripped: &Stripped<'a>,
    executor: &Executor,
) -> Result<Vec<(&'a str, Secret)>, StoreError> {
    let (connection, stores) = (stripped.connection, &executor.services.stores);
    let all = &connection.credential.secrets;
    let nodes = match &connection.protocol {
        Some(Protocol::Evm(evm)) if !credentials::needs_minting(&connection.credential.flow) => &evm.nodes,
        _ => return stores.resolve(all, stripped.call.arrived).await,
    };
    let mut own = all.clone();
    own.retain(|field, _| {
        let mut naming = nodes.iter().filter(|node| node.names(field)).peekable();
        naming.peek().is_none() || naming.any(|node| node.origin == stripped.origin)
    });
    let secrets = stores.resolve(&own, stripped.call.arrived).await?.into_iter();
    Ok(secrets.filter_map(|(field, secret)| Some((all.get_key_value(field)?.0.as_str(), secret))).collect())
}

fn unavailable(error: StoreError, stripped: &Stripped<'_>) -> Refusal {
    let may_be_unlinked = error.cause() == Cause::NotFound
        && stripped.connection.credential.secrets.contains_key(Oauth::REFRESH_TOKEN);
    let mut refusal = credentials::unavailable(error);
    if may_be_unlinked {
        refusal.detail +=
            &format!(". The refresh token comes from `legate connections link {}`", stripped.connection.name);
    }
    refusal
}
