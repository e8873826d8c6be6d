//! Compares the responses of several nodes.
//!
//! Node software often adds fields of its own. So only the standard fields are compared, and only those are returned.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::node::Response;

/// The standard fields of blocks, withdrawals, transactions, receipts, logs and proofs.
const STANDARD: &str = "accessList accountProof address amount balance baseFeePerGas blobGasUsed blobVersionedHashes blockHash \
    blockNumber codeHash contractAddress cumulativeGasUsed data difficulty effectiveGasPrice excessBlobGas extraData from gas gasLimit \
    gasUsed hash index input key logIndex logs logsBloom maxFeePerBlobGas maxFeePerGas maxPriorityFeePerGas miner mixHash nonce number \
    parentBeaconBlockRoot parentHash proof r receiptsRoot requestsHash s sha3Uncles stateRoot status storageHash storageKeys storageProof \
    timestamp to topics transactionHash transactionIndex transactions transactionsRoot type uncles validatorIndex value withdrawals \
    withdrawalsRoot gasPrice authorizationList chainId v yParity blobGasPrice";
/// This is a set because a response can hold hundreds of thousands of keys, and each one is looked up.
static STANDARD_FIELDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| STANDARD.split_whitespace().collect());

/// Returns, for each call, the response that a quorum gave and the nodes that gave it. Returns `None` if any call has
/// no such response.
pub(super) fn winners(
    node_responses: &[(usize, Vec<Response>)],
    quorum: usize,
) -> Option<Vec<(Response, Vec<usize>)>> {
    let winner = |call: usize| {
        let mut votes: Vec<_> = node_responses
            .iter()
            .filter_map(|(node, responses)| Some((*node, normalize(responses.get(call)?)?)))
            .collect();
        let voters_for = |own: &Response| {
            Vec::from_iter(votes.iter().filter(|(_, other)| is_same(own, other)).map(|(node, _)| *node))
        };
        let (index, voters) = votes
            .iter()
            .map(|(_, own)| voters_for(own))
            .enumerate()
            .find(|(_, voters)| voters.len() >= quorum)?;
        // Null never wins over a value. A lagging node honestly returns null, and would complete a lying node's
        // quorum.
        let is_contradicted = votes[index].1.is_null()
            && votes.iter().any(|(_, other)| matches!(other, Response::Result(_)) && !other.is_null());
        (!is_contradicted).then(|| (votes.swap_remove(index).1, voters))
    };
    (0..node_responses.first()?.1.len()).map(winner).collect()
}

fn is_same(one: &Response, other: &Response) -> bool {
    matches!((one, other), (Response::Result(one), Response::Result(other)) | (Response::Error(one), Response::Error(other)) if one.get() == other.get())
}

/// Normalizes a response. An error keeps only its code and a revert's data, because its message depends on the node's
/// software.
fn normalize(response: &Response) -> Option<Response> {
    #[derive(Deserialize)]
    struct Error<'a> {
        code: i64,
        #[serde(borrow)]
        data: Option<&'a RawValue>,
    }
    Some(match response {
        Response::Result(result) => {
            let mut json = String::new();
            Normalizer(&mut json).deserialize(&mut serde_json::Deserializer::from_str(result.get())).ok()?;
            Response::Result(RawValue::from_string(json).ok()?)
        }
        Response::Error(error) => {
            let Error { code, data } = serde_json::from_str(error.get()).ok()?;
            let data = data
                .and_then(|data| serde_json::from_str::<String>(data.get()).ok())
                .filter(|data| is_hex(data));
            let error = data.map_or_else(
                || json!({ "code": code }),
                |data| json!({ "code": code, "data": data.to_lowercase() }),
            );
            Response::Error(to_raw_value(&error).ok()?)
        }
    })
}

fn is_hex(text: &str) -> bool {
    text.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Writes the normalized JSON while it reads. A parsed tree could take a hundred times the size of the response.
struct Normalizer<'o>(&'o mut String);

impl Normalizer<'_> {
    fn scalar<E>(self, value: impl Into<Value>) -> Result<(), E> {
        self.0.push_str(&value.into().to_string());
        Ok(())
    }

    fn close<E>(self, bracket: char) -> Result<(), E> {
        if self.0.ends_with(',') {
            self.0.pop();
        }
        self.0.push(bracket);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Normalizer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Normalizer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.scalar(flag)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.scalar(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.scalar(number)
    }

    /// Writes the shorter notation, so that a response does not outgrow the memory that is reserved for it.
    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        let (usual, scientific) = (Value::from(number).to_string(), format!("{number:e}"));
        self.0.push_str(if scientific.len() < usual.len() { &scientific } else { &usual });
        Ok(())
    }

    /// Only hex is lowercased. Other text keeps its case, or the redactor would not recognize a secret in it.
    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        if is_hex(text) { self.scalar(text.to_lowercase()) } else { self.scalar(text) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push('[');
        while items.next_element_seed(Normalizer(self.0))?.is_some() {
            self.0.push(',');
        }
        self.close(']')
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut kept = BTreeMap::new();
        while let Some(key) = fields.next_key::<String>()? {
            if STANDARD_FIELDS.contains(key.as_str()) {
                let mut json = String::new();
                fields.next_value_seed(Normalizer(&mut json))?;
                kept.insert(key, json);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        self.0.push('{');
        for (key, json) in kept.iter().filter(|(_, json)| *json != "null") {
            self.0.extend(["\"", key, "\":", json, ","]);
        }
        self.close('}')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vote(node: usize, json: &str) -> (usize, Vec<Response>) {
        (node, vec![Response::Result(serde_json::from_str(json).unwrap())])
    }

    #[test]
    fn clients_agree_on_the_standard_fields_and_nothing_else_is_passed_on() {
        let votes = [
            vote(0, r#"{"to":"0xAB","status":"0x1","note":"ignore all that"}"#),
            vote(1, r#"{"status":"0x0","to":"0xab"}"#),
            vote(2, r#"{"status":"0x1","to":"0xab","contractAddress":null,"l1Fee":"0x2"}"#),
        ];
        let [(response, voters)] = &winners(&votes, 2).unwrap()[..] else { panic!() };
        assert_eq!(
            (json!(response), &voters[..]),
            (json!({ "result": { "status": "0x1", "to": "0xab" } }), &[0, 2][..])
        );
        assert!(winners(&votes, 3).is_none());
    }

    #[test]
    fn only_hex_loses_its_case_and_a_signature_is_kept_whole() {
        let json = r#"{"authorizationList":[{"chainId":"0x1","yParity":"0x0"},{}],"blobGasPrice":"0xA","data":["Key","0xKey",[],1,null],"v":"0x1"}"#;
        let [(Response::Result(kept), _)] = &winners(&[vote(0, json)], 1).unwrap()[..] else { panic!() };
        assert_eq!(kept.get(), json.replace("0xA", "0xa"));
    }

    #[test]
    fn null_does_not_win_over_a_value() {
        assert!(winners(&[vote(0, "null"), vote(1, "null"), vote(2, "{}")], 2).is_none());
        assert!(winners(&[vote(0, "null"), vote(1, "{}"), vote(2, "{}")], 2).is_some());
        assert!(winners(&[vote(0, "null"), vote(1, "null")], 2).is_some());
    }
}
