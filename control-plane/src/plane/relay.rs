//! Forwards proposals and approvers' signatures to an agent, and reads what the agent has reported.
//!
//! Neither a proposal nor a signature grants anything by itself. The agent checks each one.

use futures_util::future::join_all;
use legate_protocol::{AgentRecord, ApproverSignature, PlaneRecord, Propose, Proposed, SignatureOutcome};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::Plane;
use crate::fleet::{Inventory, WaitingWrite};
use crate::job::Refusal;
use crate::limits;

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
        let record = record.ok().filter(|_| json.len() <= limits::MAX_RPC_BYTES && name.len() <= 64);
        let pending =
            self.agent(agent_id).await?.fleet.lock().propose(name, &record.ok_or(Refusal::TooLarge)?)?;
        let responses = pending.into_iter().map(|(instance, response)| async move {
            match timeout(limits::RPC_TIMEOUT, response).await {
                Ok(Ok(AgentRecord::Proposed(response))) => Some(Proposal { instance, response }),
                _ => None,
            }
        });
        let responses: Vec<_> = join_all(responses).await.into_iter().flatten().collect();
        if responses.is_empty() { Err(Refusal::Unanswered) } else { Ok(responses) }
    }

    /// Returns the inventory of each linked instance.
    pub async fn inventories(&self, agent_id: &str) -> Result<Vec<Inventory>, Refusal> {
        Ok(self.agent(agent_id).await?.fleet.lock().inventories())
    }

    /// Returns the agent's writes that wait for approval, oldest first.
    pub async fn waiting(&self, agent_id: &str) -> Result<Vec<WaitingWrite>, Refusal> {
        Ok(self.agent(agent_id).await?.fleet.lock().waiting())
    }

    /// Forwards an approver's signature to the instance where the write waits.
    pub async fn forward_signature(
        &self,
        agent_id: &str,
        signature: ApproverSignature,
    ) -> Result<SignatureOutcome, Refusal> {
        let id = signature.id.clone();
        let record = PlaneRecord::Release(signature).encode(&[]).map_err(|_| Refusal::TooLarge)?;
        let response = self.agent(agent_id).await?.fleet.lock().forward_signature(&id, &record)?;
        match timeout(limits::RPC_TIMEOUT, response).await {
            Ok(Ok(AgentRecord::Released(released))) => Ok(released),
            _ => Err(Refusal::Unanswered),
        }
    }
}
