//! The inventory, which tells the platform about the connections. It contains no address and no secret
//! reference (LEGATE-SEC-008).

use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, SystemTime};

use legate_executor::Executor;
use legate_policy::{Class, Connection, Paused, Policy, Protocol};
use legate_protocol::{AgentRecord, Frame, MAX_MESSAGE_BYTES};
use legate_state::{Pins, StateDir};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::proposals::{ConnectionStatus, Proposals, connection_statuses};
use crate::status::describe_left_out;

/// Some changes, such as the expiry of a connection, cause no event. They are looked for at this interval.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const MIN_SEND_INTERVAL: Duration = Duration::from_millis(250);
/// This is enough for the text around the connections.
const ENVELOPE_BYTES: usize = 64;
const MAX_BYTES: usize = MAX_MESSAGE_BYTES / 2 - ENVELOPE_BYTES;

/// The inputs of the inventory that can change without an event. They are much cheaper to get than the inventory.
#[derive(PartialEq)]
struct PolledInputs {
    expired: usize,
    approvals_in_force: usize,
    changed_tools: BTreeMap<String, Vec<String>>,
    paused: Paused,
    proposals: Option<(u64, SystemTime)>,
}

impl PolledInputs {
    fn of(agent: &Agent) -> Self {
        let proposals = Proposals::file_in(agent.state.path()).metadata().ok();
        Self {
            expired: agent
                .executor
                .policy()
                .connections()
                .filter(|connection| connection.has_expired())
                .count(),
            approvals_in_force: agent
                .executor
                .policy()
                .connections()
                .map(|own| own.approvals_in_force().count())
                .sum(),
            changed_tools: agent.executor.changed_tools(),
            paused: agent.executor.kill_switch().paused(),
            proposals: proposals.and_then(|file| Some((file.len(), file.modified().ok()?))),
        }
    }
}

/// Sends the inventory on each new link, and whenever it changes.
pub(crate) async fn publish(agent: &Agent) {
    let (mut last_sent, mut last_inputs) = (None, None);
    loop {
        let event = tokio::time::timeout(POLL_INTERVAL, agent.reloader.inventory_changed.notified()).await;
        let inputs = Some(PolledInputs::of(agent));
        let is_unsent = last_sent.is_none() && agent.dispatcher.status().0.connected;
        if event.is_err() && inputs == last_inputs && !is_unsent {
            continue;
        }
        last_inputs = inputs;
        let (executor, state) = (agent.executor.clone(), agent.state.clone());
        if let Ok(Some((frame, left_out))) =
            tokio::task::spawn_blocking(move || build_inventory(&executor, &state)).await
        {
            if !left_out.is_empty() && *agent.not_in_inventory.lock() != left_out {
                tracing::error!("{}", describe_left_out(&left_out));
            }
            *agent.not_in_inventory.lock() = left_out;
            let digest = frame.digest();
            if !last_sent.as_ref().is_some_and(|(link, last): &(legate_control_client::Link, _)| {
                agent.dispatcher.is_current(link) && *last == digest
            }) {
                last_sent = agent.dispatcher.send_unsolicited(frame).map(|link| (link, digest));
            }
        }
        tokio::time::sleep(MIN_SEND_INTERVAL).await;
    }
}

/// Builds the inventory record, and names the connections that did not fit in it. It also deletes the proposals that
/// the files have approved or revoked.
fn build_inventory(executor: &Executor, state: &StateDir) -> Option<(Frame, Vec<String>)> {
    let (policy, mut proposals) = (executor.policy(), Proposals::read(state.path()).unwrap_or_default());
    let waiting: Vec<_> = connection_statuses(&policy, &proposals)
        .values()
        .filter_map(|of| Some(of.waiting?.proposal.digest()))
        .collect();
    let settled = proposals
        .waiting()
        .map(|pending| &pending.proposal)
        .filter(|proposal| !waiting.contains(&proposal.digest()));
    let settled: Vec<_> = settled.map(|proposal| (proposal.name().to_owned(), proposal.digest())).collect();
    for (name, digest) in settled {
        Proposals::update(state, |saved| saved.remove(&name, Some(&digest))).ok();
        proposals.remove(&name, None);
    }

    let changed_tools = executor.changed_tools();
    let entry = |name: &str, status: ConnectionStatus<'_>| {
        // The digest of an import or a file is not sent, because the platform could use it to test guesses
        // about the content.
        let pending =
            status.waiting.filter(|pending| !pending.imported).map(|pending| pending.proposal.digest());
        status.grant.map(drop).or(pending.as_ref().map(drop))?;
        let mut entry = status.connection().map_or_else(
            || json!({}),
            |connection| describe(connection, &policy, &executor.services().pins, changed_tools.get(name)),
        );
        (entry["name"], entry["status"], entry["pending"]) =
            (name.into(), status.label().into(), pending.into());
        // A tree of JSON values takes many times the memory of its text, so only one connection is a tree at a time.
        Some(entry.to_string().into_boxed_str())
    };
    let (mut largest_first, mut bytes, mut left_out) = (BinaryHeap::new(), 0, Vec::new());
    for (name, status) in connection_statuses(&policy, &proposals) {
        let Some(text) = entry(name, status) else { continue };
        bytes += text.len() + 1;
        largest_first.push((text.len(), name, text));
        while bytes > MAX_BYTES
            && let Some((length, name, _)) = largest_first.pop()
        {
            bytes -= length + 1;
            left_out.push(name.to_owned());
        }
    }
    let mut entries = largest_first.into_vec();
    entries.sort_unstable_by_key(|&(_, name, _)| name);
    left_out.sort_unstable();

    let paused = executor.kill_switch().paused();
    let mut body = String::with_capacity(bytes + ENVELOPE_BYTES) + r#"{"connections":["#;
    for (index, (.., text)) in entries.into_iter().enumerate() {
        body.extend([if index > 0 { "," } else { "" }, &text]);
    }
    body += match paused {
        Paused::Nothing => r#"],"paused":false}"#,
        Paused::Writes => r#"],"paused":true}"#,
        Paused::All => r#"],"paused":true,"reads_paused":true}"#,
    };
    Some((AgentRecord::Inventory.encode(body.as_bytes()).ok()?, left_out))
}

fn describe(
    connection: &Connection,
    policy: &Policy,
    pins: &Pins,
    changed_tools: Option<&Vec<String>>,
) -> Value {
    let devices = policy
        .devices_of(connection)
        .map(|device| json!({ "name": device.name, "pinned": pins.of(device).is_some() }));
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
            "output": output(name), "is_check": action.check.is_some(), "changed": changed_tools.is_some_and(|tools| tools.contains(name)),
            "unattended": connection.may_run_unattended(name), "additive": action.is_additive,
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
        "unapproved_writes": if connection.confirm.is_some() { "ask" } else { "refuse" },
        "unattended_write_methods": Vec::from_iter(connection.unattended_write_methods().iter().map(|method| method.as_str())),
        "standing_approvals": connection.standing().len(),
    })
}
