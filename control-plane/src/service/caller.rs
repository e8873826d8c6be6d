//! The authenticated caller of one request (LEGATE-SEC-023).
//!
//! A `Caller` reaches only the rows and the agents of its token's account.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::{Service, ServiceError};
use crate::job::Refusal;
use crate::plane::Agent;
use crate::store::{AccountDb, ApiTokenInfo, Entity, HistoryEntry, HistoryKind, IdSeed};

pub(crate) struct Caller {
    pub(crate) service: Service,
    pub(crate) token: ApiTokenInfo,
    /// The token's own consumer, or the consumer that a token with `write` and `use` acts for.
    pub(crate) consumer: String,
    /// The request's W3C trace context.
    pub(crate) traceparent: Option<String>,
    /// Whether the request has an `Idempotency-Key`, so that a retry would create the same ids.
    pub(crate) has_idempotency_key: bool,
    /// The seed of the ids that this request creates. All attempts with one `Idempotency-Key` get the same seed.
    pub(crate) seed: OnceLock<IdSeed>,
    /// Set when the response is not final, and so must not be stored for a retry.
    pub(crate) is_provisional: AtomicBool,
    /// Counts this request against its account's concurrency limit.
    pub(crate) _permit: OwnedSemaphorePermit,
}

/// Loads an entity that must exist. Another account's id gives the same error as an unknown id.
pub(crate) fn require<R: Entity>(id: &str, db: &AccountDb<'_>) -> Result<R, ServiceError> {
    db.get(id)?.ok_or(ServiceError::NotFound(R::NOUN))
}

impl Caller {
    pub(crate) fn mark_provisional(&self) {
        self.is_provisional.store(true, Ordering::Relaxed);
    }

    /// Returns the id for an entity that this request creates.
    pub(crate) fn new_id(&self, prefix: &str) -> String {
        self.seed.get_or_init(|| IdSeed::new(self.service.plane.clock())).id(prefix)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AccountDb<'_>) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        self.service.plane.reader().read_as(&self.token.account, work).await
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AccountDb<'_>) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        self.service.plane.writer().write_as(&self.token.account, work).await
    }

    /// Returns one of the account's agents. Another account's agent gives the same error as an unknown agent.
    pub(crate) async fn agent(&self, id: &str) -> Result<Arc<Agent>, ServiceError> {
        let agent = self.service.plane.agent(id).await?;
        Ok(Some(agent).filter(|agent| agent.account == self.token.account).ok_or(Refusal::UnknownAgent)?)
    }

    pub(crate) fn history_entry(&self, kind: HistoryKind, connection: &str, action: &str) -> HistoryEntry {
        HistoryEntry {
            id: self.new_id(HistoryEntry::PREFIX),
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
