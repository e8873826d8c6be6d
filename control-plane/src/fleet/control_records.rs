//! The records on a link other than jobs and results.
//!
//! An RPC is a `propose` or `release` record that the control plane sends, and that the agent responds to.
//! The agent also reports its inventory, and the writes that wait for approval, without being asked.

use std::time::Duration;

use bytes::Bytes;
use legate_protocol::{AgentRecord, Budget, Frame, Hello, JobId, Reservation, Waiting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::links::{Link, LinkState};
use super::outbox::Notice;
use super::{Fleet, LinkId};
use crate::job::Refusal;
use crate::limits;
use crate::store::ReplicaId;

/// The inventory that one instance reported. The control plane does not verify it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Inventory {
    /// The instance's name.
    pub instance: String,
    /// The inventory as JSON, or null until the instance has sent it.
    pub inventory: Option<Box<RawValue>>,
}

/// A write that waits for approval.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WaitingWrite {
    /// The job's id.
    pub id: JobId,
    /// The instance where the write waits.
    pub instance: String,
    /// The code to give to `legate confirms allow` on that instance.
    pub code: String,
    /// How much longer the write will wait, in milliseconds.
    pub wait_ms: u64,
    /// The input for `legate confirms sign`, if the connection has approvers.
    pub challenge: Option<Box<RawValue>>,
}

/// JSON from an agent. It counts against the agent's memory budget until it is dropped.
pub(super) struct BudgetedJson(Box<RawValue>, #[expect(dead_code, reason = "held for its drop")] Reservation);

pub(super) struct Wait {
    code: String,
    began: Instant,
    until: Instant,
    challenge: Option<BudgetedJson>,
    pub(super) is_approved: bool,
    /// The link on which the wait was last reported.
    pub(super) link: LinkId,
}

impl BudgetedJson {
    fn new(json: &[u8], budget: &Budget) -> Option<Self> {
        let memory = budget.reserve(json.len())?;
        Some(Self(serde_json::from_slice(json).ok()?, memory))
    }
}

impl Wait {
    pub(super) fn new(
        record: &Waiting,
        earlier: Option<Self>,
        link: LinkId,
        challenge: &[u8],
        budget: &Budget,
    ) -> Self {
        let began = earlier.map_or_else(Instant::now, |earlier| earlier.began);
        let until = (Instant::now() + Duration::from_millis(record.wait_ms).min(limits::MAX_APPROVAL_WAIT))
            .min(began + limits::MAX_APPROVAL_WAIT);
        let (code, challenge) = (format!("{:.64}", record.code), BudgetedJson::new(challenge, budget));
        Self { code, began, until, challenge, is_approved: false, link }
    }

    /// Returns the `waiting` record and its body, as the agent would send them now.
    pub(super) fn to_record(&self, id: &JobId) -> (AgentRecord, String) {
        let record = Waiting { id: id.clone(), code: self.code.clone(), wait_ms: self.millis_left() };
        (AgentRecord::Waiting(record), self.challenge.iter().map(|json| json.0.get()).collect())
    }

    fn millis_left(&self) -> u64 {
        crate::time::millis(self.until.saturating_duration_since(Instant::now()))
    }
}

pub(super) struct PendingRpc {
    pub(super) key: RpcKey,
    pub(super) caller: RpcCaller,
}

pub(super) enum RpcCaller {
    Local(oneshot::Sender<AgentRecord>),
    Replica(ReplicaId),
}

/// Matches an agent's response to the RPC that it belongs to.
#[derive(PartialEq, Eq)]
pub(super) enum RpcKey {
    Proposal(String),
    Release(JobId),
}

pub(crate) type RpcResponse = oneshot::Receiver<AgentRecord>;

impl Link {
    fn send_rpc(&mut self, key: RpcKey, record: &Frame) -> Result<RpcResponse, Refusal> {
        if self.pending_rpcs.len() >= limits::MAX_LINK_RPCS {
            return Err(Refusal::NoRoom);
        }
        let (sender, response) = oneshot::channel();
        self.pending_rpcs.push(PendingRpc { key, caller: RpcCaller::Local(sender) });
        self.outbox.push_notice(Notice::Rpc(record.clone()));
        Ok(response)
    }

    pub(super) fn has_feature(&self, feature: &str) -> bool {
        self.status.features.iter().any(|has| has == feature)
    }
}

impl Fleet {
    /// Sends a proposal to every instance, because the agent's admin may review it on any of them.
    pub(crate) fn propose(
        &mut self,
        name: &str,
        record: &Frame,
    ) -> Result<Vec<(String, RpcResponse)>, Refusal> {
        let no_instance =
            if self.current_links().next().is_none() { Refusal::NotConnected } else { Refusal::Unsupported };
        let capable = self
            .links
            .iter_mut()
            .filter(|link| link.state != LinkState::Retired && link.has_feature(Hello::PROPOSALS));
        let send_rpc = |link: &mut Link| {
            Ok((link.status.instance.clone(), link.send_rpc(RpcKey::Proposal(name.into()), record)?))
        };
        Some(capable.map(send_rpc).collect::<Result<Vec<_>, Refusal>>()?)
            .filter(|sent| !sent.is_empty())
            .ok_or(no_instance)
    }

    pub(crate) fn forward_signature(&mut self, id: &JobId, record: &Frame) -> Result<RpcResponse, Refusal> {
        let job = self.jobs.get(id).filter(|job| job.wait.is_some() && job.cancel_reason.is_none());
        job.ok_or(Refusal::NotWaiting)?
            .link
            .and_then(|link| self.link_mut(link))
            .ok_or(Refusal::NotConnected)?
            .send_rpc(RpcKey::Release(id.clone()), record)
    }

    pub(crate) fn is_authenticated(&mut self, link: LinkId) -> bool {
        self.link_mut(link).is_some_and(|link| link.status.authenticated)
    }

    /// Sends a record that gets no response, if the link is still open.
    pub(crate) fn send_on(&mut self, link: LinkId, record: Frame) {
        if let Some(link) = self.link_mut(link) {
            link.outbox.push_notice(Notice::Rpc(record));
        }
    }

    /// Returns the inventories of the instances whose link this replica holds.
    pub(crate) fn inventories(&self) -> Vec<Inventory> {
        let of = |link: &Link| Inventory {
            instance: link.status.instance.clone(),
            inventory: link.inventory.as_ref().map(|json| json.0.clone()),
        };
        self.current_links().filter(|link| link.holder.is_none()).map(of).collect()
    }

    pub(crate) fn waiting(&self) -> Vec<WaitingWrite> {
        self.job_ids(|job| job.wait.is_some()).iter().filter_map(|id| self.waiting_write(id)).collect()
    }

    pub(crate) fn waiting_write(&self, id: &JobId) -> Option<WaitingWrite> {
        let job = self.jobs.get(id)?;
        let wait = job.wait.as_ref().filter(|wait| !wait.is_approved && job.cancel_reason.is_none())?;
        Some(WaitingWrite {
            id: id.clone(),
            instance: job.instance.clone(),
            code: wait.code.clone(),
            wait_ms: wait.millis_left(),
            challenge: wait.challenge.as_ref().map(|json| json.0.clone()),
        })
    }

    /// Returns when the job's wait for approval ends. The job's timeout does not run until then.
    pub(crate) fn approval_deadline(&self, id: &JobId) -> Option<Instant> {
        Some(self.jobs.get(id)?.wait.as_ref()?.until)
    }

    /// Handles an `inventory`, `waiting`, `proposed` or `released` record, and ignores any other.
    pub(super) fn handle_record(&mut self, from: LinkId, record: AgentRecord, body: &Bytes) {
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        let key = match &record {
            AgentRecord::Inventory => {
                link.inventory = None;
                return link.inventory = BudgetedJson::new(body, &self.job_bytes);
            }
            AgentRecord::Waiting(waiting) => {
                if let Some(job) = self.jobs.get_mut(&waiting.id).filter(|job| job.link == Some(from)) {
                    job.wait = Some(Wait::new(waiting, job.wait.take(), from, body, &self.job_bytes));
                }
                return;
            }
            AgentRecord::Proposed(proposed) => RpcKey::Proposal(proposed.name.clone()),
            AgentRecord::Released(released) => {
                let own = self
                    .jobs
                    .get_mut(&released.id)
                    .filter(|job| job.link == Some(from))
                    .map(|job| &mut job.wait);
                let forwarded = link.unanswered.get_mut(&released.id).map(|job| &mut job.wait);
                own.into_iter()
                    .chain(forwarded)
                    .flatten()
                    .for_each(|wait| wait.is_approved |= released.accepted);
                RpcKey::Release(released.id.clone())
            }
            _ => return,
        };
        let Some(index) = link.pending_rpcs.iter().position(|rpc| rpc.key == key) else { return };
        match link.pending_rpcs.remove(index).caller {
            RpcCaller::Local(caller) => _ = caller.send(record),
            RpcCaller::Replica(origin) => link.tell_origin(&origin, &record, &[]),
        }
    }
}
