//! Comparing answers. Clients add fields of their own, so only the standard ones are compared, and only those are passed on.

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::node::Response;

/// Of blocks, withdrawals, transactions, receipts, logs and proofs.
const STANDARD: &str = "accessList accountProof address amount balance baseFeePerGas blobGasUsed blobVersionedHashes blockHash \
    blockNumber codeHash contractAddress cumulativeGasUsed data difficulty effectiveGasPrice excessBlobGas extraData from gas gasLimit \
    gasUsed hash index input key logIndex logs logsBloom maxFeePerBlobGas maxFeePerGas maxPriorityFeePerGas miner mixHash nonce number \
    parentBeaconBlockRoot parentHash proof r receiptsRoot requestsHash s sha3Uncles stateRoot status storageHash storageKeys storageProof \
    timestamp to topics transactionHash transactionIndex transactions transactionsRoot type uncles validatorIndex value withdrawals \
    withdrawalsRoot gasPrice";

/// For each call, the answer that a quorum gave and who gave it. None if any call has no such answer.
pub(super) fn winners(
    answers: &[(usize, Vec<Response>)],
    quorum: usize,
) -> Option<Vec<(Response, Vec<usize>)>> {
    let winner = |call: usize| {
        let mut votes: Vec<_> = answers
            .iter()
            .filter_map(|(node, responses)| Some((*node, normal(responses.get(call)?)?)))
            .collect();
        let voters_for = |own: &Response| {
            Vec::from_iter(votes.iter().filter(|(_, other)| is_same(own, other)).map(|(node, _)| *node))
        };
        let (place, voters) = votes
            .iter()
            .map(|(_, own)| voters_for(own))
            .enumerate()
            .find(|(_, voters)| voters.len() >= quorum)?;
        Some((votes.swap_remove(place).1, voters))
    };
    (0..answers.first()?.1.len()).map(winner).collect()
}

fn is_same(one: &Response, other: &Response) -> bool {
    matches!((one, other), (Response::Result(one), Response::Result(other)) | (Response::Error(one), Response::Error(other)) if one.get() == other.get())
}

/// Of an error, only its code and a revert's data count. Its words are each client's own.
fn normal(response: &Response) -> Option<Response> {
    Some(match response {
        Response::Result(result) => {
            Response::Result(to_raw_value(&standard(serde_json::from_str(result.get()).ok()?)).ok()?)
        }
        Response::Error(error) => {
            let error: Value = serde_json::from_str(error.get()).ok()?;
            let data = error["data"].as_str().filter(|data| data.starts_with("0x"));
            Response::Error(to_raw_value(&standard_error(error["code"].as_i64()?, data)).ok()?)
        }
    })
}

fn standard_error(code: i64, data: Option<&str>) -> Value {
    data.map_or_else(|| json!({ "code": code }), |data| json!({ "code": code, "data": data.to_lowercase() }))
}

fn standard(value: Value) -> Value {
    match value {
        Value::String(text) => text.to_lowercase().into(),
        Value::Array(items) => items.into_iter().map(standard).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(key, value)| {
                !value.is_null() && STANDARD.split_whitespace().any(|known| known == key)
            });
            let mut kept: serde_json::Map<_, _> = kept.map(|(key, value)| (key, standard(value))).collect();
            kept.sort_keys();
            kept.into()
        }
        other => other,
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
}
