//! The `health` action: what each node says of itself, beside the others.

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

/// How many of a node's newest blocks are remembered, and so the deepest reorg that can be measured.
const WINDOW: u64 = 16;
const REORG_MEMORY: Duration = Duration::from_secs(3600);

/// What a node's chain looked like at the last call.
#[derive(Clone, Default)]
pub(in crate::protocols) struct History {
    hashes: BTreeMap<u64, String>,
    /// When each depth was last seen.
    reorgs: BTreeMap<usize, Instant>,
}

struct Vitals {
    head: Header,
    peers: Option<u64>,
    is_syncing: Option<bool>,
    took: Duration,
    reorg_depth: Option<usize>,
}

pub(super) async fn report(
    nodes: &mut NodeSet<'_, '_>,
    evm: &Evm,
    job: &WithinLimits<'_>,
    state: &ProtocolState,
) -> Result<Value, Refusal> {
    let all = join_all(nodes.peers.iter_mut().map(|peer| examine(peer, job, state))).await;
    // A node that is down is news. A gate that lets none be asked is an error.
    let is_gated =
        |peer: &NodeClient<'_, '_>| peer.failure.as_ref().is_some_and(|refusal| !refusal.is_of_the_target());
    if nodes.peers.iter().all(is_gated)
        || nodes.peers.iter().flat_map(|peer| &peer.failure).any(Refusal::is_stale)
    {
        return Err(nodes.too_few());
    }
    let describe = |(index, (peer, vitals)): (usize, (&NodeClient<'_, '_>, &Option<Vitals>))| {
        let Some(vitals) = vitals else {
            let failure = peer.failure.as_ref().map(|refusal| &refusal.failure);
            return json!({ "name": peer.node.name, "up": false, "code": failure.map(|failure| failure.code), "reason": failure.and_then(|failure| failure.reason()) });
        };
        let others = all
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index)
            .filter_map(|(_, other)| Some(other.as_ref()?.head.number));
        json!({
            "name": peer.node.name, "up": true, "height": vitals.head.number, "hash": vitals.head.hash,
            "age_seconds": vitals.head.age_seconds(),
            "lag": others.max().map(|highest| highest.saturating_sub(vitals.head.number)),
            "peers": vitals.peers, "syncing": vitals.is_syncing, "reorg_depth": vitals.reorg_depth, "ms": vitals.took.as_micros() as f64 / 1000.0,
        })
    };
    let heights: Vec<_> = all.iter().flatten().map(|vitals| vitals.head.number).collect();
    let spread = heights.iter().max().zip(heights.iter().min()).map_or(0, |(high, low)| high - low);
    // Nodes that have all stalled are not far apart.
    let usable =
        all.iter().flatten().filter(|vitals| evm.trust == Trust::Single || vitals.head.is_recent(evm));
    let verdict = if usable.count() >= evm.quorum && spread <= evm.max_lag { "pass" } else { "fail" };
    Ok(
        json!({ "verdict": verdict, "nodes": nodes.peers.iter().zip(&all).enumerate().map(describe).collect::<Vec<_>>() }),
    )
}

async fn examine(
    peer: &mut NodeClient<'_, '_>,
    job: &WithinLimits<'_>,
    state: &ProtocolState,
) -> Option<Vitals> {
    let start = Instant::now();
    let answers = peer
        .ask(&[Call::header("latest"), Call::new("net_peerCount", []), Call::new("eth_syncing", [])])
        .await?;
    let (took, [head, peers, syncing]) = (start.elapsed(), &answers[..]) else { return None };
    let Some(head) = head.header() else {
        peer.dismiss("it names no latest block");
        return None;
    };
    let name = &peer.node.name;
    let mut history = state.with(job.connection, |state| state.chains.get(name).cloned().unwrap_or_default());
    let reorg_depth = history.follow(peer, &head).await;
    state.with(job.connection, |state| state.chains.insert(name.clone(), history));
    let peers = peers.read::<String>().and_then(|count| quantity(&count.into()));
    let is_syncing = syncing.read::<IgnoredAny>().map(|_| syncing.read() != Some(false));
    Some(Vitals { head, peers, is_syncing, took, reorg_depth })
}

impl History {
    /// The deepest reorg of the last hour. It is unknown until there is an earlier call to compare with.
    async fn follow(&mut self, peer: &mut NodeClient<'_, '_>, head: &Header) -> Option<usize> {
        let (is_first, window) =
            (self.hashes.is_empty(), head.number.saturating_sub(WINDOW - 1)..=head.number);
        let anchor = self.hashes.range(..=head.number).next_back().map(|(height, _)| *height);
        let mut now =
            hashes(peer, window.clone().filter(|height| !self.hashes.contains_key(height)).chain(anchor))
                .await?;
        let differs = |now: &BTreeMap<u64, String>, height: &u64| now.get(height) != self.hashes.get(height);
        // If the newest block that was known stands, so do all before it.
        if anchor.is_some_and(|anchor| differs(&now, &anchor)) {
            now.extend(
                hashes(peer, self.hashes.keys().copied().filter(|height| *height <= head.number)).await?,
            );
            let depth = self.hashes.keys().filter(|height| differs(&now, height)).count();
            self.reorgs.insert(depth, Instant::now());
            self.hashes.clear();
        }
        self.hashes.extend(now);
        self.hashes
            .retain(|height, _| height >= window.start() && *height <= head.number.saturating_add(WINDOW));
        self.reorgs.retain(|_, seen| seen.elapsed() < REORG_MEMORY);
        (!is_first).then(|| self.reorgs.keys().next_back().copied().unwrap_or(0))
    }
}

async fn hashes(
    peer: &mut NodeClient<'_, '_>,
    heights: impl Iterator<Item = u64>,
) -> Option<BTreeMap<u64, String>> {
    let (heights, calls): (Vec<_>, Vec<_>) =
        heights.map(|height| (height, Call::header(&format!("{height:#x}")))).unzip();
    let answers = peer.ask(&calls).await?;
    heights.into_iter().zip(answers).map(|(height, answer)| Some((height, answer.header()?.hash))).collect()
}
