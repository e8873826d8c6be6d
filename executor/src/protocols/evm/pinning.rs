//! Rewrites a call so that it reads one specific block, which is named by its hash.

use legate_policy::{EvmMethod, Pinning};
use legate_protocol::Code;
use serde_json::{Value, json};

use super::node::{Call, Header};
use super::quantity;
use crate::refusal::Refusal;

const TAGS: [&str; 4] = ["latest", "safe", "finalized", "earliest"];

/// A call, and the block that the nodes must agree on before the call is sent.
pub(super) struct Plan<'c> {
    call: &'c Call,
    pinning: Pinning,
    /// A tag or a number. This is `None` if the call names a hash itself, or needs no block.
    pub(super) block: Option<String>,
}

fn invalid(detail: &str) -> Refusal {
    Refusal::new(Code::InvalidRequest, "input", detail)
}

fn is_hash(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.len() == 66)
}

fn block_named(value: Option<&Value>) -> Result<Option<String>, Refusal> {
    match value {
        None | Some(Value::Null) => Ok(Some(TAGS[0].into())),
        Some(hash) if is_hash(hash) => Ok(None),
        Some(Value::Object(named)) if named.len() == 1 && named.contains_key("blockNumber") => block_named(named.get("blockNumber")),
        Some(Value::Object(named)) if named.get("blockHash").is_some_and(is_hash) => Ok(None),
        Some(Value::String(tag)) if TAGS.contains(&tag.as_str()) => Ok(Some(tag.clone())),
        Some(number) => quantity(number).map(|number| Some(format!("{number:#x}"))).ok_or_else(|| {
            invalid("a block is a hex number, a hash, latest, safe, finalized or earliest; nodes cannot agree on `pending`")
        }),
    }
}

impl<'c> Plan<'c> {
    pub(super) fn of(call: &'c Call) -> Result<Self, Refusal> {
        let pinning = EvmMethod::ALL
            .iter()
            .find(|method| method.name == call.method)
            .map_or(Pinning::Impossible, |method| method.pinning);
        let block = match pinning {
            Pinning::State(index) if call.params.len() < index => {
                return Err(invalid("a parameter is missing"));
            }
            Pinning::State(index) => block_named(call.params.get(index))?,
            Pinning::Block(_) => block_named(call.params.first())?,
            Pinning::Height => block_named(None)?,
            Pinning::Logs => range_end(call.params.first().unwrap_or(&Value::Null))?,
            Pinning::Needless => None,
            Pinning::Impossible => return Err(invalid("nodes cannot agree on this method")),
        };
        Ok(Self { call, pinning, block })
    }

    /// Returns the result of a call that only asks for the block's height.
    pub(super) fn result_from(&self, block: &Header) -> Option<Value> {
        (self.pinning == Pinning::Height).then(|| format!("{:#x}", block.number).into())
    }

    pub(super) fn pinned_to(&self, block: Option<&Header>) -> Call {
        let mut call = self.call.clone();
        let mut set = |index: usize, value: Value| {
            call.params.resize(call.params.len().max(index + 1), Value::Null);
            call.params[index] = value;
        };
        let canonical = |hash: &Value| json!({ "blockHash": hash, "requireCanonical": true });
        match (self.pinning, block) {
            (Pinning::State(index), Some(block)) => set(index, canonical(&json!(block.hash))),
            (Pinning::State(index), None) => set(
                index,
                canonical(self.call.params[index].get("blockHash").unwrap_or(&self.call.params[index])),
            ),
            (Pinning::Block(by_hash), block) => {
                block.iter().for_each(|block| set(0, json!(block.hash)));
                call.method = by_hash.into();
            }
            (Pinning::Logs, Some(block)) => {
                set(0, pinned_filter(&self.call.params[0], self.block.as_deref(), block))
            }
            (Pinning::Height, _) => call = Call::new("eth_chainId", []),
            _ => {}
        }
        call
    }
}

/// Returns the block at which a log filter's range ends. The range must start at that same block or at a fixed one.
fn range_end(filter: &Value) -> Result<Option<String>, Refusal> {
    const KEYS: [&str; 5] = ["address", "topics", "blockHash", "fromBlock", "toBlock"];
    if !filter.as_object().is_some_and(|keys| keys.keys().all(|key| KEYS.contains(&key.as_str()))) {
        return Err(invalid("a filter has only address, topics, blockHash, fromBlock and toBlock"));
    }
    if is_hash(&filter["blockHash"]) {
        return Ok(None);
    }
    match (block_named(filter.get("fromBlock"))?, block_named(filter.get("toBlock"))?) {
        (Some(from), Some(to)) if from == to || from == "earliest" || from.starts_with("0x") => Ok(Some(to)),
        _ => Err(invalid("`fromBlock` is a number, or the same as `toBlock`")),
    }
}

fn pinned_filter(filter: &Value, named: Option<&str>, block: &Header) -> Value {
    let is_one_block = block_named(filter.get("fromBlock")).is_ok_and(|from| from.as_deref() == named);
    let mut filter = filter.as_object().cloned().unwrap_or_default();
    if is_one_block {
        filter.retain(|key, _| !key.ends_with("Block"));
        filter.insert("blockHash".into(), json!(block.hash));
    } else {
        filter.insert("toBlock".into(), format!("{:#x}", block.number).into());
    }
    filter.into()
}
