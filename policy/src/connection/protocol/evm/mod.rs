//! `[evm]`: the nodes of one chain, and how far their word is trusted (LEGATE-SEC-022).

mod methods;
mod node;

use std::collections::{BTreeMap, HashSet};
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use legate_allowlist::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::methods::{EvmMethod, Pinning};
pub use self::node::Node;
use self::node::NodeEntry;
use super::{Around, Declared, Protocol, Table};
use crate::connection::flow::Kind;
use crate::connection::input::InputSchema;
use crate::{Action, Class, Period};

const MOST_NODES: usize = 9;
const LARGEST_BATCH: usize = 50;
const DEFAULT_CALLS_PER_DAY: u32 = 100_000;
/// Each call of the last day is remembered.
const MOST_CALLS_PER_DAY: u32 = 1_000_000;
/// Ethereum's finalised block moves 32 at a time.
const DEFAULT_LAG: u32 = 64;
/// Ethereum would have to miss 25 blocks in a row. It also leaves room for a clock that is a little wrong.
const DEFAULT_AGE: Duration = Duration::from_secs(300);
const DEFAULT_CONCURRENCY: u32 = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EvmTable {
    chain_id: NonZeroU64,
    trust: Option<Trust>,
    /// How many nodes must agree; more than half unless given.
    quorum: Option<NonZeroU32>,
    /// How many blocks apart the nodes of a quorum may be.
    max_lag: Option<u32>,
    /// How old the block that stands for `latest` may be.
    max_age: Option<Period>,
    calls_per_day: Option<NonZeroU32>,
    nodes: Vec<NodeEntry>,
}

/// How far an answer can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// It is one node's word.
    Single,
    /// A quorum of nodes gave it, for one block.
    CrossChecked,
}

/// The nodes of one chain.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the file")]
#[non_exhaustive]
pub struct Evm {
    pub chain_id: u64,
    pub trust: Trust,
    /// One, under [`Trust::Single`].
    pub quorum: usize,
    pub max_lag: u64,
    pub max_age: Period,
    pub calls_per_day: u32,
    pub nodes: Vec<Node>,
}

impl Table for EvmTable {
    fn declare(self, around: &Around<'_>) -> Result<Declared, String> {
        if around.is_for_devices || !around.origins.is_empty() {
            return Err("its `nodes` say where calls go; take `origins` and `devices` out".into());
        }
        if !matches!(around.kind, Some(Kind::None | Kind::ApiKey | Kind::BearerToken | Kind::BasicAuth)) {
            return Err("its `kind` is none, api_key, bearer_token or basic_auth".into());
        }
        let nodes = self.nodes.into_iter().map(NodeEntry::validate).collect::<Result<Vec<_>, _>>()?;
        let (names, origins): (HashSet<_>, HashSet<_>) =
            nodes.iter().map(|node| (&node.name, &node.origin)).unzip();
        if !(1..=MOST_NODES).contains(&nodes.len())
            || names.len() < nodes.len()
            || origins.len() < nodes.len()
        {
            return Err(format!(
                "it needs 1 to {MOST_NODES} [[evm.nodes]], each with a name and an origin of its own"
            ));
        }
        let (trust, majority) = (self.trust.unwrap_or(Trust::CrossChecked), nodes.len() / 2 + 1);
        let quorum = match (trust, self.quorum.map(|quorum| quorum.get() as usize)) {
            (Trust::Single, None) if self.max_lag.is_none() && self.max_age.is_none() => 1,
            (Trust::Single, _) => {
                return Err(
                    "`quorum`, `max_lag` and `max_age` are for trust = \"cross_checked\"; take them out"
                        .into(),
                );
            }
            _ if nodes.len() == 1 => {
                return Err(
                    "one node cannot be cross-checked; add others, or write trust = \"single\"".into()
                );
            }
            (_, Some(quorum)) if !(majority..=nodes.len()).contains(&quorum) => {
                return Err(format!(
                    "`quorum` is from {majority} to {}, so that two quorums never disagree",
                    nodes.len()
                ));
            }
            (_, quorum) => quorum.unwrap_or(majority),
        };
        let calls_per_day = self.calls_per_day.map_or(DEFAULT_CALLS_PER_DAY, NonZeroU32::get);
        if calls_per_day > MOST_CALLS_PER_DAY {
            return Err(format!("`calls_per_day` is at most {MOST_CALLS_PER_DAY}"));
        }
        let evm = Evm {
            chain_id: self.chain_id.get(),
            trust,
            quorum,
            max_lag: self.max_lag.unwrap_or(DEFAULT_LAG).into(),
            max_age: self.max_age.unwrap_or(Period(DEFAULT_AGE)),
            calls_per_day,
            nodes,
        };
        let (actions, paths) = (evm.actions()?, evm.nodes.iter().map(|node| node.pattern.clone()).collect());
        Ok(Declared {
            origins: evm.nodes.iter().map(|node| node.origin.clone()).collect(),
            placed: evm.nodes.iter().flat_map(Node::templates).collect(),
            concurrency: Some(DEFAULT_CONCURRENCY),
            test: Some("health"),
            remarks: evm.remarks(),
            ..Declared::new(Protocol::Evm(evm), actions, Method::Post, paths)
        })
    }
}

impl Evm {
    fn actions(&self) -> Result<BTreeMap<String, Action>, String> {
        let is_offered =
            |method: &&EvmMethod| self.trust == Trust::Single || method.pinning != Pinning::Impossible;
        let methods: Vec<_> = EvmMethod::ALL.iter().filter(is_offered).map(|method| method.name).collect();
        let call = json!({
            "type": "object", "required": ["method"], "additionalProperties": false,
            "properties": { "method": { "type": "string", "enum": methods }, "params": { "type": "array", "maxItems": 3 } },
        });
        let batch = json!({
            "required": ["calls"],
            "properties": { "calls": { "type": "array", "items": call, "minItems": 1, "maxItems": LARGEST_BATCH } },
        });
        let (chain, first) = (self.chain_id, self.nodes.first().ok_or("it has no node")?);
        let action = |(name, description, input): (&str, String, Value)| {
            let mut action = Action::of_protocol(
                Method::Post,
                &first.pattern,
                Class::Read,
                &description,
                "JSON-RPC".into(),
                InputSchema::new(Some(input))?,
            );
            action.path = first.url.clone();
            Ok((name.into(), action))
        };
        let all = [
            ("call", format!("Reads from chain {chain}, with one JSON-RPC method."), call),
            ("batch", format!("Makes several reads from chain {chain} at once."), batch),
            (
                "health",
                format!(
                    "Reports each node of chain {chain}: height, lag, peers, sync state and reorg depth."
                ),
                json!({}),
            ),
        ];
        all.into_iter().map(action).collect()
    }

    fn remarks(&self) -> Vec<String> {
        let hosts: HashSet<_> = self.nodes.iter().map(|node| node.origin.host()).collect();
        let mut remarks = vec![match self.trust {
            Trust::Single => "Each answer is one node's word.".into(),
            Trust::CrossChecked => {
                format!("Each answer needs {} of the {} nodes to agree.", self.quorum, self.nodes.len())
            }
        }];
        remarks.push(format!(
            "It makes at most {} calls a day, and can neither sign nor send.",
            self.calls_per_day
        ));
        if self.trust == Trust::CrossChecked && hosts.len() < self.nodes.len() {
            remarks.push("Some nodes share a host, so whoever controls it has several votes.".into());
        }
        remarks
    }
}
