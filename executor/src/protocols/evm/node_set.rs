//! The nodes of a connection, as one job uses them.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use legate_protocol::Code;

use super::CallResult;
use super::node::{Call, NodeClient, Response};
use crate::refusal::Refusal;

/// How much longer the slower nodes get, once enough nodes have responded.
const GRACE: Duration = Duration::from_millis(250);

pub(super) struct NodeSet<'a, 'j> {
    pub(super) clients: Vec<NodeClient<'a, 'j>>,
    /// After this many nodes have responded, the slower ones are skipped.
    pub(super) enough_responses: Option<usize>,
    /// The indices of the nodes that were skipped for being slow.
    pub(super) skipped: HashSet<usize>,
}

impl<'a, 'j> NodeSet<'a, 'j> {
    pub(super) fn new(clients: Vec<NodeClient<'a, 'j>>) -> Self {
        Self { clients, enough_responses: None, skipped: HashSet::new() }
    }

    pub(super) fn all_indices(&self) -> Vec<usize> {
        (0..self.clients.len()).collect()
    }

    pub(super) fn names(&self, indices: &[usize]) -> Vec<String> {
        indices.iter().map(|&index| self.clients[index].node.name.clone()).collect()
    }

    /// Tries the nodes in the order of the connection file, and returns the responses of the first one that works.
    pub(super) async fn first_response(&mut self, calls: &[Call]) -> Result<Vec<CallResult>, Refusal> {
        for client in &mut self.clients {
            if let Some(responses) = client.send(calls).await {
                return Ok(responses
                    .into_iter()
                    .map(|response| CallResult {
                        response,
                        nodes: vec![client.node.name.clone()],
                        block: None,
                    })
                    .collect());
            }
        }
        Err(self.too_few_nodes())
    }

    /// Sends `calls` to the nodes in `among` concurrently. Nodes that share a socket address get only one vote.
    pub(super) async fn gather(&mut self, among: &[usize], calls: &[Call]) -> Vec<(usize, Vec<Response>)> {
        let is_selected = |index: &usize| among.contains(index) && !self.skipped.contains(index);
        let selected = self.clients.iter_mut().enumerate().filter(|(index, _)| is_selected(index));
        let mut pending: FuturesUnordered<_> =
            selected.map(|(index, client)| async move { (index, client.send(calls).await) }).collect();
        let (mut node_responses, mut ended) = (Vec::new(), Vec::new());
        let mut until = None;
        while let Ok(Some((index, responses))) = match until {
            Some(until) => tokio::time::timeout_at(until, pending.next()).await,
            None => Ok(pending.next().await),
        } {
            ended.push(index);
            node_responses.extend(responses.map(|responses| (index, responses)));
            until = until.or_else(|| {
                self.enough_responses
                    .filter(|enough| node_responses.len() >= *enough)
                    .map(|_| tokio::time::Instant::now() + GRACE)
            });
        }
        drop(pending);
        self.skipped.extend(among.iter().filter(|index| !ended.contains(index)));
        node_responses.sort_by_key(|(index, _)| *index);
        let mut sockets = HashSet::new();
        node_responses.retain(|(index, _)| {
            let is_distinct = self.clients[*index].socket().is_none_or(|socket| sockets.insert(socket));
            if !is_distinct {
                self.clients[*index].mark_unusable(
                    "the node is at the same address as an earlier node, so it has no vote of its own",
                );
            }
            is_distinct
        });
        node_responses
    }

    /// The refusal when too few nodes responded. If every node failed in the same way, the job gets that failure.
    pub(super) fn too_few_nodes(&self) -> Refusal {
        let failures: Vec<_> = self.clients.iter().filter_map(|client| client.failure.as_ref()).collect();
        let refusal = match (failures.iter().find(|refusal| refusal.is_stale()), failures.first()) {
            (Some(stale), _) => stale,
            (_, Some(first))
                if failures.len() == self.clients.len()
                    && failures.iter().all(|other| other.failure == first.failure) =>
            {
                first
            }
            _ => return self.refusal("quorum", "too few nodes gave a usable response"),
        };
        Refusal { detail: self.describe_failures("no node could be used"), ..(*refusal).clone() }
    }

    pub(super) fn refusal(&self, reason: &'static str, summary: &str) -> Refusal {
        Refusal::new(Code::FetchFailed, reason, self.describe_failures(summary))
    }

    fn describe_failures(&self, summary: &str) -> String {
        let each = self.clients.iter().filter_map(|client| {
            Some(format!(". `{}`: {}", client.node.name, client.failure.as_ref()?.detail))
        });
        format!("{summary}{}", each.collect::<String>())
    }
}
