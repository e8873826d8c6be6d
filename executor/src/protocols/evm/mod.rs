//! EVM nodes: reads from a fixed list, on the right chain, with the level of trust stated (LEGATE-SEC-022).

mod agreed;
mod health;
mod node;
mod node_set;
mod pinning;
mod quorum;

use std::sync::Arc;
use std::time::Duration;

use legate_policy::{Evm, Period, Rate, Trust};
use legate_protocol::{Code, Lease, Sent, parsed_size};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(super) use self::health::History;
use self::node::{Call, NodeClient, Response};
use self::node_set::NodeSet;
use super::{ProtocolState, action_of, garbled};
use crate::context::JobContext;
use crate::gates::JobResponse;
use crate::gates::WithinLimits;
use crate::memory::reserve_separately;
use crate::refusal::Refusal;
use crate::resources::Resources;
use legate_redact::Redactor;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Deserialize)]
struct Batch {
    calls: Vec<Call>,
}

/// The answer to one call.
#[derive(Serialize)]
struct Read {
    #[serde(flatten)]
    response: Response,
    /// The nodes that gave it.
    nodes: Vec<String>,
    /// The block that it was pinned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<Value>,
}

/// Every answer says how far it can be believed.
#[derive(Serialize)]
struct Stated<T> {
    trust: Trust,
    chain_id: u64,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize)]
struct Reads {
    results: Vec<Read>,
}

pub(super) async fn run<'a>(
    evm: &'a Evm,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
) -> Result<JobResponse, Refusal> {
    // The calls as they came, as they are pinned and as they are written, and then a request to each node.
    let _room = reserve_separately(3 * parsed_size(&job.body) + evm.nodes.len() * job.body.len(), memory)?;
    // The schemas admit only the listed methods, and each request is written anew from what they admitted.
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
    spend(calls.len().max(1), evm, &job, resources, context)?;
    let _permit =
        resources.concurrency.acquire(&job.connection.name, job.concurrency(), &job.call.job.consumer).await;

    let peers = evm
        .nodes
        .iter()
        .map(|node| NodeClient::new(node, evm, &job, resources, context.deadline, memory.sibling()));
    let mut asking = AuditOnDrop { nodes: NodeSet::new(peers.collect()), context };
    let nodes = &mut asking.nodes;
    let json = async {
        if action == "health" {
            return encode(Trust::Single, evm, health::report(nodes, evm, &job, state).await?);
        }
        let mut results = match evm.trust {
            Trust::Single => nodes.first_to_answer(&calls).await?,
            Trust::CrossChecked => quorum::cross_check(nodes, evm, &plans).await?,
        };
        match results.pop_if(|_| action == "call") {
            Some(only) => encode(evm.trust, evm, only),
            None => encode(evm.trust, evm, Reads { results }),
        }
    };
    let json = json.await;

    let mut redactor = Redactor::new(job.call.job.audience == Some(legate_protocol::Audience::Model));
    asking.nodes.peers.iter().for_each(|peer| peer.teach(&mut redactor));
    drop(asking);
    JobResponse::of_json(
        json?,
        &Arc::new(redactor),
        job.connection.max_response_bytes,
        job.connection,
        resources,
        memory,
    )
    .await
}

/// Puts the nodes' facts on the job's trail when it is dropped, since a cancel or a timeout can cut the job at any wait.
struct AuditOnDrop<'a, 'j, 't, 'd> {
    nodes: NodeSet<'a, 'j>,
    context: &'t mut JobContext<'d>,
}

impl Drop for AuditOnDrop<'_, '_, '_, '_> {
    fn drop(&mut self) {
        let context = &mut *self.context;
        for facts in self.nodes.peers.drain(..).filter_map(NodeClient::end) {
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
    serde_json::to_vec(&Stated { trust, chain_id: evm.chain_id, rest }).map_err(garbled)
}

/// Each call of a batch counts.
fn spend(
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

/// A number as JSON-RPC writes one.
fn quantity(value: &Value) -> Option<u64> {
    u64::from_str_radix(value.as_str()?.strip_prefix("0x").filter(|digits| !digits.starts_with('+'))?, 16)
        .ok()
}
