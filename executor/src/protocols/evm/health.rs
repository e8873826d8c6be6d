//! The `health` action, which reports each node's state and compares the nodes with each other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use legate_policy::{Evm, Trust};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::node::{Call, Header, NodeClient};
use super::node_set::NodeSet;
use super::quantity;
use crate::gates::WithinLimits;
use crate::protocols::ProtocolState;
use crate::refusal::Refusal;

/// How many of a node's newest blocks are remembered. A deeper reorg cannot be measured.
const WINDOW: u64 = 16;
const REORG_RETENTION: Duration = Duration::from_secs(3600);

/// What a node's chain looked like at the last call.
#[derive(Clone, Default)]
pub(in crate::protocols) struct History {
    hashes: BTreeMap<u64, String>,
    /// When a reorg of each depth was last seen.
    reorgs: BTreeMap<usize, Instant>,
}

struct NodeHealth {
    head: Header,
    peer_count: Option<u64>,
    is_syncing: Option<bool>,
    elapsed: Duration,
    reorg_depth: Option<usize>,
}

pub(super) async fn report(
    node_set: &mut NodeSet<'_, '_>,
    evm: &Evm,
    job: &WithinLimits<'_>,
    protocol_state: &ProtocolState,
) -> Result<Value, Refusal> {
    let all =
        join_all(node_set.clients.iter_mut().map(|client| check_node(client, job, protocol_state))).await;
    // A node that is down is part of the report. The job fails only if the gates refuse every node, or if the policy
    // has changed.
    let is_refused = |client: &NodeClient<'_, '_>| {
        client.failure.as_ref().is_some_and(|refusal| !refusal.is_target_error())
    };
    if node_set.clients.iter().all(is_refused)
        || node_set.clients.iter().flat_map(|client| &client.failure).any(Refusal::is_stale)
    {
        return Err(node_set.too_few_nodes());
    }
    let describe = |(index, (client, health)): (usize, (&NodeClient<'_, '_>, &Option<NodeHealth>))| {
        let Some(health) = health else {
            let failure = client.failure.as_ref().map(|refusal| &refusal.failure);
            return json!({ "name": client.node.name, "up": false, "code": failure.map(|failure| failure.code), "reason": failure.and_then(|failure| failure.reason()) });
        };
        let others = all
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index)
            .filter_map(|(_, other)| Some(other.as_ref()?.head.number));
        json!({
            "name": client.node.name, "up": true, "height": health.head.number, "hash": health.head.hash,
            "age_seconds": health.head.age_seconds(),
            "lag": others.max().map(|highest| highest.saturating_sub(health.head.number)),
            "peers": health.peer_count, "syncing": health.is_syncing, "reorg_depth": health.reorg_depth, "ms": health.elapsed.as_micros() as f64 / 1000.0,
        })
    };
    let heights: Vec<_> = all.iter().flatten().map(|health| health.head.number).collect();
    let spread = heights.iter().max().zip(heights.iter().min()).map_or(0, |(high, low)| high - low);
    // The spread alone is not enough, because nodes that have all stalled are also close together.
    let usable =
        all.iter().flatten().filter(|health| evm.trust == Trust::Single || health.head.is_recent(evm));
    let verdict = if usable.count() >= evm.quorum && spread <= evm.max_lag { "pass" } else { "fail" };
    Ok(
        json!({ "verdict": verdict, "nodes": node_set.clients.iter().zip(&all).enumerate().map(describe).collect::<Vec<_>>() }),
    )
}

async fn check_node(
    client: &mut NodeClient<'_, '_>,
    job: &WithinLimits<'_>,
    protocol_state: &ProtocolState,
) -> Option<NodeHealth> {
    let start = Instant::now();
    let responses = client
        .send(&[Call::header("latest"), Call::new("net_peerCount", []), Call::new("eth_syncing", [])])
        .await?;
    let (elapsed, [head, peer_count, syncing]) = (start.elapsed(), &responses[..]) else { return None };
    let Some(head) = head.header() else {
        client.mark_unusable("the node reported no latest block");
        return None;
    };
    let name = &client.node.name;
    let mut history =
        protocol_state.with(job.connection, |state| state.chains.get(name).cloned().unwrap_or_default());
    let reorg_depth = history.update(client, &head).await;
    protocol_state.with(job.connection, |state| state.chains.insert(name.clone(), history));
    let peer_count = peer_count.read::<String>().and_then(|count| quantity(&count.into()));
    let is_syncing = syncing.read::<IgnoredAny>().map(|_| syncing.read() != Some(false));
    Some(NodeHealth { head, peer_count, is_syncing, elapsed, reorg_depth })
}

impl History {
    /// Updates the history, and returns the depth of the deepest reorg in the last hour. Returns `None` if there is
    /// no earlier call to compare with.
    async fn update(&mut self, client: &mut NodeClient<'_, '_>, head: &Header) -> Option<usize> {
        let (is_first, window) =
            (self.hashes.is_empty(), head.number.saturating_sub(WINDOW - 1)..=head.number);
        let anchor = self.hashes.range(..=head.number).next_back().map(|(height, _)| *height);
        let mut now =
            hashes(client, window.clone().filter(|height| !self.hashes.contains_key(height)).chain(anchor))
                .await?;
        let differs = |now: &BTreeMap<u64, String>, height: &u64| now.get(height) != self.hashes.get(height);
        // If the newest known block is unchanged, then so are all the blocks before it.
        if anchor.is_some_and(|anchor| differs(&now, &anchor)) {
            now.extend(
                hashes(client, self.hashes.keys().copied().filter(|height| *height <= head.number)).await?,
            );
            let depth = self.hashes.keys().filter(|height| differs(&now, height)).count();
            self.reorgs.insert(depth, Instant::now());
            self.hashes.clear();
        }
        self.hashes.extend(now);
        self.hashes
            .retain(|height, _| height >= window.start() && *height <= head.number.saturating_add(WINDOW));
        self.reorgs.retain(|_, seen_at| seen_at.elapsed() < REORG_RETENTION);
        (!is_first).then(|| self.reorgs.keys().next_back().copied().unwrap_or(0))
    }
}

async fn hashes(
    client: &mut NodeClient<'_, '_>,
    heights: impl Iterator<Item = u64>,
) -> Option<BTreeMap<u64, String>> {
    let (heights, calls): (Vec<_>, Vec<_>) =
        heights.map(|height| (height, Call::header(&format!("{height:#x}")))).unzip();
    let responses = client.send(&calls).await?;
    heights
        .into_iter()
        .zip(responses)
        .map(|(height, response)| Some((height, response.header()?.hash)))
        .collect()
}
