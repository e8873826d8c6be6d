//! EVM nodes: reads from a fixed list, on the right chain, with the level of trust stated (LEGATE-SEC-022).

mod agreed;
mod health;
mod node;
mod panel;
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
use self::node::{Call, Peer, Response};
use self::panel::Panel;
use super::{action_of, garbled};
use crate::Executor;
use crate::gates::ceiling::Inside;
use crate::gates::read::Answer;
use crate::pipeline::Trail;
use crate::refusal::Refusal;
use crate::room::room_for;
use crate::scrub::Scrubber;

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
    job: Inside<'a>,
    executor: &'a Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
) -> Result<Answer, Refusal> {
    // The calls as they came, as they are pinned and as they are written, and then a request to each node.
    let _room = room_for(3 * parsed_size(&job.body) + evm.nodes.len() * job.body.len(), memory)?;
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
    spend(calls.len().max(1), evm, &job, executor, trail)?;
    let _turn = executor.slots.turn(&job.connection.name, job.concurrency(), &job.call.job.consumer).await;

    let peers =
        evm.nodes.iter().map(|node| Peer::new(node, evm, &job, executor, trail.deadline, memory.sibling()));
    let mut asking = Asking { panel: Panel::new(peers.collect()), trail };
    let panel = &mut asking.panel;
    let json = async {
        if action == "health" {
            return encode(Trust::Single, evm, health::report(panel, evm, &job, executor).await?);
        }
        let mut results = match evm.trust {
            Trust::Single => panel.first_to_answer(&calls).await?,
            Trust::CrossChecked => quorum::cross_check(panel, evm, &plans).await?,
        };
        match results.pop_if(|_| action == "call") {
            Some(only) => encode(evm.trust, evm, only),
            None => encode(evm.trust, evm, Reads { results }),
        }
    };
    let json = json.await;

    let mut scrubber = Scrubber::new(job.call.job.audience == Some(legate_protocol::Audience::Model));
    asking.panel.peers.iter().for_each(|peer| peer.teach(&mut scrubber));
    drop(asking);
    Answer::of_json(
        json?,
        &Arc::new(scrubber),
        job.connection.max_response_bytes,
        job.connection,
        executor,
        memory,
    )
    .await
}

/// Puts the nodes' facts on the job's trail when it is dropped, since a cancel or a timeout can cut the job at any wait.
struct Asking<'a, 'j, 't, 'd> {
    panel: Panel<'a, 'j>,
    trail: &'t mut Trail<'d>,
}

impl Drop for Asking<'_, '_, '_, '_> {
    fn drop(&mut self) {
        let trail = &mut *self.trail;
        for facts in self.panel.peers.drain(..).filter_map(Peer::end) {
            trail.facts.nodes.push(json!({ "origin": facts.origin, "address": facts.address, "rule": facts.rule, "outcome": facts.outcome, "reason": facts.reason }));
            let sent = facts.sent.unwrap_or_default();
            if sent != Sent::No && trail.sent == Sent::No || trail.facts.nodes.len() == 1 {
                (trail.facts.origin, trail.facts.path, trail.facts.address) =
                    (facts.origin, facts.path, facts.address);
                (trail.facts.rule, trail.facts.class) = (facts.rule, facts.class);
            }
            trail.sent = trail.sent.max(sent);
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
    job: &Inside<'_>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<(), Refusal> {
    let (name, rate) = (&job.connection.name, Rate { calls: evm.calls_per_day, window: Period(DAY) });
    executor.limits.charge(format!("{name}: calls per day"), calls, rate, &mut trail.charges).map_err(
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
