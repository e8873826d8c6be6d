//! The parts of a request that stay the same while its secrets do: the fixed headers and the redactor
//! (LEGATE-SEC-007).
//!
//! Jobs that run at the same time share these parts. Each job still reads its own secrets, and uses the shared parts
//! only if they were made from the same values. Only the jobs own the parts, so the last job to end wipes them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use http::{HeaderName, HeaderValue};
use legate_allowlist::{Method, Origin};
use legate_egress::ConnectionKey;
use legate_policy::Connection;
use legate_redact::Redactor;
use legate_resolvers::Secret;
use parking_lot::Mutex;

use super::render::Renderer;
use super::{CachedToken, Fields, Token};
use crate::refusal::Refusal;
use crate::request::{OutgoingRequest, host_header};

/// A redactor hides its timing behind a random key. The key is replaced after this many jobs, so that the platform
/// cannot collect many timings under one key.
const MAX_USES: usize = 256;

/// The prepared credentials of the jobs that are running.
#[derive(Default)]
pub(crate) struct PreparedCredentials(Mutex<HashMap<(ConnectionKey, Origin), Weak<PreparedCredential>>>);

/// Everything that a [`PreparedCredential`] is made from.
#[derive(Clone, Copy)]
pub(crate) struct CredentialSource<'a> {
    pub(crate) connection: &'a Arc<Connection>,
    pub(crate) origin: &'a Origin,
    pub(crate) secrets: &'a [(&'a str, Secret)],
    pub(crate) token: Option<&'a CachedToken>,
}

pub(crate) struct PreparedCredential {
    /// This knows the secrets, and nothing about any job's request.
    pub(crate) redactor: Redactor,
    pub(crate) host: HeaderValue,
    /// The connection's `[headers]`. This is `None` if they must be filled in for each request, as a signature must.
    pub(crate) headers: Option<Vec<(HeaderName, HeaderValue)>>,
    secrets: Vec<Secret>,
    tokens: Vec<Weak<Token>>,
    uses: AtomicUsize,
}

impl PreparedCredentials {
    /// Returns what a running job has prepared from the same source, or else prepares it.
    pub(crate) fn get(&self, source: CredentialSource<'_>) -> Result<Arc<PreparedCredential>, Refusal> {
        let key = (ConnectionKey(source.connection.clone()), source.origin.clone());
        let shared = self.0.lock().get(&key).and_then(Weak::upgrade);
        if let Some(shared) = shared.filter(|shared| shared.is_made_from(source))
            && shared.uses.fetch_add(1, Ordering::Relaxed) < MAX_USES
        {
            return Ok(shared);
        }
        let prepared = PreparedCredential::new(source, Redactor::new(source.connection.labels.clone()))?;
        let mut all = self.0.lock();
        // The entries of ended jobs are removed before the map would grow.
        if all.len() == all.capacity() {
            all.retain(|_, entry| entry.strong_count() > 0);
        }
        all.insert(key, Arc::downgrade(&prepared));
        Ok(prepared)
    }

    /// Call this after a reload, because the keys keep old versions of connections in memory.
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl<'a> CredentialSource<'a> {
    pub(crate) fn fields(self) -> Fields<'a> {
        let token = self.token.map(|token| &*token.current);
        Fields { credential: &self.connection.credential, secrets: self.secrets, token }
    }

    /// The earlier tokens, and then the current one.
    fn tokens(self) -> impl Iterator<Item = &'a Arc<Token>> {
        self.token.into_iter().flat_map(|token| token.former.iter().chain([&token.current]))
    }
}

impl PreparedCredential {
    /// Prepares a credential, and adds its secrets to `redactor`.
    pub(crate) fn new(source: CredentialSource<'_>, mut redactor: Redactor) -> Result<Arc<Self>, Refusal> {
        let (connection, fields) = (source.connection, source.fields());
        for former in source.token.into_iter().flat_map(|token| &token.former) {
            Fields { secrets: &[], token: Some(former), ..fields }.add_secrets_to(&mut redactor);
        }
        fields.add_secrets_to(&mut redactor);

        let (host, templates) = (host_header(source.origin)?, &connection.credential.headers);
        // A protocol fills in the headers itself, for each of its requests.
        let is_fixed =
            connection.protocol.is_none() && templates.iter().all(|(_, template)| template.is_fixed());
        let render = || {
            let any_request = OutgoingRequest::to_host(Method::Get, host.clone(), "/", None);
            let mut renderer = Renderer::new(fields, source.origin, &mut redactor);
            templates.iter().map(|(name, template)| renderer.header(name, template, &any_request)).collect()
        };
        let headers = is_fixed.then(render).transpose()?;
        Ok(Arc::new(Self {
            redactor,
            host,
            headers,
            secrets: source.secrets.iter().map(|(_, secret)| secret.copy()).collect(),
            tokens: source.tokens().map(Arc::downgrade).collect(),
            uses: AtomicUsize::new(1),
        }))
    }

    /// The names of the secrets need no comparison, because the connection and the origin decide them.
    fn is_made_from(&self, source: CredentialSource<'_>) -> bool {
        self.secrets.iter().map(Secret::expose).eq(source.secrets.iter().map(|(_, secret)| secret.expose()))
            && self.tokens.iter().map(Weak::as_ptr).eq(source.tokens().map(Arc::as_ptr))
    }
}

#[cfg(test)]
mod tests {
    use legate_policy::ConnectionState;
    use legate_policy::parse::{Source, parse_connection};

    use super::*;

    #[test]
    fn a_credential_is_shared_only_while_a_job_holds_it_and_only_by_so_many_jobs() {
        let text = "kind = 'bearer_token'\norigins = ['https://a.test']\nsecrets.token = 'file:token'";
        let file = Source::for_review("api.toml".as_ref(), text.into());
        let Ok(ConnectionState::Approved(connection)) = &parse_connection("api", &file, None) else {
            unreachable!("the file is valid")
        };
        let (all, secrets) = (PreparedCredentials::default(), [("token", Secret::new("long-random-token"))]);
        let source =
            CredentialSource { connection, origin: &connection.origins[0], secrets: &secrets, token: None };
        let get = || all.get(source).ok().unwrap();

        let ended = Arc::downgrade(&get());
        assert!(ended.upgrade().is_none());
        let first = get();
        assert_eq!(
            std::iter::repeat_with(get).take_while(|next| Arc::ptr_eq(next, &first)).count(),
            MAX_USES - 1
        );
    }
}
