//! The links' side of the fleet: what each is to send, and what its results mean (LEGATE-SEC-012).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use legate_protocol::{AgentRecord, Code, Frame, Hello, JobId, JobResult, Outcome, PublicKey, Sent};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use super::Fleet;
use super::outbox::{Notice, Outbox};
use super::questions::{Held, Subject};
use crate::store::{Fate, LoginId, Receipt};
use crate::{Reply, limits};

/// One linked process of an agent. Its text is the agent's own claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct InstanceStatus {
    /// The name that the instance gave itself.
    pub instance: String,
    /// Its release.
    pub version: String,
    /// How many jobs it runs at once.
    pub capacity: u32,
    /// How many jobs it has been given and has not answered.
    pub running: u32,
    /// What it does beyond `http` jobs.
    pub features: Vec<String>,
    /// The plane keys that it trusts.
    #[schemars(with = "Vec<String>")]
    pub keys: Vec<PublicKey>,
    /// It takes no new jobs.
    pub draining: bool,
    /// Each of its messages is known to be its own. If not, whatever terminates TLS could forge them.
    pub authenticated: bool,
    /// When its link began.
    pub connected_at: jiff::Timestamp,
}

/// Tells one link from an earlier or later one of the same instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LinkId(u64);

pub(super) struct Link {
    pub(super) id: LinkId,
    login: LoginId,
    pub(super) inventory: Option<Held>,
    pub(super) questions: Vec<(Subject, oneshot::Sender<AgentRecord>)>,
    pub(super) status: InstanceStatus,
    pub(super) outbox: Outbox,
    /// The jobs that went out on this link, withdrawn ones too, and whether the ledger has each.
    unanswered: HashMap<JobId, bool>,
}

/// What a link's writer does next.
pub(crate) enum Next {
    Wait,
    Send(Batch),
    /// Send these, and tell the agent to dial again.
    Leave(Vec<Frame>),
    /// The instance has a newer link.
    Replaced,
}

pub(crate) struct Batch {
    pub(crate) records: Vec<Frame>,
    /// Jobs that may leave only once `receipt` says that their route is on the disk, each with
    /// whether it had been sent before.
    pub(crate) writes: Vec<(JobId, Frame, Sent)>,
    pub(crate) receipt: Receipt,
}

impl Fleet {
    /// Takes the place of the instance's earlier link, and queues all that the instance still owes.
    pub(crate) fn attach(
        &mut self,
        hello: Hello,
        login: LoginId,
        authenticated: bool,
        writer: Arc<Notify>,
    ) -> LinkId {
        let Hello { instance, version, capacity, features, keys, draining, .. } = hello;
        if let Some(earlier) = self.link_of(&instance).map(|link| link.id) {
            self.remove_link(earlier);
        }

        let mut outbox = Outbox::new(writer);
        for (_, id) in self.held_cancels.iter().filter(|(owner, _)| *owner == instance) {
            outbox.push_notice(Notice::Cancel(id.clone()));
        }
        self.held_cancels.retain(|(owner, _)| *owner != instance);

        let owed = self.job_ids(|job| job.instance == instance);
        let running = u32::try_from(owed.len()).unwrap_or(u32::MAX);
        owed.into_iter().for_each(|id| outbox.push_job(id));

        self.serial += 1;
        let id = LinkId(self.serial);
        let connected_at = jiff::Timestamp::now();
        let authenticated = authenticated && !self.exposed.contains(&login);
        let status = InstanceStatus {
            instance,
            version,
            capacity,
            running,
            features,
            keys,
            draining,
            authenticated,
            connected_at,
        };
        self.links.push(Link {
            id,
            login,
            status,
            outbox,
            unanswered: HashMap::new(),
            inventory: None,
            questions: Vec::new(),
        });
        self.rescue_all();
        id
    }

    /// The login's key has crossed the network, so none of its links is authenticated from now on.
    pub(crate) fn distrust(&mut self, login: LoginId) {
        self.exposed.insert(login);
        for link in self.links.iter_mut().filter(|link| link.login == login && link.status.authenticated) {
            link.status.authenticated = false;
            // The agent learns this from its next welcome.
            link.outbox.push_notice(Notice::Reconnect);
        }
    }

    pub(crate) fn detach(&mut self, id: LinkId) {
        if self.remove_link(id).is_some() {
            self.last_unlinked = Some(Instant::now());
            self.rescue_all();
        }
    }

    /// The link's instance will not be let back in, so nobody need wait for it.
    pub(crate) fn expel(&mut self, id: LinkId) {
        let Some(instance) = self.remove_link(id) else { return };
        self.rescue_all();
        for id in self.job_ids(|job| job.instance == instance) {
            self.withdraw(&id, Code::Cancelled, "revoked");
        }
    }

    /// Returns its instance.
    fn remove_link(&mut self, id: LinkId) -> Option<String> {
        let Link { status, outbox, .. } =
            self.links.remove(self.links.iter().position(|link| link.id == id)?);
        outbox.wake_writer();
        for job in outbox.into_cancels() {
            self.hold_cancel(status.instance.clone(), job);
        }
        Some(status.instance)
    }

    /// Whether the instance has work enough for the link's next jobs to wait for more.
    pub(crate) fn may_gather(&self, id: LinkId) -> bool {
        let is_busy =
            |link: &Link| link.unanswered.len() >= limits::BUSY_JOBS.max(link.outbox.waiting_jobs());
        self.links.iter().any(|link| link.id == id && is_busy(link))
    }

    pub(crate) fn next_for(&mut self, id: LinkId) -> Next {
        let Some(link) = self.links.iter_mut().find(|link| link.id == id) else { return Next::Replaced };
        let mut records = link.outbox.take_notices();
        if self.closed {
            return Next::Leave(records);
        }
        let (mut writes, mut routes) = (Vec::new(), Vec::new());
        let taken = link.outbox.take_jobs(|id| self.jobs.get(id).map_or(0, |job| job.frame.as_bytes().len()));
        if records.is_empty() && taken.is_empty() {
            return Next::Wait;
        }
        for id in taken {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            let before = std::mem::replace(&mut job.sent, Sent::Maybe);
            // Its caller has come back. A second copy could run after the first has said `no`.
            if link.unanswered.contains_key(&id) {
                continue;
            }
            let stamp = (job.is_tracked && job.home.is_none()).then(|| job.stamp.clone());
            link.unanswered.insert(id.clone(), stamp.is_some());
            match stamp {
                Some(stamp) => {
                    writes.push((id.clone(), job.frame.clone(), before));
                    routes.push((id, Fate::Routed(stamp)));
                }
                None => records.push(job.frame.clone()),
            }
        }
        let instance = link.status.instance.clone();
        let receipt = self.ledger.note(routes.into_iter().map(|(id, fate)| self.entry(&id, &instance, fate)));
        Next::Send(Batch { records, writes, receipt })
    }

    /// Ends a write of a batch whose routes could not be recorded, and that therefore never left.
    pub(crate) fn refuse_unrecorded(&mut self, from: LinkId, id: &JobId, before: Sent) {
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        link.unanswered.remove(id);
        if let Some(job) = self.jobs.get_mut(id).filter(|job| job.instance == link.status.instance) {
            job.sent = before;
            self.withdraw(id, Code::Internal, "storage");
        }
    }

    /// Passes a result to its caller, if the job went to the instance that `from` now serves.
    ///
    /// A replaced link is not heard: its `sent: "no"` could be undone by the copy on the new link.
    pub(crate) fn settle(&mut self, from: LinkId, result: JobResult, body: Bytes) {
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        let is_in_ledger = link.unanswered.remove(&result.id) == Some(true);
        let is_authentic = link.status.authenticated;
        let fate =
            fate_of(&result).filter(|fate| matches!(fate, Fate::Answered) || is_in_ledger && is_authentic);
        let JobResult { id, kept, mut outcome } = result;
        // Also when the caller has gone: the agent would hold the result, and its drain would wait.
        if kept {
            link.outbox.push_notice(Notice::Ack(id.clone()));
        }
        link.status.draining |= matches!(&outcome, Outcome::Failed { error } if error.code == Code::Draining);
        let instance = link.status.instance.clone();
        self.ledger.note(fate.map(|fate| self.entry(&id, &instance, fate)));

        let Some(job) = self.jobs.get(&id).filter(|job| job.instance == instance) else { return };
        // A relay could have taken `kept` away, or made up a failure that has the caller ask again.
        let is_success = matches!(&outcome, Outcome::Answered { http, .. } if http.status < 400);
        let mut may_have_written = kept || !is_authentic && !is_success;
        if let Outcome::Failed { error } = &mut outcome {
            let (has_failed_over, is_write) = (job.home.is_some(), !job.may_fail_over);
            if self.move_after(&id, error, is_authentic).is_some() {
                return;
            }
            if has_failed_over || is_write && !is_authentic {
                error.sent = error.sent.max(Sent::Maybe);
            }
            // After any other failure, the result of a write would have been kept.
            let is_unclassed =
                has_failed_over || matches!(error.code, Code::Duplicate | Code::Expired | Code::Internal);
            may_have_written |= is_unclassed && error.sent != Sent::No;
        }
        if let Some(job) = self.remove_job(&id) {
            self.reply(job, Reply { id, outcome, body }, may_have_written);
        }
    }

    pub(crate) fn mark_draining(&mut self, id: LinkId) {
        if let Some(link) = self.links.iter_mut().find(|link| link.id == id) {
            link.status.draining = true;
        }
    }

    /// Whether the agent has let too much pile up unread or unanswered.
    pub(crate) fn has_overflowed(&self, id: LinkId) -> bool {
        let is_full = |link: &Link| link.outbox.overflowed() || link.unanswered.len() > limits::LINK_NOTICES;
        self.links.iter().any(|link| link.id == id && is_full(link))
    }
}

/// Only the result of a write is kept.
fn fate_of(result: &JobResult) -> Option<Fate> {
    match &result.outcome {
        Outcome::Answered { .. } => Some(if result.kept { Fate::Answered } else { Fate::Free }),
        Outcome::Failed { error } => match error.sent {
            Sent::No => Some(Fate::Free),
            Sent::Yes if result.kept || error.code == Code::Duplicate => Some(Fate::Answered),
            Sent::Yes | Sent::Maybe => None,
        },
    }
}
