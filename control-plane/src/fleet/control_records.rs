//! The records on a link other than jobs and results.
//!
//! An RPC is a `propose` or `release` record that the control plane sends, and that the agent responds to.
//! The agent also reports its inventory, and the writes that wait for approval, without being asked.

use std::time::Duration;

use bytes::Bytes;
use legate_protocol::{AgentRecord, Frame, Hello, JobId, Reservation, Waiting};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::links::Link;
use super::outbox::Notice;
use super::{Fleet, LinkId};
use crate::job::Refusal;
use crate::limits;

/// The inventory that one instance reported. The control plane does not verify it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Inventory {
    /// The instance's name.
    pub instance: String,
    /// The inventory as JSON, or null until the instance has sent it.
    pub inventory: Option<Box<RawValue>>,
}

/// A write that waits for approval.
#[derive(Clone, Debug, Serialize, JsonSchema)]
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
    is_approved: bool,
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
        self.pending_rpcs.push((key, sender));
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
        let no_instance = if self.links.is_empty() { Refusal::NotConnected } else { Refusal::Unsupported };
        let capable = self.links.iter_mut().filter(|link| link.has_feature(Hello::PROPOSALS));
        let send_rpc = |link: &mut Link| {
            Ok((link.status.instance.clone(), link.send_rpc(RpcKey::Proposal(name.into()), record)?))
        };
        Some(capable.map(send_rpc).collect::<Result<Vec<_>, _>>()?)
            .filter(|sent| !sent.is_empty())
            .ok_or(no_instance)
    }

    pub(crate) fn forward_signature(&mut self, id: &JobId, record: &Frame) -> Result<RpcResponse, Refusal> {
        let instance =
            self.jobs.get(id).filter(|job| job.wait.is_some()).ok_or(Refusal::NotWaiting)?.instance.clone();
        self.link_of(&instance).ok_or(Refusal::NotConnected)?.send_rpc(RpcKey::Release(id.clone()), record)
    }

    pub(crate) fn inventories(&self) -> Vec<Inventory> {
        let of = |link: &Link| Inventory {
            instance: link.status.instance.clone(),
            inventory: link.inventory.as_ref().map(|json| json.0.clone()),
        };
        self.links.iter().map(of).collect()
    }

    pub(crate) fn waiting(&self) -> Vec<WaitingWrite> {
        self.job_ids(|job| job.wait.is_some()).iter().filter_map(|id| self.waiting_write(id)).collect()
    }

    pub(crate) fn waiting_write(&self, id: &JobId) -> Option<WaitingWrite> {
        let job = self.jobs.get(id)?;
        let wait = job.wait.as_ref().filter(|wait| !wait.is_approved)?;
        Some(WaitingWrite {
            id: id.clone(),
            instance: job.instance.clone(),
            code: wait.code.clone(),
            wait_ms: crate::time::millis(wait.until.saturating_duration_since(Instant::now())),
            challenge: wait.challenge.as_ref().map(|json| json.0.clone()),
        })
    }

    /// Returns when the job's wait for approval ends. The job's timeout does not run until then.
    pub(crate) fn approval_deadline(&self, id: &JobId) -> Option<Instant> {
        Some(self.jobs.get(id)?.wait.as_ref()?.until)
    }

    /// Handles an `inventory`, `waiting`, `proposed` or `released` record, and ignores any other.
    pub(crate) fn handle_record(&mut self, from: LinkId, record: AgentRecord, body: &Bytes) {
        let reserve = || {
            let lease = self.job_bytes.reserve(body.len())?;
            Some(BudgetedJson(serde_json::from_slice(body).ok()?, lease))
        };
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        let key = match &record {
            AgentRecord::Inventory => return link.inventory = reserve(),
            AgentRecord::Waiting(Waiting { id, code, wait_ms }) => {
                let Some(job) = self.jobs.get_mut(id).filter(|job| job.instance == link.status.instance)
                else {
                    return;
                };
                let began = job.wait.take().map_or_else(Instant::now, |earlier| earlier.began);
                let until = (Instant::now() + Duration::from_millis(*wait_ms).min(limits::MAX_APPROVAL_WAIT))
                    .min(began + limits::MAX_APPROVAL_WAIT);
                return job.wait = Some(Wait {
                    code: format!("{code:.64}"),
                    began,
                    until,
                    challenge: reserve(),
                    is_approved: false,
                });
            }
            AgentRecord::Proposed(proposed) => RpcKey::Proposal(proposed.name.clone()),
            AgentRecord::Released(released) => {
                let job = self.jobs.get_mut(&released.id).filter(|job| job.instance == link.status.instance);
                job.and_then(|job| job.wait.as_mut())
                    .into_iter()
                    .for_each(|wait| wait.is_approved |= released.accepted);
                RpcKey::Release(released.id.clone())
            }
            _ => return,
        };
        if let Some(index) = link.pending_rpcs.iter().position(|(sent, _)| *sent == key) {
            link.pending_rpcs.remove(index).1.send(record).ok();
        }
    }
}
