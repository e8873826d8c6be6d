//! The agent's token at Vault: getting one, keeping it alive, and getting the next in good time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_dial::Dialer;
use legate_policy::{VaultAuth, VaultStore};
use parking_lot::Mutex;
use rustify::endpoint::Endpoint;
use serde::Deserialize;
use serde_json::json;
use vaultrs::api::token::requests::LookupTokenSelfRequest;

use super::cluster::{Cluster, Context, Data, parse};
use super::login;
use super::requests::Post;
use super::term::Term;
use crate::{Cause, Secret, StoreError, read_credential_file};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Token {
    value: Secret,
    /// Unknown for a token from a file, until it has been looked up.
    term: Mutex<Option<Term>>,
}

impl Token {
    /// Its leases end with it, so this is also a condition for reusing them.
    pub(super) fn is_ample(&self, now: Instant) -> bool {
        self.term.lock().is_none_or(|term| term.is_ample(now))
    }
}

pub(super) struct Session {
    pub(super) cluster: Cluster,
    pub(super) auth: VaultAuth,
    namespace: Option<String>,
    auth_namespace: Option<String>,
    current: Mutex<Option<Arc<Token>>>,
    /// Held across a login, so that all who need one share it.
    logins: tokio::sync::Mutex<Logins>,
}

#[derive(Default)]
struct Logins {
    /// Vault locks a role out after a few bad logins, so a refused one is not repeated at once.
    refused: Option<(Pause, StoreError)>,
    /// The platform can cause 403s at will, so the logins that they cause are spaced out.
    after_403: Option<Pause>,
}

#[derive(Clone, Copy)]
struct Pause {
    since: Instant,
    length: Duration,
}

impl Pause {
    /// Twice the last one, unless that is long past.
    fn after(last: Option<Self>) -> Self {
        let recent = last.filter(|last| last.since.elapsed() < 2 * LONGEST_PAUSE);
        Self {
            since: Instant::now(),
            length: recent.map_or(FIRST_PAUSE, |last| (last.length * 2).min(LONGEST_PAUSE)),
        }
    }

    fn holds(self) -> bool {
        self.since.elapsed() < self.length
    }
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

#[derive(Deserialize)]
struct Lookup {
    ttl: u64,
    #[serde(default)]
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
            logins: Default::default(),
        }
    }

    /// Calls an engine, and says with which token. After a 403 it tries once more, with a new one.
    pub(super) async fn call<E: Endpoint>(
        &self,
        endpoint: impl Fn() -> E,
    ) -> Result<(Secret, Arc<Token>), StoreError> {
        let attempt = async |token: Arc<Token>| {
            self.call_as(endpoint(), &token).await.map(|answer| (answer, token.clone()))
        };
        let token = self.token().await?;
        match attempt(token.clone()).await {
            Err(error) if error.cause() == Cause::Denied => {
                attempt(self.after_403(&token).await?.ok_or(error)?).await
            }
            answered => answered,
        }
    }

    /// The same with no second try, for what a policy may well forbid.
    pub(super) async fn call_once(&self, endpoint: impl Endpoint) -> Result<Secret, StoreError> {
        self.call_as(endpoint, &*self.token().await?).await
    }

    async fn call_as(&self, endpoint: impl Endpoint, token: &Token) -> Result<Secret, StoreError> {
        self.cluster
            .call(endpoint, Context { token: Some(&token.value), namespace: self.namespace.as_deref() })
            .await
    }

    async fn token(&self) -> Result<Arc<Token>, StoreError> {
        if let VaultAuth::Token { token_file } = &self.auth {
            let value = read_credential_file(token_file).await?;
            let mut current = self.current.lock();
            current.take_if(|known| known.value.expose() != value.expose());
            return Ok(current.get_or_insert_with(|| Arc::new(Token { value, term: None.into() })).clone());
        }
        let ample = || self.current().filter(|token| token.is_ample(Instant::now()));
        if let Some(token) = ample() {
            return Ok(token);
        }
        let mut logins = self.logins.lock().await;
        if let Some(token) = ample() {
            return Ok(token);
        }
        let unexpired = || {
            self.current()
                .filter(|token| token.term.lock().is_some_and(|term| !term.has_ended(Instant::now())))
        };
        self.log_in(&mut logins).await.or_else(|error| unexpired().ok_or(error))
    }

    async fn after_403(&self, refused: &Arc<Token>) -> Result<Option<Arc<Token>>, StoreError> {
        let is_new = |token: &Arc<Token>| !Arc::ptr_eq(token, refused);
        if matches!(self.auth, VaultAuth::Token { .. }) {
            return Ok(Some(self.token().await?).filter(is_new));
        }
        let mut logins = self.logins.lock().await;
        if let Some(newer) = self.current().filter(is_new) {
            return Ok(Some(newer));
        }
        if logins.after_403.is_some_and(Pause::holds) {
            return Ok(None);
        }
        logins.after_403 = Some(Pause::after(logins.after_403));
        self.log_in(&mut logins).await.map(Some)
    }

    async fn log_in(&self, logins: &mut Logins) -> Result<Arc<Token>, StoreError> {
        if let Some((_, refusal)) = logins.refused.as_ref().filter(|(pause, _)| pause.holds()) {
            return Err(refusal.clone());
        }
        if matches!(self.auth, VaultAuth::Cert { .. }) {
            self.cluster.drop_sockets();
        }
        let (request, asked) = (login::request(&self.auth, &self.cluster.dialer).await?, Instant::now());
        let answer = self
            .cluster
            .call(request, Context { token: None, namespace: self.auth_namespace.as_deref() })
            .await;
        let grant = match answer.and_then(|answer| parse::<LoggedIn>(&answer)) {
            Ok(logged_in) => logged_in.auth,
            Err(error) if matches!(error.cause(), Cause::Denied | Cause::Invalid | Cause::NotFound) => {
                let method = login::method_name(&self.auth);
                let refusal = Cause::Denied.because(format!(
                    "Vault refused the {method} login; check the role, the mount and the credential"
                ));
                logins.refused =
                    Some((Pause::after(logins.refused.take().map(|(pause, _)| pause)), refusal.clone()));
                return Err(refusal);
            }
            Err(error) => return Err(error.about("logging in")),
        };
        logins.refused = None;
        let term = Term::new(asked, grant.lease_duration, grant.renewable);
        Ok(self
            .current
            .lock()
            .insert(Arc::new(Token { value: Secret::new(grant.client_token), term: Some(term).into() }))
            .clone())
    }

    /// Renews or replaces the token, if that is due. A replaced one is left to expire, since its
    /// leases would go with it.
    pub(super) async fn tend(&self) {
        let Some(token) = self.current() else { return };
        let (known, now) = (*token.term.lock(), Instant::now());
        if known.is_some_and(|term| now < term.due) {
            return;
        }
        let from_file = matches!(self.auth, VaultAuth::Token { .. });
        let tended = match known {
            Some(term) if term.renewable && !term.has_ended(now) => self.renew(&token, term).await,
            Some(term) if !from_file => self.log_in(&mut *self.logins.lock().await).await.map(|_| term),
            // Whoever keeps the file may be renewing it too.
            _ => self.look_up(&token).await,
        };
        let now = Instant::now();
        *token.term.lock() = Some(tended.unwrap_or_else(|error| match (known, error.cause()) {
            // A token may be barred from looking itself up, and still work.
            (_, Cause::Denied | Cause::Invalid) if from_file => Term::unknown(now, now + LONGEST_PAUSE),
            (Some(term), _) => {
                tracing::warn!("the Vault token cannot be kept alive: {error}");
                term.postponed(now)
            }
            (None, _) => Term::unknown(now, now + FIRST_PAUSE),
        }));
    }

    async fn look_up(&self, token: &Token) -> Result<Term, StoreError> {
        let asked = Instant::now();
        let lookup = parse::<Data<Lookup>>(&self.about_token(LookupTokenSelfRequest {}, token).await?)?.data;
        Ok(Term::new(asked, lookup.ttl, lookup.renewable))
    }

    async fn renew(&self, token: &Token, term: Term) -> Result<Term, StoreError> {
        let asked = Instant::now();
        match self.about_token(Post("auth/token/renew-self".into(), json!({})), token).await {
            Ok(answer) => Ok(term.renewed(asked, parse::<LoggedIn>(&answer)?.auth.lease_duration)),
            Err(error) if matches!(error.cause(), Cause::Denied | Cause::Invalid) => {
                Ok(term.renewed(asked, 0))
            }
            Err(error) => Err(error),
        }
    }

    /// Proves that there is a working token.
    pub(super) async fn check(&self) -> Result<(), StoreError> {
        let token = self.token().await?;
        if matches!(self.auth, VaultAuth::Token { .. }) {
            self.look_up(&token).await.map_err(|error| error.about("looking the token up"))?;
        }
        Ok(())
    }

    /// Revokes the token if it came from a login. One from a file is not ours to end.
    pub(super) async fn log_out(&self) -> Result<(), StoreError> {
        let own = self.current.lock().take().filter(|_| !matches!(self.auth, VaultAuth::Token { .. }));
        let Some(token) = own else { return Ok(()) };
        self.about_token(Post("auth/token/revoke-self".into(), json!({})), &token).await.map(drop)
    }

    fn current(&self) -> Option<Arc<Token>> {
        self.current.lock().clone()
    }

    async fn about_token(&self, endpoint: impl Endpoint, token: &Token) -> Result<Secret, StoreError> {
        self.cluster
            .call(endpoint, Context { token: Some(&token.value), namespace: self.auth_namespace.as_deref() })
            .await
    }
}
