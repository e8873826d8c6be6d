//! Proposing connections to an agent, and carrying approvers' signatures. Neither grants anything here.

use futures_util::future::join_all;
use legate_protocol::{AgentRecord, PlaneRecord, Propose, Proposed, Release, Released};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use crate::{Inventory, Plane, Refusal, WaitingWrite, limits};

/// What one instance made of a proposal.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Proposal {
    /// The instance.
    pub instance: String,
    /// Its answer.
    #[serde(flatten)]
    pub answer: Proposed,
}

impl Plane {
    /// Suggests the connection `name` to every linked instance, and returns the answers that come.
    pub async fn propose(&self, agent_id: &str, name: &str, json: &[u8]) -> Result<Vec<Proposal>, Refusal> {
        let record =
            PlaneRecord::Propose(Propose { name: name.into(), unknown: Default::default() }).encode(json);
        let record = record.ok().filter(|_| json.len() <= limits::QUESTION_BYTES && name.len() <= 64);
        let asked =
            self.agent(agent_id).await?.fleet.lock().propose(name, &record.ok_or(Refusal::TooLarge)?)?;
        let answers = asked.into_iter().map(|(instance, answer)| async move {
            match timeout(limits::QUESTION_TIME, answer).await {
                Ok(Ok(AgentRecord::Proposed(answer))) => Some(Proposal { instance, answer }),
                _ => None,
            }
        });
        let answers: Vec<_> = join_all(answers).await.into_iter().flatten().collect();
        if answers.is_empty() { Err(Refusal::Unanswered) } else { Ok(answers) }
    }

    /// What each linked instance offers.
    pub async fn inventories(&self, agent_id: &str) -> Result<Vec<Inventory>, Refusal> {
        Ok(self.agent(agent_id).await?.fleet.lock().inventories())
    }

    /// The running jobs that the agent has put to a person, oldest first.
    pub async fn waiting(&self, agent_id: &str) -> Result<Vec<WaitingWrite>, Refusal> {
        Ok(self.agent(agent_id).await?.fleet.lock().waiting())
    }

    /// Carries an approver's signature to the instance where the write waits.
    pub async fn release(&self, agent_id: &str, release: Release) -> Result<Released, Refusal> {
        let id = release.id.clone();
        let record = PlaneRecord::Release(release).encode(&[]).map_err(|_| Refusal::TooLarge)?;
        let answer = self.agent(agent_id).await?.fleet.lock().release(&id, &record)?;
        match timeout(limits::QUESTION_TIME, answer).await {
            Ok(Ok(AgentRecord::Released(released))) => Ok(released),
            _ => Err(Refusal::Unanswered),
        }
    }
}
