//! `[evm]`: the nodes of one chain, and how their responses are cross-checked (LEGATE-SEC-022).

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
use super::{Protocol, ProtocolContext, ProtocolSetup, ProtocolTable};
use crate::connection::flow::Kind;
use crate::connection::input::InputSchema;
use crate::{Action, Class, Period};

const MAX_NODES: usize = 9;
const MAX_BATCH_CALLS: usize = 50;
const DEFAULT_CALLS_PER_DAY: u32 = 100_000;
/// The agent remembers each call of the last day, so the number of calls is bounded.
const MAX_CALLS_PER_DAY: u32 = 1_000_000;
/// Ethereum's finalised block advances 32 blocks at a time.
const DEFAULT_LAG: u32 = 64;
/// Ethereum would have to miss 25 blocks in a row to exceed this age. It also tolerates a slightly wrong
/// clock.
const DEFAULT_AGE: Duration = Duration::from_secs(300);
const DEFAULT_CONCURRENCY: u32 = 8;
const DEFAULT_TRUST: Trust = Trust::CrossChecked;

/// The nodes of one EVM chain, for `protocol = "evm"`. The platform can read the chain, but cannot sign or
/// send. The `kind` must be `none`, `api_key`, `bearer_token` or `basic_auth`, and the file cannot have
/// `origins` or `devices`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EvmTable {
    /// The id of the chain that every node must be on. The agent checks the id each time it opens a socket to
    /// a node.
    chain_id: NonZeroU64,
    /// How responses are verified. `cross_checked` returns a result only if a quorum of nodes agrees on it,
    /// and needs at least two nodes. `single` tries the nodes in the file's order until one responds, and
    /// returns that response unverified.
    #[schemars(extend("default" = DEFAULT_TRUST))]
    trust: Option<Trust>,
    /// How many nodes must agree on a result. The default is the smallest majority, such as 3 of 5 nodes, and
    /// a lower number is an error. You can set this key only with `trust = "cross_checked"`.
    quorum: Option<NonZeroU32>,
    /// How many blocks apart the nodes may be. For a call to succeed, only a quorum of the nodes (see
    /// `quorum`) needs to be this close together. For the `health` action to pass, all the nodes that respond
    /// must be this close. You can set this key only with `trust = "cross_checked"`.
    #[schemars(extend("default" = DEFAULT_LAG))]
    max_lag: Option<u32>,
    /// When a call asks for the block `latest`, the agent refuses a block that is older than this. Raise the
    /// limit for a chain that makes no blocks while it is idle. You can set this key only with
    /// `trust = "cross_checked"`.
    #[schemars(extend("default" = Period(DEFAULT_AGE)))]
    max_age: Option<Period>,
    /// How many calls may be made in any 24 hours, up to 1,000,000. A batch of ten calls counts as ten. Each
    /// replica has its own count, which survives a restart.
    #[schemars(extend("default" = DEFAULT_CALLS_PER_DAY))]
    calls_per_day: Option<NonZeroU32>,
    /// The nodes, from 1 to 9. Each node needs its own name and its own origin.
    nodes: Vec<NodeEntry>,
}

/// How a result was verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// The result comes from one node, and is not verified.
    Single,
    /// A quorum of nodes gave the same result for the same block.
    CrossChecked,
}

/// The nodes of one chain.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the file")]
#[non_exhaustive]
pub struct Evm {
    pub chain_id: u64,
    pub trust: Trust,
    /// How many nodes must agree. It is 1 under [`Trust::Single`].
    pub quorum: usize,
    pub max_lag: u64,
    pub max_age: Period,
    pub calls_per_day: u32,
    pub nodes: Vec<Node>,
}

impl ProtocolTable for EvmTable {
    fn declare(self, context: &ProtocolContext<'_>) -> Result<ProtocolSetup, String> {
        if context.is_for_devices || !context.origins.is_empty() {
            return Err("its `nodes` say where calls go; take `origins` and `devices` out".into());
        }
        if !matches!(context.kind, Some(Kind::None | Kind::ApiKey | Kind::BearerToken | Kind::BasicAuth)) {
            return Err("its `kind` is none, api_key, bearer_token or basic_auth".into());
        }
        let nodes = self.nodes.into_iter().map(NodeEntry::validate).collect::<Result<Vec<_>, _>>()?;
        let (names, origins): (HashSet<_>, HashSet<_>) =
            nodes.iter().map(|node| (&node.name, &node.origin)).unzip();
        if !(1..=MAX_NODES).contains(&nodes.len()) || names.len() < nodes.len() || origins.len() < nodes.len()
        {
            return Err(format!(
                "it needs 1 to {MAX_NODES} [[evm.nodes]], each with a name and an origin of its own"
            ));
        }
        let (trust, majority) = (self.trust.unwrap_or(DEFAULT_TRUST), nodes.len() / 2 + 1);
        let quorum = match (trust, self.quorum.map(|quorum| quorum.get() as usize)) {
            (Trust::Single, None) if self.max_lag.is_none() && self.max_age.is_none() => 1,
            (Trust::Single, _) => {
                return Err(
                    "`quorum`, `max_lag` and `max_age` are for trust = \"cross_checked\"; remove them".into(),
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
        if calls_per_day > MAX_CALLS_PER_DAY {
            return Err(format!("`calls_per_day` is at most {MAX_CALLS_PER_DAY}"));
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
        Ok(ProtocolSetup {
            origins: evm.nodes.iter().map(|node| node.origin.clone()).collect(),
            per_origin_templates: evm.nodes.iter().flat_map(Node::templates).collect(),
            concurrency: Some(DEFAULT_CONCURRENCY),
            test: Some("health"),
            ..ProtocolSetup::new(Protocol::Evm(evm), actions, Method::Post, paths)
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
            "properties": { "calls": { "type": "array", "items": call, "minItems": 1, "maxItems": MAX_BATCH_CALLS } },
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
}
