//! Obtains the agent's Vault token, makes calls with the token, and revokes it.

mod upkeep;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{OptionFuture, join_all};
use legate_dial::Dialer;
use legate_policy::{VaultAuth, VaultStore};
use parking_lot::Mutex;
use rustify::endpoint::Endpoint;
use serde::Deserialize;
use serde_json::json;

use super::cluster::{Cluster, Context, Kind, parse};
use super::login;
use super::pause::{Growth, Pause};
use super::requests::Post;
use super::term::Term;
use super::token::Token;
use crate::{Cause, Secret, StoreError, read_credential_file};

pub(super) struct Session {
    pub(super) cluster: Cluster,
    pub(super) auth: VaultAuth,
    namespace: Option<String>,
    auth_namespace: Option<String>,
    current: Mutex<Option<Arc<Token>>>,
    /// The tokens from earlier logins. Each token is revoked once no lease and no call uses it.
    replaced: Mutex<Vec<Arc<Token>>>,
    /// This lock is held during a login, so that all callers that need a token share one login.
    logins: tokio::sync::Mutex<Logins>,
}

#[derive(Default)]
struct Logins {
    /// The backoff after a failed login, a hash of the credential that failed, and the error. A new
    /// credential is tried at once, without waiting for the backoff.
    failed: Option<(Pause, u64, StoreError)>,
    /// The backoff for logins that follow a 403. The platform can cause a 403 at will, so these logins are
    /// rate-limited.
    after_403: Option<Pause>,
    hashes: RandomState,
}

#[derive(Deserialize)]
struct LoggedIn {
    auth: Grant,
}

#[derive(Deserialize)]
struct Grant {
    client_token: String,
    lease_duration: u64,
    renewable: bool,
}

impl Session {
    pub(super) fn new(config: &VaultStore, dialer: &Dialer) -> Self {
        let namespace = config.namespace.clone().or_else(|| std::env::var("VAULT_NAMESPACE").ok());
        let below_root = |namespace: Option<String>| {
            namespace.map(|path| path.trim_matches('/').to_owned()).filter(|path| !path.is_empty())
        };
        Self {
            cluster: Cluster::new(config, dialer),
            auth: config.auth.clone(),
            auth_namespace: below_root(config.auth_namespace.clone().or(namespace.clone())),
            namespace: below_root(namespace),
            current: Mutex::default(),
            replaced: Mutex::default(),
            logins: Default::default(),
        }
    }

    /// Calls an engine, and returns the response with the token that was used. After a 403, it tries once
    /// more with a new token.
    pub(super) async fn call<E: Endpoint>(
        &self,
        kind: Kind,
        endpoint: impl Fn() -> E,
    ) -> Result<(Secret, Arc<Token>), StoreError> {
        let attempt = async |token: Arc<Token>| {
            let context = Context { token: Some(&token.value), namespace: self.namespace.as_deref(), kind };
            let call = self.cluster.call(endpoint(), context);
            let needs_term = kind == Kind::Issuing && token.is_from_file;
            let answer = if needs_term { self.issue_under(&token, call).await } else { call.await };
            answer.map(|answer| (answer, token.clone()))
        };
        let token = self.token().await?;
        match attempt(token.clone()).await {
            Err(error) if error.cause() == Cause::Denied => {
                attempt(self.after_403(&token).await?.ok_or(error)?).await
            }
            answered => answered,
        }
    }

    async fn token(&self) -> Result<Arc<Token>, StoreError> {
        if let VaultAuth::Token { token_file } = &self.auth {
            let value = read_credential_file(token_file).await?;
            let mut current = self.current.lock();
            current
                .take_if(|known| known.value.expose() != value.expose())
                .inspect(|old| old.mark_replaced());
            return Ok(current.get_or_insert_with(|| Token::from_file(value)).clone());
        }
        let ample = || self.current().filter(|token| token.is_ample(Instant::now()));
        if let Some(token) = ample() {
            return Ok(token);
        }
        let mut logins = self.logins.lock().await;
        if let Some(token) = ample() {
            return Ok(token);
        }
        self.log_in(&mut logins)
            .await
            .or_else(|error| self.current().filter(|token| !token.has_ended(Instant::now())).ok_or(error))
    }

    async fn after_403(&self, refused: &Arc<Token>) -> Result<Option<Arc<Token>>, StoreError> {
        let is_new = |token: &Arc<Token>| !Arc::ptr_eq(token, refused);
        if refused.is_from_file {
            return Ok(Some(self.token().await?).filter(is_new));
        }
        let mut logins = self.logins.lock().await;
        if let Some(newer) = self.current().filter(is_new) {
            return Ok(Some(newer));
        }
        if logins.after_403.is_some_and(Pause::holds) {
            return Ok(None);
        }
        logins.after_403 = Some(Pause::after(logins.after_403, Growth::GENTLE));
        self.log_in(&mut logins).await.map(Some)
    }

    async fn log_in(&self, logins: &mut Logins) -> Result<Arc<Token>, StoreError> {
        let proof = OptionFuture::from(self.auth.file().map(read_credential_file)).await.transpose()?;
        let hash = logins.hashes.hash_one(proof.as_ref().map(Secret::expose));
        logins.failed.take_if(|(_, failed_with, _)| *failed_with != hash);
        if let Some((_, _, failure)) = logins.failed.as_ref().filter(|(pause, ..)| pause.holds()) {
            return Err(failure.clone());
        }
        if matches!(self.auth, VaultAuth::Cert { .. }) {
            self.cluster.drop_sockets();
        }
        let (request, asked) =
            (login::request(&self.auth, proof.as_ref(), &self.cluster.dialer).await?, Instant::now());
        let (path, context) = (
            request.0.clone(),
            Context { token: None, namespace: self.auth_namespace.as_deref(), kind: Kind::Issuing },
        );
        let grant =
            match self.cluster.call(request, context).await.and_then(|answer| parse::<LoggedIn>(&answer)) {
                Ok(logged_in) => logged_in.auth,
                // The request never reached Vault, so no backoff is needed.
                Err(error) if error.cause() == Cause::Unreachable => return Err(error.about("logging in")),
                Err(error) => {
                    let (failure, growth) = login::explain(&self.auth, &path, error);
                    logins.failed = Some((
                        Pause::after(logins.failed.take().map(|(pause, ..)| pause), growth),
                        hash,
                        failure.clone(),
                    ));
                    return Err(failure);
                }
            };
        logins.failed = None;
        let token = Token::from_login(
            Secret::new(grant.client_token),
            Term::new(asked, grant.lease_duration, grant.renewable),
        );
        self.replaced
            .lock()
            .extend(self.current.lock().replace(token.clone()).inspect(|old| old.mark_replaced()));
        Ok(token)
    }

    /// Proves that there is a working token.
    pub(super) async fn check(&self) -> Result<(), StoreError> {
        let token = self.token().await?;
        if token.is_from_file {
            self.look_up(&token).await.map_err(|error| error.about("looking the token up"))?;
        }
        Ok(())
    }

    /// Revokes the tokens that came from logins. A token from a file belongs to someone else, and is not
    /// revoked.
    pub(super) async fn log_out(&self) {
        let mut own = std::mem::take(&mut *self.replaced.lock());
        own.extend(self.current.lock().take().filter(|token| !token.is_from_file));
        self.revoke(own).await;
    }

    async fn revoke(&self, tokens: Vec<Arc<Token>>) {
        let revocations = tokens
            .iter()
            .map(|token| self.about_token(Post("auth/token/revoke-self".into(), json!({})), token));
        // Errors are expected here: a batch token cannot be revoked, and an expired token does not need to
        // be.
        for error in join_all(revocations).await.into_iter().filter_map(Result::err) {
            tracing::debug!("a Vault token is left to expire: {error}");
        }
    }

    fn current(&self) -> Option<Arc<Token>> {
        self.current.lock().clone()
    }

    async fn about_token(&self, endpoint: impl Endpoint, token: &Token) -> Result<Secret, StoreError> {
        self.cluster
            .call(
                endpoint,
                Context {
                    token: Some(&token.value),
                    namespace: self.auth_namespace.as_deref(),
                    kind: Kind::Plain,
                },
            )
            .await
    }
}
