//! Forwards proposals and approvers' signatures to an agent, and reads what the agent has reported.
//!
//! Neither a proposal nor a signature grants anything by itself. The agent checks each one.

use futures_util::future::join_all;
use legate_protocol::{AgentRecord, ApproverSignature, PlaneRecord, Propose, Proposed, SignatureOutcome};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::{Agent, Plane};
use crate::fleet::{Inventory, WaitingWrite};
use crate::job::Refusal;
use crate::limits;
use crate::peers::PeerRequest;

/// One instance's response to a proposal.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Proposal {
    /// The instance that responded.
    pub instance: String,
    /// The instance's response.
    #[serde(flatten)]
    pub response: Proposed,
}

impl Plane {
    /// Proposes the connection `name` to every linked instance, and returns the responses that arrive in
    /// time.
    pub async fn propose(&self, agent_id: &str, name: &str, json: &[u8]) -> Result<Vec<Proposal>, Refusal> {
        let record =
            PlaneRecord::Propose(Propose { name: name.into(), unknown: Default::default() }).encode(json);
        let record =
            record.ok().filter(|_| json.len() <= legate_protocol::MAX_PROPOSAL_BYTES && name.len() <= 64);
        let (record, agent) = (record.ok_or(Refusal::TooLarge)?, self.agent(agent_id).await?);
        self.find_all_links(&agent).await;
        let pending = agent.fleet.lock().propose(name, &record)?;
        let responses = pending.into_iter().map(|(instance, response)| async move {
            match timeout(limits::RPC_TIMEOUT, response).await {
                Ok(Ok(AgentRecord::Proposed(response))) => Some(Proposal { instance, response }),
                _ => None,
            }
        });
        let responses: Vec<_> = join_all(responses).await.into_iter().flatten().collect();
        if responses.is_empty() { Err(Refusal::Unanswered) } else { Ok(responses) }
    }

    /// Returns the inventory of each linked instance. Fails if a replica that holds one of the links cannot be reached.
    pub async fn inventories(&self, agent_id: &str) -> Result<Vec<Inventory>, Refusal> {
        let agent = self.agent(agent_id).await?;
        let mut inventories = agent.fleet.lock().inventories();
        for (holder, _) in self.other_holders(std::slice::from_ref(&agent.id)).await? {
            let asked =
                self.peers().ask::<Vec<_>>(&holder, &PeerRequest::Inventories { agent: agent.name() }).await;
            inventories.extend(asked.map_err(|_| Refusal::Unanswered)?.unwrap_or_default());
        }
        Ok(inventories)
    }

    /// Returns the agent's writes that wait for approval. Those of one replica are listed oldest first.
    pub async fn waiting(&self, agent_id: &str) -> Result<Vec<WaitingWrite>, Refusal> {
        let agent = self.agent(agent_id).await?;
        let elsewhere = self.peers().ask_all::<Vec<_>>(&PeerRequest::Waiting { agent: agent.name() }).await;
        let here = agent.fleet.lock().waiting();
        Ok(here.into_iter().chain(elsewhere.into_iter().flatten()).collect())
    }

    /// Forwards an approver's signature to the instance where the write waits.
    pub async fn forward_signature(
        &self,
        agent_id: &str,
        signature: ApproverSignature,
    ) -> Result<SignatureOutcome, Refusal> {
        let agent = self.agent(agent_id).await?;
        match agent.forward_signature(signature.clone()).await {
            Err(Refusal::NotWaiting) => {
                let outcomes =
                    self.peers().ask_all(&PeerRequest::Release { agent: agent.name(), signature }).await;
                let is_known = |outcome: &Result<_, _>| !matches!(outcome, Err(Refusal::NotWaiting));
                outcomes.into_iter().find(is_known).unwrap_or(Err(Refusal::NotWaiting))
            }
            outcome => outcome,
        }
    }
}

impl Agent {
    /// Forwards an approver's signature for a write that this replica runs.
    pub(crate) async fn forward_signature(
        &self,
        signature: ApproverSignature,
    ) -> Result<SignatureOutcome, Refusal> {
        let id = signature.id.clone();
        let record = PlaneRecord::Release(signature).encode(&[]).map_err(|_| Refusal::TooLarge)?;
        let response = self.fleet.lock().forward_signature(&id, &record)?;
        match timeout(limits::RPC_TIMEOUT, response).await {
            Ok(Ok(AgentRecord::Released(released))) => Ok(released),
            _ => Err(Refusal::Unanswered),
        }
    }
}
