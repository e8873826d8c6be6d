//! Cross-checks reads. A quorum of nodes must agree on a block's hash, and then on each response for that block.

use std::collections::BTreeMap;

use legate_policy::Evm;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::node::{Call, Header, Response};
use super::node_set::NodeSet;
use super::pinning::Plan;
use super::{CallResult, compare};
use crate::memory::reserve_separately;
use crate::offload;
use crate::protocols::protocol_error;
use crate::refusal::Refusal;

/// The blocks in a batch are limited, because agreeing on each block takes at least one more round of requests.
const MAX_BLOCKS: usize = 8;

pub(super) async fn cross_check(
    node_set: &mut NodeSet<'_, '_>,
    evm: &Evm,
    plans: &[Plan<'_>],
) -> Result<Vec<CallResult>, Refusal> {
    node_set.enough_responses = Some(evm.quorum);
    match attempt(node_set, evm, plans).await {
        // The fast nodes reached no agreement, so the slow nodes are needed after all.
        Err(_) if !node_set.skipped.is_empty() => {
            (node_set.enough_responses, node_set.skipped) = Default::default();
            attempt(node_set, evm, plans).await
        }
        outcome => outcome,
    }
}

async fn attempt(
    node_set: &mut NodeSet<'_, '_>,
    evm: &Evm,
    plans: &[Plan<'_>],
) -> Result<Vec<CallResult>, Refusal> {
    let (mut blocks, mut voters) = (BTreeMap::new(), node_set.all_indices());
    let mut named: Vec<_> = plans.iter().filter_map(|plan| plan.block.as_deref()).collect();
    named.sort_unstable();
    named.dedup();
    if named.len() > MAX_BLOCKS {
        return Err(Refusal::new(
            legate_protocol::Code::InvalidRequest,
            "input",
            format!("a batch may name at most {MAX_BLOCKS} blocks"),
        ));
    }
    for name in named {
        // Only nodes that have the block may vote. Two nodes without it could agree that it has no logs.
        let (block, holders) = agree_on_block(node_set, evm, name, &voters).await?;
        if name == "latest" && !block.is_recent(evm) {
            let detail = format!(
                "the latest block that a quorum has, {}, has the timestamp {}, which is over `max_age` ({}) from now; \
                 check the nodes with `health`, and this machine's clock",
                block.number, block.timestamp, evm.max_age
            );
            return Err(node_set.refusal("block_age", &detail));
        }
        blocks.insert(name, block);
        voters = holders;
    }
    let block_of = |plan: &Plan<'_>| blocks.get(plan.block.as_deref()?);
    let calls: Vec<_> = plans.iter().map(|plan| plan.pinned_to(block_of(plan))).collect();
    let node_responses = node_set.gather(&voters, &calls).await;
    if node_responses.len() < evm.quorum {
        return Err(node_set.too_few_nodes());
    }
    let bytes = node_responses
        .iter()
        .flat_map(|(_, responses)| responses)
        .map(|(Response::Result(json) | Response::Error(json))| json.get().len());
    let (bytes, quorum) = (bytes.sum::<usize>(), evm.quorum);
    // This covers the copy of each response in its normalized form.
    let _reservation =
        node_set.clients.first().map(|client| reserve_separately(bytes, &client.memory)).transpose()?;
    let winners =
        offload::run(bytes <= offload::LIGHT_BYTES, move || compare::winners(&node_responses, quorum))
            .await?;
    // A null is not final while a node was skipped, because that node may have the value.
    let is_final = |winners: &Vec<(Response, _)>| {
        node_set.skipped.is_empty() || !winners.iter().any(|(response, _)| response.is_null())
    };
    let winners = winners.filter(is_final).ok_or_else(|| {
        node_set.refusal(
            "disagreement",
            "no quorum of nodes gave the same response, or one node has a value where the others have null",
        )
    })?;

    let mut results = Vec::new();
    for (plan, (mut response, voters)) in plans.iter().zip(winners) {
        let block = block_of(plan);
        if let Some(own) = block.and_then(|block| plan.result_from(block)) {
            response = Response::Result(to_raw_value(&own).map_err(protocol_error)?);
        }
        let block = block.map(|block| json!({ "number": block.number, "hash": block.hash, "timestamp": block.timestamp, "age_seconds": block.age_seconds() }));
        results.push(CallResult { response, nodes: node_set.names(&voters), block });
    }
    Ok(results)
}

/// Returns the block that `name` refers to, and the nodes that have that block.
async fn agree_on_block(
    node_set: &mut NodeSet<'_, '_>,
    evm: &Evm,
    name: &str,
    among: &[usize],
) -> Result<(Header, Vec<usize>), Refusal> {
    let heads = headers(node_set, among, name).await;
    if heads.len() < evm.quorum {
        let is_future = node_set.clients.iter().filter(|client| client.failure.is_none()).count()
            >= evm.quorum
            && name.starts_with("0x");
        return Err(if is_future {
            node_set.refusal("block", "too few nodes have that block")
        } else {
            node_set.too_few_nodes()
        });
    }
    let heights: Vec<_> = heads.iter().map(|(_, head)| head.number).collect();
    let requested = super::quantity(&name.into()).or((name == "earliest").then_some(0));
    for height in
        requested.map_or_else(|| candidates(&heights, evm.quorum, evm.max_lag), |number| vec![number])
    {
        let ahead: Vec<_> =
            heads.iter().filter(|(_, head)| head.number > height).map(|(index, _)| *index).collect();
        let mut votes: Vec<_> =
            heads.iter().cloned().chain(headers(node_set, &ahead, &format!("{height:#x}")).await).collect();
        votes.retain(|(_, block)| block.number == height);
        for (_, block) in &votes {
            let holders: Vec<_> =
                votes.iter().filter(|(_, other)| other == block).map(|(index, _)| *index).collect();
            if holders.len() >= evm.quorum {
                return Ok((block.clone(), holders));
            }
        }
    }
    Err(node_set.refusal("disagreement", "no quorum of nodes agrees on the block, within `max_lag`"))
}

async fn headers(node_set: &mut NodeSet<'_, '_>, among: &[usize], block: &str) -> Vec<(usize, Header)> {
    let node_responses = node_set.gather(among, &[Call::header(block)]).await;
    node_responses
        .into_iter()
        .filter_map(|(index, responses)| Some((index, responses.first()?.header()?)))
        .collect()
}

/// Returns the heights for which a quorum of nodes is at most `max_lag` blocks ahead, highest first.
///
/// So one node cannot block the others by claiming to be far ahead. It also cannot pull a read far into the past.
fn candidates(heights: &[u64], quorum: usize, max_lag: u64) -> Vec<u64> {
    let has_quorum = |low: &u64| {
        heights.iter().filter(|height| height.checked_sub(*low).is_some_and(|ahead| ahead <= max_lag)).count()
            >= quorum
    };
    let mut candidates: Vec<_> = heights.iter().copied().filter(has_quorum).collect();
    candidates.sort_unstable_by(|one, other| other.cmp(one));
    candidates.dedup();
    candidates
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_node_moves_the_block_by_no_more_than_the_lag() {
        for (heights, expected) in [
            (&[100, 100, 100][..], &[100][..]),
            (&[101, 100, 99], &[100, 99]),
            (&[u64::MAX, 101, 100], &[100]),
            (&[100, 100, 1], &[100]),
            (&[100, 1], &[]),
            (&[100, 36], &[36]),
        ] {
            assert_eq!(super::candidates(heights, 2, 64), expected, "{heights:?}");
        }
    }
}
