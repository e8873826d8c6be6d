//! What the platform may know of the connections: no address, and no reference (LEGATE-SEC-008).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::catalogue::{Proposals, Staged};
use legate_executor::Executor;
use legate_policy::{Class, Connection, Grant, Paused, Policy, Protocol};
use legate_protocol::{AgentRecord, Frame, MAX_MESSAGE_BYTES};
use legate_state::StateDir;
use serde_json::{Value, json};

use crate::daemon::Agent;

/// Nothing announces that a connection has expired.
const LOOK_EVERY: Duration = Duration::from_secs(10);
const LEAST_GAP: Duration = Duration::from_millis(250);

/// All that is known under one name.
#[derive(Default)]
pub(crate) struct Standing<'a> {
    pub(crate) grant: Option<&'a Grant>,
    /// The proposal that waits for review.
    pub(crate) waiting: Option<&'a Staged>,
}

impl<'a> Standing<'a> {
    pub(crate) fn connection(&self) -> Option<&'a Arc<Connection>> {
        if let Some(Grant::Approved(connection)) = self.grant { Some(connection) } else { None }
    }

    pub(crate) fn status(&self) -> &'static str {
        match self.grant {
            Some(Grant::Approved(connection)) if connection.has_expired() => "expired",
            Some(Grant::Approved(_)) => "approved",
            Some(Grant::Revoked) => "revoked",
            None => "pending",
        }
    }
}

/// A proposal that the files have since settled, as they do where Git keeps them, no longer waits.
pub(crate) fn standings<'a>(policy: &'a Policy, proposals: &'a Proposals) -> BTreeMap<&'a str, Standing<'a>> {
    let granted = |(name, grant)| (name, Standing { grant: Some(grant), waiting: None });
    let mut standings: BTreeMap<_, _> = policy.grants().map(granted).collect();
    for staged in proposals.waiting() {
        let standing = standings.entry(staged.proposal.name()).or_default();
        let is_granted =
            standing.connection().is_some_and(|now| now.grants_proposal(&staged.proposal.digest()));
        standing.waiting = (!is_granted && standing.grant != Some(&Grant::Revoked)).then_some(staged);
    }
    standings
}

/// Sends the inventory on each new link, and whenever it changes.
pub(crate) async fn keep_informed(agent: &Agent) {
    let mut told = None;
    loop {
        tokio::time::timeout(LOOK_EVERY, agent.reloader.news.notified()).await.ok();
        let (executor, state) = (agent.executor.clone(), agent.state.clone());
        if let Ok(Some(frame)) = tokio::task::spawn_blocking(move || record(&executor, &state)).await {
            let digest = frame.digest();
            if !told.as_ref().is_some_and(|(link, last): &(legate_control_client::Link, _)| {
                link.is_open() && *last == digest
            }) {
                told = agent.dispatcher.tell(frame).map(|link| (link, digest));
            }
        }
        tokio::time::sleep(LEAST_GAP).await;
    }
}

fn record(executor: &Executor, state: &StateDir) -> Option<Frame> {
    let (policy, mut proposals) = (executor.policy(), Proposals::read(state.path()).unwrap_or_default());
    let waiting: Vec<_> = standings(&policy, &proposals)
        .values()
        .filter_map(|of| Some(of.waiting?.proposal.digest()))
        .collect();
    let settled = proposals
        .waiting()
        .map(|staged| &staged.proposal)
        .filter(|proposal| !waiting.contains(&proposal.digest()));
    let settled: Vec<_> = settled.map(|proposal| (proposal.name().to_owned(), proposal.digest())).collect();
    for (name, digest) in settled {
        Proposals::update(state, |saved| saved.remove(&name, Some(&digest))).ok();
        proposals.remove(&name, None);
    }

    let entry = |(name, standing): (&str, Standing<'_>)| {
        // The digest of an import, or of a file, would let the platform check guesses at what it says.
        let pending =
            standing.waiting.filter(|staged| !staged.imported).map(|staged| staged.proposal.digest());
        standing.grant.map(drop).or(pending.as_ref().map(drop))?;
        let mut entry = standing
            .connection()
            .map_or_else(|| json!({}), |connection| describe(connection, &policy, executor));
        (entry["name"], entry["status"], entry["pending"]) =
            (name.into(), standing.status().into(), pending.into());
        Some(entry)
    };
    let connections: Vec<_> = standings(&policy, &proposals).into_iter().filter_map(entry).collect();
    let paused = executor.kill_switch().paused();
    let mut body = json!({ "paused": paused >= Paused::Writes, "connections": connections });
    if paused == Paused::All {
        body["reads_paused"] = true.into();
    }
    let body = body.to_string();
    if body.len() > MAX_MESSAGE_BYTES / 2 {
        tracing::error!(
            "the inventory is over 8 MiB, and is not sent; spread the connections over several agents"
        );
        return None;
    }
    AgentRecord::Inventory.encode(body.as_bytes()).ok()
}

fn describe(connection: &Connection, policy: &Policy, executor: &Executor) -> Value {
    let pins = &executor.services().pins;
    let devices = policy
        .devices_of(connection)
        .map(|device| json!({ "name": device.name, "pinned": pins.of(device).is_some() }));
    let changed = executor.changed_tools().remove(&connection.name).unwrap_or_default();
    let output = |name| {
        if let Some(Protocol::Mcp(mcp)) = &connection.protocol {
            mcp.tools.get(name)?.output_schema.as_ref()
        } else {
            None
        }
    };
    let actions = connection.actions.iter().map(|(name, action)| {
        json!({
            "name": name, "description": action.description, "input": action.input_schema(),
            "class": connection.usual_class_of(action).as_str(),
            "output": output(name), "is_check": action.check.is_some(), "changed": changed.contains(name),
            "unattended": connection.may_run_unattended(name),
        })
    });
    json!({
        "provider": connection.provider,
        "protocol": connection.protocol.as_ref().map(Protocol::name),
        "test": connection.test,
        "devices": devices.collect::<Vec<_>>(),
        "raw_http": connection.takes_raw_http,
        "classes": connection.classes().into_iter().map(Class::as_str).collect::<Vec<_>>(),
        "actions": actions.collect::<Vec<_>>(),
        "unapproved_writes": if connection.asking.is_some() { "ask" } else { "refuse" },
        "standing_approvals": connection.standing().len(),
    })
}
