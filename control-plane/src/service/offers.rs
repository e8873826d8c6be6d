//! Keeping each connection up with what its agent says of it. What was last said stands while the agent is away.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use legate_protocol::ProposalStatus;
use serde::Deserialize;
use serde_json::json;

use super::Service;
use crate::plane::Agent;
use crate::store::{Approval, Connection, Fault, Offer};
use crate::{Inventory, Proposal};

#[derive(Deserialize)]
struct Listed {
    connections: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    offer: Offer,
}

pub(super) async fn keep_following(service: &Service) {
    loop {
        for agent in service.plane.changed_inventories().await {
            let own = service.clone();
            service.spawn(async move { follow(&own, &agent).await });
        }
    }
}

/// The most favourable of the instances' answers.
pub(crate) fn approval_of(answers: &[Proposal]) -> Approval {
    let approval = |proposal: &Proposal| match proposal.answer.status {
        ProposalStatus::Approved => Approval::Approved,
        ProposalStatus::Pending => Approval::Pending,
        ProposalStatus::Revoked => Approval::Revoked,
        ProposalStatus::Rejected => Approval::Rejected,
        ProposalStatus::Refused => Approval::Missing,
    };
    answers.iter().map(approval).min().unwrap_or_default()
}

pub(crate) async fn follow(service: &Service, agent: &Arc<Agent>) -> Result<(), Fault> {
    let _turn = agent.offers.1.lock().await;
    agent.offers.0.store(false, Ordering::Release);
    let id = agent.id.to_string();
    let connections = service
        .plane
        .reader()
        .read_as(&agent.account, move |owned| owned.find::<Connection>("agent", &id))
        .await?;
    if connections.is_empty() {
        return Ok(());
    }
    let inventories = agent.fleet.lock().inventories();
    let instances =
        tokio::task::spawn_blocking(move || inventories.iter().filter_map(offers_in).collect::<Vec<_>>())
            .await
            .unwrap_or_default();

    let mut changed = Vec::new();
    for connection in connections.into_iter().filter(|_| !instances.is_empty()) {
        let offers: Vec<_> =
            instances.iter().filter_map(|offers| offers.get(&connection.name_on_agent)).collect();
        let mut offer = merge(&offers);
        let terms = connection
            .terms
            .as_ref()
            .filter(|_| connection.offer.status == Approval::Pending && offers.len() < instances.len());
        // A new replica has not seen the proposal, or the admin has turned it down. Asking again shows which.
        if let Some(terms) = terms {
            let answers = service
                .plane
                .propose(agent.id.as_str(), &connection.name_on_agent, json!(terms).to_string().as_bytes())
                .await;
            offer.status = match answers.as_deref().map(approval_of) {
                _ if offer.status == Approval::Approved => Approval::Approved,
                Ok(Approval::Missing) | Err(_) => Approval::Pending,
                Ok(status) => status,
            };
            if offer.status == Approval::Pending {
                offer.pending = offer.pending.or_else(|| connection.offer.pending.clone());
            }
        } else if offers.is_empty() && connection.offer.status == Approval::Rejected {
            continue;
        }
        changed.extend((offer != connection.offer).then_some((connection.id, offer)));
    }
    if changed.is_empty() {
        return Ok(());
    }
    let save = move |owned: &crate::store::Owned<'_>| {
        for (id, offer) in changed {
            owned
                .get::<Connection>(&id)?
                .into_iter()
                .try_for_each(|connection| owned.put(&Connection { offer: offer.clone(), ..connection }))?;
        }
        Ok(())
    };
    service.plane.writer().write_as(&agent.account, save).await
}

fn offers_in(inventory: &Inventory) -> Option<HashMap<String, Offer>> {
    let listed: Listed = serde_json::from_str(inventory.inventory.as_ref()?.get()).ok()?;
    Some(listed.connections.into_iter().map(|Named { name, offer }| (name, offer)).collect())
}

/// While replicas differ, an action counts as unattended if it is so on any.
fn merge(offers: &[&Offer]) -> Offer {
    let mut merged =
        offers.iter().min_by_key(|offer| offer.status).map(|offer| (*offer).clone()).unwrap_or_default();
    for action in &mut merged.actions {
        action.unattended =
            offers.iter().filter_map(|offer| offer.action(&action.name)).any(|other| other.unattended);
    }
    merged
}
