//! The connections service: what the server does for accounts, beyond relaying jobs.

pub(crate) mod calls;
pub(crate) mod holdings;
mod monitors;
pub(crate) mod offers;
mod rate;
pub(crate) mod signature;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use legate_protocol::Budget;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::calls::Calls;
use self::rate::Rates;
use crate::seal::Seal;
use crate::store::{Database, Fault};
use crate::token::TokenHash;
use crate::{ApiTokenRecord, Plane, limits};

const PRUNE_EVERY: Duration = Duration::from_secs(5);

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Service(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) plane: Plane,
    pub(crate) seal: Seal,
    pub(crate) calls: Calls,
    pub(crate) rates: Rates,
    /// For messages to webhooks that do not exist.
    pub(crate) strangers_uploads: Budget,
    /// One for each `Idempotency-Key` that is in use.
    pub(crate) key_turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// A connection of its own, which is quick enough to use on the caller's thread.
    tokens: Mutex<Database>,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    tasks: TaskTracker,
    halt: CancellationToken,
}

/// What one account has in memory. Accounts share none of it.
pub(crate) struct Tenant {
    pub(crate) requests: Arc<Semaphore>,
    pub(crate) streams: Arc<Semaphore>,
    pub(crate) uploads: Budget,
    /// Apart from `uploads`, since their senders are strangers until they are read.
    pub(crate) messages: Budget,
    pub(crate) has_events: Notify,
}

impl Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Service {
    pub(crate) fn new(
        plane: Plane,
        tokens: Database,
        seal: Seal,
        requests_per_second: u32,
        halt: CancellationToken,
    ) -> Self {
        Self(Arc::new(Shared {
            plane,
            seal,
            calls: Calls::default(),
            rates: Rates::new(requests_per_second),

            strangers_uploads: Budget::new(limits::STRANGERS_BYTES),
            key_turns: Mutex::default(),
            tokens: tokens.into(),
            tenants: Mutex::default(),
            tasks: TaskTracker::new(),
            halt,
        }))
    }

    /// Read afresh each time, so that a revocation holds at once.
    pub(crate) fn active_token(&self, hash: TokenHash) -> Result<Option<ApiTokenRecord>, Fault> {
        self.tokens.lock().active_token(&hash.to_text())
    }

    pub(crate) fn tenant(&self, account: &str) -> Arc<Tenant> {
        let new = || {
            Tenant {
                requests: Semaphore::new(limits::ACCOUNT_REQUESTS).into(),
                streams: Semaphore::new(limits::ACCOUNT_STREAMS).into(),
                uploads: Budget::new(limits::UPLOAD_BYTES),
                messages: Budget::new(limits::STRANGERS_BYTES),
                has_events: Notify::new(),
            }
            .into()
        };
        self.tenants.lock().entry(account.into()).or_insert_with(new).clone()
    }

    /// Work that goes on when its caller has left, but not past the server's end.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        self.tasks.spawn(self.halt.clone().run_until_cancelled_owned(work))
    }

    pub(crate) async fn keep_up(&self) {
        tokio::join!(offers::keep_following(self), monitors::keep_running(self), self.keep_pruning());
    }

    /// Lets what has just ended reach the disk.
    pub(crate) async fn finish(&self) {
        self.tasks.close();
        tokio::time::timeout(limits::CLOSE_TIME, self.tasks.wait()).await.ok();
    }

    async fn keep_pruning(&self) {
        loop {
            let clock = self.plane.clock();
            let pruned =
                self.plane.writer().with(move |database| database.write(|tables| tables.prune(clock)));
            pruned.await.map_err(Fault::from).ok();
            self.rates.forget_idle();
            tokio::time::sleep(PRUNE_EVERY).await;
        }
    }
}
