//! Shares tokens and sessions between jobs, renews them, and ends them (LEGATE-SEC-020).
//!
//! Minting runs on a task of its own, which holds the slot's lock. So there is one at a time, and it
//! outlives the job that began it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use legate_policy::{Connection, Flow, Inert, Policy};
use legate_protocol::Code;
use legate_resolvers::Secret;
use legate_state::Retention;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::CurrentPolicy;
use super::digest::Nonce;
use super::token_state::{CachedToken, TokenState, fingerprint};
use super::{AuthClient, Fields, Peer, REFUSED, RELINK, Token};
use crate::current::is_current;
use crate::refusal::{Refusal, Stale};
use crate::services::Services;
use legate_egress::ConnectionKey;

const LONGEST_WAIT: Duration = Duration::from_secs(40);
/// Enough for a lease, a token call and the write after it.
const LONGEST_CLOSING: Duration = Duration::from_secs(30);
/// An access token serves all of a connection's origins, and a session only one.
type Key = (ConnectionKey, Option<Peer>);

pub(crate) struct TokenCache {
    outside: Outside,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
    closing: Mutex<JoinSet<()>>,
}

#[derive(Clone)]
struct Outside {
    services: Arc<Services>,
    policy: watch::Receiver<Arc<Policy>>,
}

#[derive(Default)]
struct Slot {
    minting: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<TokenState>,
}

impl TokenCache {
    pub(crate) fn new(services: Arc<Services>, policy: watch::Receiver<Arc<Policy>>) -> Self {
        Self { outside: Outside { services, policy }, slots: Mutex::default(), closing: Mutex::default() }
    }

    fn slot(&self, connection: &Arc<Connection>, peer: &Peer) -> Arc<Slot> {
        let peer = (!matches!(connection.credential.flow, Flow::Oauth(_))).then(|| peer.clone());
        self.slots.lock().entry((ConnectionKey(connection.clone()), peer)).or_default().clone()
    }

    /// The token or session for a job that has just read `secrets`.
    pub(crate) async fn lend(
        &self,
        connection: &Arc<Connection>,
        peer: Peer,
        secrets: &[(&str, Secret)],
    ) -> Result<CachedToken, Refusal> {
        let (slot, made_from) = (self.slot(connection, &peer), fingerprint(secrets));
        if let Some(answer) = slot.state.lock().answer(made_from) {
            return answer;
        }
        let minted = async {
            let alone = slot.minting.clone().lock_owned().await;
            if let Some(answer) = slot.state.lock().answer(made_from) {
                return answer;
            }
            let (outside, slot, connection) = (self.outside.clone(), slot.clone(), connection.clone());
            let task = tokio::spawn(async move {
                let _alone = alone;
                outside.renew(&slot, &connection, &peer).await
            });
            task.await.unwrap_or_else(|_| Err(Refusal::plain(Code::Internal, "minting was abandoned")))
        };
        let pending = || {
            Refusal::new(Code::AuthFailed, "pending", "the credential is still being renewed; see the log")
        };
        tokio::time::timeout(LONGEST_WAIT, minted).await.unwrap_or_else(|_| Err(pending()))
    }

    /// The target has answered 401 to `used`. Says whether the next job gets another.
    pub(crate) fn rejected(&self, connection: &Arc<Connection>, peer: &Peer, used: &Arc<Token>) -> bool {
        self.slot(connection, peer).state.lock().reject(used)
    }

    pub(crate) fn take_nonce(&self, connection: &Arc<Connection>, peer: &Peer) -> Option<Nonce> {
        self.slot(connection, peer).state.lock().take_nonce()
    }

    pub(crate) fn keep_nonce(&self, connection: &Arc<Connection>, peer: &Peer, nonce: Nonce) {
        self.slot(connection, peer).state.lock().keep_nonce(nonce);
    }

    /// The connections whose refresh token has been refused.
    pub(crate) fn needing_a_link(&self) -> Vec<String> {
        let slots = self.slots.lock();
        let mut names: Vec<_> = slots
            .iter()
            .filter(|(_, slot)| slot.state.lock().needs_a_link())
            .map(|((connection, _), _)| connection.0.name.clone())
            .collect();
        names.sort();
        names
    }

    /// Drops the tokens, and closes the sessions, of connections that have changed or gone.
    pub(crate) fn drop_withdrawn(&self) {
        self.close(|connection| !self.outside.is_current(connection));
    }

    /// Lets a refresh end, and closes every session.
    pub(crate) async fn shut_down(&self) {
        let open: Vec<_> = self
            .slots
            .lock()
            .iter()
            .map(|((connection, _), slot)| (connection.0.clone(), slot.clone()))
            .collect();
        self.close(|_| true);
        let mut closing = std::mem::take(&mut *self.closing.lock());
        if tokio::time::timeout(LONGEST_CLOSING, async { while closing.join_next().await.is_some() {} })
            .await
            .is_err()
        {
            tracing::warn!("a renewal or a logout did not end within {LONGEST_CLOSING:?}");
            for (connection, _) in open.iter().filter(|(_, slot)| slot.minting.try_lock().is_err()) {
                if matches!(&connection.credential.flow, Flow::Oauth(oauth) if oauth.is_rotating) {
                    tracing::error!(
                        "a refresh token may be lost; if so, run `legate connections link {}`",
                        connection.name
                    );
                }
            }
        }
    }

    fn close(&self, is_meant: impl Fn(&Arc<Connection>) -> bool) {
        let slots: Vec<_> =
            self.slots.lock().extract_if(|(connection, _), _| is_meant(&connection.0)).collect();
        let (outside, mut closing) = (self.outside.clone(), self.closing.lock());
        while closing.try_join_next().is_some() {}
        closing.spawn(async move {
            let close = |((connection, _), slot): (Key, Arc<Slot>)| {
                let outside = &outside;
                async move {
                    let _alone = slot.minting.lock().await;
                    let session = slot.state.lock().end();
                    outside.log_out(&connection.0, session).await;
                }
            };
            join_all(slots.into_iter().map(close)).await;
        });
    }
}

impl Outside {
    fn is_current(&self, connection: &Arc<Connection>) -> bool {
        is_current(connection, &self.policy.borrow())
    }

    fn client<'a>(
        &'a self,
        connection: &'a Connection,
        policy: &'a Policy,
        current_policy: &'a CurrentPolicy<'a>,
    ) -> AuthClient<'a> {
        let Services { egress, stores, .. } = &*self.services;
        AuthClient { connection, policy, egress, stores, current_policy: Some(current_policy) }
    }

    async fn renew(
        &self,
        slot: &Slot,
        connection: &Arc<Connection>,
        peer: &Peer,
    ) -> Result<CachedToken, Refusal> {
        // Read again, since the job's own may be from before a rotation.
        let secrets = self.services.stores.resolve(&connection.credential.secrets, Instant::now()).await?;
        let (made_from, policy) = (fingerprint(&secrets), self.policy.borrow().clone());
        if !self.is_current(connection) {
            return Err(Stale.into());
        }
        let (ended, rejected) = {
            let mut state = slot.state.lock();
            if let Some(answer) = state.answer(made_from) {
                return answer;
            }
            state.make_way(made_from)
        };
        self.log_out(connection, ended).await;

        let fields = Fields { credential: &connection.credential, secrets: &secrets, minted: None };
        let while_current = || Some(self.policy.borrow().clone()).filter(|now| is_current(connection, now));
        let minted =
            super::mint(&self.client(connection, &policy, &while_current), fields, peer, rejected.as_deref())
                .await;
        let refusal = minted.as_ref().err().cloned();
        if refusal.as_ref().is_some_and(|refusal| matches!(refusal.failure.reason(), Some(REFUSED | RELINK)))
        {
            // So that a corrected secret is not hidden by the store's cache.
            self.services.stores.rejected(&connection.credential.secrets);
        }
        let lent = slot.state.lock().settle(minted);
        self.record(connection, "renewal", peer, refusal.as_ref()).await;
        lent
    }

    async fn log_out(&self, connection: &Connection, session: Option<Arc<Token>>) {
        let Some((session, logout)) =
            session.as_ref().and_then(|session| Some((session, session.logout.as_ref()?)))
        else {
            return;
        };
        let policy = self.policy.borrow().clone();
        // A session is ended even where its connection has been revoked.
        let in_force = || Some(self.policy.borrow().clone());
        let ended = logout.run(&self.client(connection, &policy, &in_force), session).await;
        self.record(connection, "logout", &logout.peer, ended.as_ref().err()).await;
    }

    async fn record(&self, connection: &Connection, step: &str, peer: &Peer, refusal: Option<&Refusal>) {
        let (name, failure) = (&connection.name, refusal.map(|refusal| &refusal.failure));
        if let Some(refusal) = refusal {
            tracing::warn!(connection = %name, "the credential's {step} failed: {}", Inert(&refusal.detail));
        }
        let origin = if let Flow::Oauth(oauth) = &connection.credential.flow {
            &oauth.token_url.origin
        } else {
            &peer.origin
        };
        let facts = json!({
            "connection": name, "step": step, "origin": origin.to_string(), "device": peer.device,
            "outcome": failure.map_or("ok", |failure| failure.code.as_str()), "reason": failure.and_then(|failure| failure.reason()),
        });
        if let Err(error) = self.services.audit.note_as(Retention::Routine, "credential", &facts).await {
            tracing::error!(connection = %name, "the credential's {step} is missing from the audit record: {error}");
        }
    }
}
