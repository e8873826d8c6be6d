//! Reads from EVM nodes (LEGATE-SEC-022).
//!
//! Only a fixed list of read methods is allowed. Each node must be on the right chain, and each result states its
//! level of trust.

mod compare;
mod health;
mod node;
mod node_set;
mod pinning;
mod quorum;

use std::time::Duration;

use legate_policy::{Evm, Period, Rate, Trust};
use legate_protocol::{Code, Reservation, Sent, parsed_size};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(super) use self::health::History;
use self::node::{Call, NodeClient, Response};
use self::node_set::NodeSet;
use super::{ProtocolState, action_of, protocol_error};
use crate::context::JobContext;
use crate::gates::JobRedactor;
use crate::gates::{JobResponse, WithinLimits};
use crate::memory::reserve_separately;
use crate::refusal::Refusal;
use crate::resources::Resources;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Deserialize)]
struct Batch {
    calls: Vec<Call>,
}

/// The result of one call.
#[derive(Serialize)]
struct CallResult {
    #[serde(flatten)]
    response: Response,
    /// The nodes that gave this response.
    nodes: Vec<String>,
    /// The block that the call was pinned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<Value>,
}

/// A result, together with how far it can be trusted.
#[derive(Serialize)]
struct WithTrust<T> {
    trust: Trust,
    chain_id: u64,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize)]
struct BatchResults {
    results: Vec<CallResult>,
}

pub(super) async fn run<'a>(
    evm: &'a Evm,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    protocol_state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    // This covers three copies of the calls (as received, as pinned and as encoded), and a request to each node.
    let _reservation =
        reserve_separately(3 * parsed_size(&job.body) + evm.nodes.len() * job.body.len(), memory)?;
    // The schemas accept only the listed methods. Each request is encoded again from the validated input.
    let (action, calls) = match action_of::<Box<RawValue>>(&job)?.0 {
        "call" => ("call", vec![action_of(&job)?.1]),
        "batch" => ("batch", action_of::<Batch>(&job)?.1.calls),
        other => (other, Vec::new()),
    };
    let plans = calls
        .iter()
        .filter(|_| evm.trust == Trust::CrossChecked)
        .map(pinning::Plan::of)
        .collect::<Result<Vec<_>, _>>()?;
    charge_calls(calls.len().max(1), evm, &job, resources, context)?;
    let _running = resources.concurrency.acquire(job.requester()).await;

    let clients = evm
        .nodes
        .iter()
        .map(|node| NodeClient::new(node, evm, &job, resources, context.deadline, memory.sibling()));
    let mut guard = AuditOnDrop { node_set: NodeSet::new(clients.collect()), context };
    let node_set = &mut guard.node_set;
    let json = async {
        if action == "health" {
            return encode(Trust::Single, evm, health::report(node_set, evm, &job, protocol_state).await?);
        }
        let mut results = match evm.trust {
            Trust::Single => node_set.first_response(&calls).await?,
            Trust::CrossChecked => quorum::cross_check(node_set, evm, &plans).await?,
        };
        match results.pop_if(|_| action == "call") {
            Some(only) => encode(evm.trust, evm, only),
            None => encode(evm.trust, evm, BatchResults { results }),
        }
    };
    let json = json.await;

    let requests = guard.node_set.clients.iter().filter_map(NodeClient::request);
    let redactor = JobRedactor::of_all(&job, requests, resources)?;
    drop(guard);
    JobResponse::of_json(
        json?,
        redactor,
        job.connection.max_whole_response_bytes(),
        job.connection,
        resources,
        memory,
    )
    .await
}

/// Copies the nodes' audit facts to the job's context when it is dropped. This also covers a job that is cancelled or
/// times out at any `await`.
struct AuditOnDrop<'a, 'j, 't, 'd> {
    node_set: NodeSet<'a, 'j>,
    context: &'t mut JobContext<'d>,
}

impl Drop for AuditOnDrop<'_, '_, '_, '_> {
    fn drop(&mut self) {
        let context = &mut *self.context;
        for facts in self.node_set.clients.drain(..).filter_map(NodeClient::into_facts) {
            context.facts.nodes.push(json!({ "origin": facts.origin, "address": facts.address, "rule": facts.rule, "outcome": facts.outcome, "reason": facts.reason }));
            let sent = facts.sent.unwrap_or_default();
            if sent != Sent::No && context.sent == Sent::No || context.facts.nodes.len() == 1 {
                (context.facts.origin, context.facts.path, context.facts.address) =
                    (facts.origin, facts.path, facts.address);
                (context.facts.rule, context.facts.class) = (facts.rule, facts.class);
            }
            context.sent = context.sent.max(sent);
        }
    }
}

fn encode(trust: Trust, evm: &Evm, rest: impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(&WithTrust { trust, chain_id: evm.chain_id, rest }).map_err(protocol_error)
}

/// Charges the connection's `calls_per_day`. Each call of a batch counts.
fn charge_calls(
    calls: usize,
    evm: &Evm,
    job: &WithinLimits<'_>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<(), Refusal> {
    let (name, rate) = (&job.connection.name, Rate { calls: evm.calls_per_day, window: Period(DAY) });
    resources.rate_limits.charge(format!("{name}: calls per day"), calls, rate, &mut context.charges).map_err(
        |wait| {
            Refusal::new(Code::Busy, "limit", format!("`{name}` has used its `calls_per_day`"))
                .retry_after(wait)
        },
    )
}

/// Parses a JSON-RPC quantity, such as `"0x1a"`.
fn quantity(value: &Value) -> Option<u64> {
    u64::from_str_radix(value.as_str()?.strip_prefix("0x").filter(|digits| !digits.starts_with('+'))?, 16)
        .ok()
}
