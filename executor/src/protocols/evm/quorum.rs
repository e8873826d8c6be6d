//! Cross-checking: a quorum agrees on a block's hash, and then on each answer for that block.

use std::collections::BTreeMap;

use legate_policy::Evm;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::node::{Call, Header, Response};
use super::node_set::NodeSet;
use super::pinning::Plan;
use super::{Read, agreed};
use crate::memory::reserve_separately;
use crate::offload;
use crate::protocols::garbled;
use crate::refusal::Refusal;

/// Each takes a round or more of its own.
const MOST_BLOCKS: usize = 8;

pub(super) async fn cross_check(
    nodes: &mut NodeSet<'_, '_>,
    evm: &Evm,
    plans: &[Plan<'_>],
) -> Result<Vec<Read>, Refusal> {
    nodes.hurry_at = Some(evm.quorum);
    match attempt(nodes, evm, plans).await {
        // The quick ones disagreed, so the slow ones are needed after all.
        Err(_) if !nodes.left_behind.is_empty() => {
            (nodes.hurry_at, nodes.left_behind) = Default::default();
            attempt(nodes, evm, plans).await
        }
        outcome => outcome,
    }
}

async fn attempt(nodes: &mut NodeSet<'_, '_>, evm: &Evm, plans: &[Plan<'_>]) -> Result<Vec<Read>, Refusal> {
    let (mut blocks, mut voters) = (BTreeMap::new(), nodes.everyone());
    let mut named: Vec<_> = plans.iter().filter_map(|plan| plan.block.as_deref()).collect();
    named.sort_unstable();
    named.dedup();
    if named.len() > MOST_BLOCKS {
        return Err(Refusal::new(
            legate_protocol::Code::InvalidRequest,
            "input",
            format!("a batch may name {MOST_BLOCKS} blocks"),
        ));
    }
    for name in named {
        // A node without that block could agree with another on logs that both lack.
        let (block, holders) = agree_on_block(nodes, evm, name, &voters).await?;
        if name == "latest" && !block.is_recent(evm) {
            let detail = format!(
                "the latest block that a quorum has, {}, has the timestamp {}, which is over `max_age` ({}) from now; \
                 check the nodes with `health`, and this machine's clock",
                block.number, block.timestamp, evm.max_age
            );
            return Err(nodes.refusal("block_age", &detail));
        }
        blocks.insert(name, block);
        voters = holders;
    }
    let block_of = |plan: &Plan<'_>| blocks.get(plan.block.as_deref()?);
    let calls: Vec<_> = plans.iter().map(|plan| plan.pinned_to(block_of(plan))).collect();
    let answers = nodes.gather(&voters, &calls).await;
    if answers.len() < evm.quorum {
        return Err(nodes.too_few());
    }
    let bytes = answers
        .iter()
        .flat_map(|(_, responses)| responses)
        .map(|(Response::Result(json) | Response::Error(json))| json.get().len());
    let (bytes, quorum) = (bytes.sum::<usize>(), evm.quorum);
    // Each answer is written anew, in its standard form.
    let _room = nodes.peers.first().map(|peer| reserve_separately(bytes, &peer.memory)).transpose()?;
    let winners =
        offload::run(bytes <= offload::LIGHT_BYTES, move || agreed::winners(&answers, quorum)).await?;
    // A node that was left behind may have what the others lack.
    let is_settled = |winners: &Vec<(Response, _)>| {
        nodes.left_behind.is_empty() || !winners.iter().any(|(response, _)| response.is_null())
    };
    let winners = winners.filter(is_settled).ok_or_else(|| {
        nodes.refusal(
            "disagreement",
            "no quorum of nodes gave the same answer, or one has what the others lack",
        )
    })?;

    let mut reads = Vec::new();
    for (plan, (mut response, voters)) in plans.iter().zip(winners) {
        let block = block_of(plan);
        if let Some(own) = block.and_then(|block| plan.answer_from(block)) {
            response = Response::Result(to_raw_value(&own).map_err(garbled)?);
        }
        let block = block.map(|block| json!({ "number": block.number, "hash": block.hash, "timestamp": block.timestamp, "age_seconds": block.age_seconds() }));
        reads.push(Read { response, nodes: nodes.names(&voters), block });
    }
    Ok(reads)
}

/// The block that `name` stands for, and the nodes that have it.
async fn agree_on_block(
    nodes: &mut NodeSet<'_, '_>,
    evm: &Evm,
    name: &str,
    among: &[usize],
) -> Result<(Header, Vec<usize>), Refusal> {
    let heads = headers(nodes, among, name).await;
    if heads.len() < evm.quorum {
        let is_future = nodes.peers.iter().filter(|peer| peer.failure.is_none()).count() >= evm.quorum
            && name.starts_with("0x");
        return Err(if is_future {
            nodes.refusal("block", "too few nodes have that block")
        } else {
            nodes.too_few()
        });
    }
    let heights: Vec<_> = heads.iter().map(|(_, head)| head.number).collect();
    let asked_for = super::quantity(&name.into()).or((name == "earliest").then_some(0));
    for height in
        asked_for.map_or_else(|| candidates(&heights, evm.quorum, evm.max_lag), |number| vec![number])
    {
        let ahead: Vec<_> =
            heads.iter().filter(|(_, head)| head.number > height).map(|(index, _)| *index).collect();
        let mut votes: Vec<_> =
            heads.iter().cloned().chain(headers(nodes, &ahead, &format!("{height:#x}")).await).collect();
        votes.retain(|(_, block)| block.number == height);
        for (_, block) in &votes {
            let holders: Vec<_> =
                votes.iter().filter(|(_, other)| other == block).map(|(index, _)| *index).collect();
            if holders.len() >= evm.quorum {
                return Ok((block.clone(), holders));
            }
        }
    }
    Err(nodes.refusal("disagreement", "no quorum of nodes agrees on the block, within `max_lag`"))
}

async fn headers(nodes: &mut NodeSet<'_, '_>, among: &[usize], block: &str) -> Vec<(usize, Header)> {
    let answers = nodes.gather(among, &[Call::header(block)]).await;
    answers.into_iter().filter_map(|(index, responses)| Some((index, responses.first()?.header()?))).collect()
}

/// The heights at which a quorum stands within `max_lag` blocks, highest first. So one node can neither
/// stop the others by claiming to be far ahead, nor drag a read into the past.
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
