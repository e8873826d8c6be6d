//! What passes on a link besides jobs: proposals, releases, inventories and word of waiting writes.

use std::time::{Duration, Instant};

use bytes::Bytes;
use legate_protocol::{AgentRecord, Frame, Hello, JobId, Lease, Waiting};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::links::Link;
use super::outbox::Notice;
use super::{Fleet, LinkId};
use crate::{Refusal, limits};

/// What one instance says that it offers. It is the agent's own claim.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Inventory {
    /// The instance.
    pub instance: String,
    /// Its JSON, once it has come.
    pub inventory: Option<Box<RawValue>>,
}

/// A write that waits for a person.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct WaitingWrite {
    /// The job.
    pub id: JobId,
    /// The instance whose admin can allow it.
    pub instance: String,
    /// What `legate confirms allow` takes there.
    pub code: String,
    /// How much longer it waits.
    pub wait_ms: u64,
    /// What `legate confirms sign` takes, if the connection has approvers.
    pub challenge: Option<Box<RawValue>>,
}

/// JSON from an agent, which counts against its bytes.
pub(super) struct Held(Box<RawValue>, #[expect(dead_code, reason = "held for its drop")] Lease);

pub(super) struct Wait {
    code: String,
    began: Instant,
    until: Instant,
    challenge: Option<Held>,
    is_released: bool,
}

/// What an answer must be about.
#[derive(PartialEq, Eq)]
pub(super) enum Subject {
    Proposal(String),
    Release(JobId),
}

pub(crate) type Answer = oneshot::Receiver<AgentRecord>;

impl Link {
    fn ask(&mut self, subject: Subject, question: &Frame) -> Result<Answer, Refusal> {
        if self.questions.len() >= limits::LINK_QUESTIONS {
            return Err(Refusal::NoRoom);
        }
        let (asker, answer) = oneshot::channel();
        self.questions.push((subject, asker));
        self.outbox.push_notice(Notice::Question(question.clone()));
        Ok(answer)
    }

    pub(super) fn has_feature(&self, feature: &str) -> bool {
        self.status.features.iter().any(|has| has == feature)
    }
}

impl Fleet {
    /// Asks every instance, since its admin may be at any of them.
    pub(crate) fn propose(&mut self, name: &str, record: &Frame) -> Result<Vec<(String, Answer)>, Refusal> {
        let nobody = if self.links.is_empty() { Refusal::NotConnected } else { Refusal::Unsupported };
        let able = self.links.iter_mut().filter(|link| link.has_feature(Hello::PROPOSALS));
        let ask = |link: &mut Link| {
            Ok((link.status.instance.clone(), link.ask(Subject::Proposal(name.into()), record)?))
        };
        Some(able.map(ask).collect::<Result<Vec<_>, _>>()?).filter(|asked| !asked.is_empty()).ok_or(nobody)
    }

    pub(crate) fn release(&mut self, id: &JobId, record: &Frame) -> Result<Answer, Refusal> {
        let instance =
            self.jobs.get(id).filter(|job| job.wait.is_some()).ok_or(Refusal::NotWaiting)?.instance.clone();
        self.link_of(&instance).ok_or(Refusal::NotConnected)?.ask(Subject::Release(id.clone()), record)
    }

    pub(crate) fn inventories(&self) -> Vec<Inventory> {
        let of = |link: &Link| Inventory {
            instance: link.status.instance.clone(),
            inventory: link.inventory.as_ref().map(|held| held.0.clone()),
        };
        self.links.iter().map(of).collect()
    }

    pub(crate) fn waiting(&self) -> Vec<WaitingWrite> {
        self.job_ids(|job| job.wait.is_some()).iter().filter_map(|id| self.wait_of(id)).collect()
    }

    pub(crate) fn wait_of(&self, id: &JobId) -> Option<WaitingWrite> {
        let job = self.jobs.get(id)?;
        let wait = job.wait.as_ref().filter(|wait| !wait.is_released)?;
        Some(WaitingWrite {
            id: id.clone(),
            instance: job.instance.clone(),
            code: wait.code.clone(),
            wait_ms: crate::job::millis(wait.until.saturating_duration_since(Instant::now())),
            challenge: wait.challenge.as_ref().map(|held| held.0.clone()),
        })
    }

    /// Until when the job's own clock may stand still.
    pub(crate) fn waits_until(&self, id: &JobId) -> Option<Instant> {
        Some(self.jobs.get(id)?.wait.as_ref()?.until)
    }

    /// Takes any record of the agent that is not about a result or the link itself.
    pub(crate) fn hear(&mut self, from: LinkId, record: AgentRecord, body: &Bytes) {
        let hold = || {
            let lease = self.job_bytes.lease(body.len())?;
            Some(Held(serde_json::from_slice(body).ok()?, lease))
        };
        let Some(link) = self.links.iter_mut().find(|link| link.id == from) else { return };
        let subject = match &record {
            AgentRecord::Inventory => return link.inventory = hold(),
            AgentRecord::Waiting(Waiting { id, code, wait_ms }) => {
                let Some(job) = self.jobs.get_mut(id).filter(|job| job.instance == link.status.instance)
                else {
                    return;
                };
                let began = job.wait.take().map_or_else(Instant::now, |earlier| earlier.began);
                let until = (Instant::now() + Duration::from_millis(*wait_ms).min(limits::LONGEST_WAIT))
                    .min(began + limits::LONGEST_WAIT);
                return job.wait = Some(Wait {
                    code: format!("{code:.64}"),
                    began,
                    until,
                    challenge: hold(),
                    is_released: false,
                });
            }
            AgentRecord::Proposed(proposed) => Subject::Proposal(proposed.name.clone()),
            AgentRecord::Released(released) => {
                let job = self.jobs.get_mut(&released.id).filter(|job| job.instance == link.status.instance);
                job.and_then(|job| job.wait.as_mut())
                    .into_iter()
                    .for_each(|wait| wait.is_released |= released.accepted);
                Subject::Release(released.id.clone())
            }
            _ => return,
        };
        if let Some(index) = link.questions.iter().position(|(asked, _)| *asked == subject) {
            link.questions.remove(index).1.send(record).ok();
        }
    }
}
