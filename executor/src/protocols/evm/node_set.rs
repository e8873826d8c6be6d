//! All of a connection's nodes, as one job asks them.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use legate_protocol::Code;

use super::Read;
use super::node::{Call, NodeClient, Response};
use crate::refusal::Refusal;

/// How long the others get, once enough have answered.
const GRACE: Duration = Duration::from_millis(250);

pub(super) struct NodeSet<'a, 'j> {
    pub(super) peers: Vec<NodeClient<'a, 'j>>,
    /// With this many answers in, slower nodes are left behind.
    pub(super) hurry_at: Option<usize>,
    /// Those that were.
    pub(super) left_behind: HashSet<usize>,
}

impl<'a, 'j> NodeSet<'a, 'j> {
    pub(super) fn new(peers: Vec<NodeClient<'a, 'j>>) -> Self {
        Self { peers, hurry_at: None, left_behind: HashSet::new() }
    }

    pub(super) fn everyone(&self) -> Vec<usize> {
        (0..self.peers.len()).collect()
    }

    pub(super) fn names(&self, indices: &[usize]) -> Vec<String> {
        indices.iter().map(|&index| self.peers[index].node.name.clone()).collect()
    }

    /// Tries the nodes in the file's order.
    pub(super) async fn first_to_answer(&mut self, calls: &[Call]) -> Result<Vec<Read>, Refusal> {
        for peer in &mut self.peers {
            if let Some(responses) = peer.ask(calls).await {
                return Ok(responses
                    .into_iter()
                    .map(|response| Read { response, nodes: vec![peer.node.name.clone()], block: None })
                    .collect());
            }
        }
        Err(self.too_few())
    }

    /// Asks these nodes at once. Two names for one socket address have one vote.
    pub(super) async fn gather(&mut self, among: &[usize], calls: &[Call]) -> Vec<(usize, Vec<Response>)> {
        let is_asked = |index: &usize| among.contains(index) && !self.left_behind.contains(index);
        let asked = self.peers.iter_mut().enumerate().filter(|(index, _)| is_asked(index));
        let mut asking: FuturesUnordered<_> =
            asked.map(|(index, peer)| async move { (index, peer.ask(calls).await) }).collect();
        let (mut answers, mut ended) = (Vec::new(), Vec::new());
        let mut until = None;
        while let Ok(Some((index, responses))) = match until {
            Some(until) => tokio::time::timeout_at(until, asking.next()).await,
            None => Ok(asking.next().await),
        } {
            ended.push(index);
            answers.extend(responses.map(|responses| (index, responses)));
            until = until.or_else(|| {
                self.hurry_at
                    .filter(|enough| answers.len() >= *enough)
                    .map(|_| tokio::time::Instant::now() + GRACE)
            });
        }
        drop(asking);
        self.left_behind.extend(among.iter().filter(|index| !ended.contains(index)));
        answers.sort_by_key(|(index, _)| *index);
        let mut sockets = HashSet::new();
        answers.retain(|(index, _)| {
            let is_own = self.peers[*index].socket().is_none_or(|socket| sockets.insert(socket));
            if !is_own {
                self.peers[*index]
                    .dismiss("it is at the same address as an earlier node, so it has no vote of its own");
            }
            is_own
        });
        answers
    }

    /// Where every node was refused alike, that refusal is the job's.
    pub(super) fn too_few(&self) -> Refusal {
        let failures: Vec<_> = self.peers.iter().filter_map(|peer| peer.failure.as_ref()).collect();
        let refusal = match (failures.iter().find(|refusal| refusal.is_stale()), failures.first()) {
            (Some(stale), _) => stale,
            (_, Some(first))
                if failures.len() == self.peers.len()
                    && failures.iter().all(|other| other.failure == first.failure) =>
            {
                first
            }
            _ => return self.refusal("quorum", "too few nodes gave a usable answer"),
        };
        Refusal { detail: self.troubles("no node could be used"), ..(*refusal).clone() }
    }

    pub(super) fn refusal(&self, reason: &'static str, what: &str) -> Refusal {
        Refusal::new(Code::FetchFailed, reason, self.troubles(what))
    }

    fn troubles(&self, what: &str) -> String {
        let each = self
            .peers
            .iter()
            .filter_map(|peer| Some(format!(". `{}`: {}", peer.node.name, peer.failure.as_ref()?.detail)));
        format!("{what}{}", each.collect::<String>())
    }
}
