//! Runs a request from the gateway: checks the grant, sends the job and adds a history entry (LEGATE-SEC-023).
//!
//! The grant and the token are watched for as long as the request is open.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use legate_allowlist::Path;
use legate_protocol::{Hello, Sent, StreamHead};
use tokio::time::timeout;

use super::calls::{check_usable, record_outcome};
use super::entitlements::Entitlements;
use super::{AccountWatch, Caller, Denial, ServiceError};
use crate::fleet::{Completion, WriteRisk};
use crate::job::Request;
use crate::plane::{Agent, ResponseSink, Upload};
use crate::store::{Connection, Grant, HistoryEntry, HistoryKind};

/// An open request's token is looked up this often even if nothing has changed, in case a clock has been set.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The history keeps this many characters of a path.
const MAX_PATH_CHARS: usize = 256;

/// The parts of a request that a grant must cover.
#[derive(Clone)]
pub(crate) struct Target {
    /// The connection's name in the caller's account.
    pub(crate) connection: String,
    pub(crate) method: String,
    pub(crate) path: Path,
}

/// Proof that a grant covered a request when it arrived.
pub(crate) struct Authorized {
    caller: Arc<Caller>,
    agent: Arc<Agent>,
    target: Target,
    grant: Grant,
    connection: ConnectionSummary,
    watch: AccountWatch,
}

/// An open request keeps only these parts of its connection, whose inventory can be large.
struct ConnectionSummary {
    id: String,
    name_on_agent: String,
    /// Whether the agent may run a request with this method as a write, without asking a person.
    writes_unattended: bool,
}

pub(crate) async fn authorize(caller: &Arc<Caller>, target: Target) -> Result<Authorized, ServiceError> {
    // The version is taken before the grant is read, so that no withdrawal can fall between the two.
    let version = caller.token_check.lock().account_version;
    let watch = caller.service.watch_account(&caller.token.account, Some(version));
    let entitlements = caller.entitlements().await?;
    let (grant, agent, connection) = resolve(&target, &caller.consumer, &entitlements)?;
    let agent = caller.agent(agent).await?;
    caller.service.plane.find_links(&agent).await;
    Ok(Authorized { caller: caller.clone(), agent, target, grant: grant.clone(), connection, watch })
}

/// Returns the grant, the agent's id and the connection.
fn resolve<'a>(
    target: &Target,
    consumer: &str,
    entitlements: &'a Entitlements,
) -> Result<(&'a Grant, &'a str, ConnectionSummary), ServiceError> {
    let granted = entitlements.for_request(&target.connection, &target.method, &target.path);
    let granted = granted.ok_or(ServiceError::Denied(Denial::RequestNotGranted))?;
    check_usable(granted.connection)?;
    if let Some(sources) =
        granted.sends_out(&target.method).then(|| entitlements.unsafe_combination()).flatten()
    {
        return Err(ServiceError::Denied(Denial::UnsafeCombination { consumer: consumer.into(), sources }));
    }
    let Connection { id, name_on_agent, inventory, .. } = granted.connection;
    Ok((
        granted.grant,
        &granted.connection.agent,
        ConnectionSummary {
            id: id.clone(),
            name_on_agent: name_on_agent.clone(),
            writes_unattended: inventory.writes_unattended(&target.method),
        },
    ))
}

impl Authorized {
    /// The request's history entry. All attempts with one `Idempotency-Key` get the same id.
    pub(crate) fn history_entry(&self) -> HistoryEntry {
        let action = format!("{} {:.MAX_PATH_CHARS$}", self.target.method, self.target.path.as_str());
        self.caller.history_entry(HistoryKind::Gateway, &self.connection.id, &action)
    }

    /// Whether the connection's agent can stream. An agent that is not linked is given the benefit of the doubt.
    pub(crate) fn agent_streams(&self) -> bool {
        let instances = self.agent.fleet.lock().instances();
        instances.is_empty()
            || instances.iter().any(|instance| instance.features.iter().any(|has| has == Hello::STREAMS))
    }

    /// Runs the request, which is cancelled if `caller_gone` resolves. See [`Plane::run_streamed`].
    ///
    /// [`Plane::run_streamed`]: crate::plane::Plane::run_streamed
    pub(crate) async fn run(
        &mut self,
        mut request: Request,
        upload: Option<&mut Upload>,
        sink: &mut impl ResponseSink,
        caller_gone: impl Future<Output = ()>,
    ) -> Result<Completion, ServiceError> {
        let (caller, mut entry) = (self.caller.clone(), self.history_entry());
        let (agent, is_write) = (self.agent.clone(), !request.looks_like_a_read());
        (request.connection, request.consumer) =
            (Some(self.connection.name_on_agent.clone()), caller.consumer.clone());
        (request.traceparent, entry.outcome) = (caller.traceparent.clone(), HistoryEntry::RUNNING.into());
        if is_write {
            (request.id, entry.job) = (entry.id.clone().try_into().ok(), Some(entry.id.clone()));
            caller.save_history(&entry).await?;
        }
        let stop = async {
            tokio::select! {
                () = caller_gone => "caller",
                () = self.withdrawn() => "withdrawn",
            }
        };
        let mut sink = HistorySink { sink, caller: &caller, entry: &mut entry };
        let ended = caller.service.plane.run_streamed(&agent, request, upload, &mut sink, stop).await;
        let mut ended = ended.map_err(ServiceError::from);
        if let Ok(Completion { write_risk: risk @ WriteRisk::Unclassified, .. }) = &mut ended
            && self.connection.writes_unattended
        {
            *risk = WriteRisk::MayHaveWritten;
        }

        caller.account.pace.count(ended.as_ref().map_or(0, |ended| ended.reply.body.len() as u64));
        record_outcome(&mut entry, ended.as_ref().map(|ended| &ended.reply), &caller.service);
        // A failure to save is ignored, so that reads keep working on a full disk. The caller of a read does not
        // wait for the disk either, but its request counts as open until then. This bounds the queue of entries.
        let (commit, open_request) = (caller.save_history(&entry), caller.clone());
        let saving = caller.service.spawn(commit.map(move |_| drop(open_request)));
        if is_write {
            saving.await.ok();
        }
        ended
    }

    /// Whether the token is still active, and a grant still covers the request. Ask this after any wait.
    pub(crate) async fn still_holds(&mut self) -> bool {
        // A write cannot be taken back, so it does not rely on a lookup that a revocation may have just overtaken.
        let is_read = matches!(self.target.method.as_str(), "GET" | "HEAD");
        (is_read || self.caller.check_token().await.is_ok()) && self.check().await.is_ok()
    }

    /// Resolves when the token has ended, or no grant covers the request any more.
    async fn withdrawn(&mut self) {
        loop {
            let left =
                self.grant.expires_at.min(self.caller.token.expires_at).duration_since(self.caller.now());
            let left =
                Duration::try_from(left).unwrap_or_default().clamp(Duration::from_millis(10), CHECK_INTERVAL);
            let has_changed = timeout(left, self.watch.access_changed()).await.is_ok();
            match async { self.caller.check_token().await.and(self.check().await) }.await {
                Ok(()) => {}
                // A restart of the database need not cut every stream. The watch reports an outage that lasts.
                Err(ServiceError::Storage) if !has_changed && self.caller.now() < self.grant.expires_at => {}
                Err(_) => return,
            }
        }
    }

    /// If the request's grant has ended, another grant may cover the request, as after a renewal.
    async fn check(&mut self) -> Result<(), ServiceError> {
        let entitlements = self.caller.entitlements().await?;
        if !entitlements.can_use(&self.grant) {
            self.grant = resolve(&self.target, &self.caller.consumer, &entitlements)?.0.clone();
        }
        Ok(())
    }
}

/// Shows a stream in the history while it is open.
struct HistorySink<'a, S> {
    sink: &'a mut S,
    caller: &'a Caller,
    entry: &'a mut HistoryEntry,
}

impl<S: ResponseSink> ResponseSink for HistorySink<'_, S> {
    fn head(&mut self, head: &StreamHead) {
        self.sink.head(head);
        let entry = &mut *self.entry;
        (entry.status, entry.sent, entry.job) =
            (Some(head.http.status), Some(Sent::Yes), Some(head.id.to_string()));
        // Entries keep their order, so the first event need not wait for the disk.
        drop(self.caller.save_history(entry));
    }

    async fn piece(&mut self, piece: Bytes) {
        self.caller.account.pace.body(piece.len() as u64).await;
        self.sink.piece(piece).await;
    }
}
