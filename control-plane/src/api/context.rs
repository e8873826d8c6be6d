//! Who asks. A handler reaches the database and the agents only through this, and so only the caller's own (LEGATE-SEC-023).

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::Problem;
use crate::plane::Agent;
use crate::service::Service;
use crate::store::{Owned, Record, Seed, Use, UseKind};
use crate::token::{self, TokenHash};
use crate::{ApiTokenRecord, Refusal, Scope, names};

pub(super) const CONSUMER_HEADER: &str = "legate-consumer";

#[derive(Clone, Copy)]
pub(super) enum Need {
    Read,
    Write,
    Use,
    ReadOrUse,
    /// Both `write` and `use`. Such a token could grant itself anything.
    Owner,
}

impl Need {
    /// All the scopes of any one of these will do.
    pub(super) fn choices(self) -> &'static [&'static [Scope]] {
        match self {
            Self::Read => &[&[Scope::Read]],
            Self::Write => &[&[Scope::Write]],
            Self::Use => &[&[Scope::Use]],
            Self::ReadOrUse => &[&[Scope::Read], &[Scope::Use]],
            Self::Owner => &[&[Scope::Write, Scope::Use]],
        }
    }

    pub(super) fn check(self, token: &ApiTokenRecord) -> Result<(), Problem> {
        if self.choices().iter().any(|scopes| scopes.iter().all(|scope| token.scopes.contains(scope))) {
            return Ok(());
        }
        let spell =
            |scopes: &&[Scope]| Vec::from_iter(scopes.iter().map(|scope| scope.as_str())).join(" and ");
        let cause = format!("This needs {}.", Vec::from_iter(self.choices().iter().map(spell)).join(" or "));
        Err(Problem::new(
            StatusCode::FORBIDDEN,
            "insufficient_scope",
            cause,
            "Ask the operator for a token that has that.",
        ))
    }
}

/// One request. Clones share it.
#[derive(Clone)]
pub(crate) struct Context(Arc<Asking>);

pub(crate) struct Asking {
    pub(crate) service: Service,
    pub(crate) token: ApiTokenRecord,
    /// The token's own, or the one that an owner acts for.
    pub(crate) consumer: String,
    pub(super) headers: HeaderMap,
    pub(super) hash: TokenHash,
    /// The path's parameters.
    pub(super) ids: Vec<String>,
    /// The same for each try under one `Idempotency-Key`.
    pub(super) seed: OnceLock<Seed>,
    /// The answer is not the last word, so a repeat must not be given it.
    pub(super) is_provisional: AtomicBool,
    _slot: OwnedSemaphorePermit,
}

impl Deref for Context {
    type Target = Asking;

    fn deref(&self) -> &Asking {
        &self.0
    }
}

impl Context {
    pub(super) fn authenticate(
        service: &Service,
        headers: &HeaderMap,
    ) -> Result<(TokenHash, ApiTokenRecord), Problem> {
        let hash = TokenHash::of(token::bearer(headers).ok_or_else(Problem::bad_api_token)?);
        Ok((hash, service.active_token(hash)?.ok_or_else(Problem::bad_api_token)?))
    }

    pub(super) fn new(
        service: &Service,
        (hash, token): (TokenHash, ApiTokenRecord),
        headers: HeaderMap,
        ids: Vec<String>,
    ) -> Result<Self, Problem> {
        let consumer = match headers.get(CONSUMER_HEADER).map(|name| name.to_str().unwrap_or_default()) {
            Some(name) if !names::is_consumer(name) => return Err(Problem::invalid(names::CONSUMER_RULE)),
            Some(name) => Need::Owner.check(&token).map(|()| name.into())?,
            None => token.consumer.clone(),
        };
        let _slot = service
            .tenant(&token.account)
            .requests
            .clone()
            .try_acquire_owned()
            .map_err(|_| Problem::too_fast())?;
        Ok(Self(Arc::new(Asking {
            service: service.clone(),
            token,
            consumer,
            headers,
            hash,
            ids,
            seed: OnceLock::new(),
            is_provisional: false.into(),
            _slot,
        })))
    }

    pub(super) fn id(&self, place: usize) -> &str {
        self.ids.get(place).map_or("", String::as_str)
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn keep_no_answer(&self) {
        self.is_provisional.store(true, Ordering::Relaxed);
    }

    /// Whether another try of this request would make the same ids.
    pub(crate) fn has_idempotency_key(&self) -> bool {
        self.headers.contains_key(super::idempotency::HEADER)
    }

    /// The id of what this request makes.
    pub(super) fn new_id(&self, prefix: &str) -> String {
        self.seed.get_or_init(|| Seed::new(self.service.plane.clock())).id(prefix)
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Owned<'_>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        self.service.plane.reader().read_as(&self.token.account, work).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Owned<'_>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        self.service.plane.writer().write_as(&self.token.account, work).await
    }

    /// Another account's is answered like one that does not exist.
    pub(crate) fn must_have<R: Record>(id: &str, owned: &Owned<'_>) -> Result<R, Problem> {
        owned.get(id)?.ok_or_else(|| Problem::unknown(R::NOUN))
    }

    /// What the path's first parameter names.
    pub(super) async fn named<R: Record + Send + 'static>(&self) -> Result<R, Problem> {
        let id = self.id(0).to_owned();
        self.read(move |owned| Self::must_have(&id, owned)).await
    }

    /// The same, for changing it in one transaction.
    pub(super) async fn change<R: Record, T: Send + 'static>(
        &self,
        work: impl FnOnce(R, &Self, &Owned<'_>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let cx = self.clone();
        self.write(move |owned| work(Self::must_have(cx.id(0), owned)?, &cx, owned)).await
    }

    pub(crate) async fn agent(&self, id: &str) -> Result<Arc<Agent>, Problem> {
        let agent = self.service.plane.agent(id).await?;
        Ok(Some(agent).filter(|agent| agent.account == self.token.account).ok_or(Refusal::UnknownAgent)?)
    }

    pub(crate) fn history_line(&self, kind: UseKind, connection: &str, action: &str) -> Use {
        Use {
            id: self.new_id(Use::PREFIX),
            at: Timestamp::now(),
            kind,
            connection: connection.into(),
            consumer: self.consumer.clone(),
            token: self.token.number,
            action: action.into(),
            outcome: "ok".into(),
            detail: None,
            status: None,
            sent: None,
            job: None,
        }
    }
}
