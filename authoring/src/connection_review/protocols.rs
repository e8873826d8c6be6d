//! The part of a review that describes a connection's protocol.

use std::collections::HashSet;

use legate_policy::{Evm, Postgres, Protocol, Trust};

pub(super) fn describe(protocol: &Protocol) -> Vec<String> {
    match protocol {
        Protocol::Evm(evm) => describe_evm(evm),
        Protocol::Mcp(mcp) if mcp.tools.is_empty() => {
            vec![
                "No tool is pinned, so no job can run. `legate connections tools` lists the server's tools."
                    .into(),
            ]
        }
        Protocol::Mcp(mcp) => {
            let pinned =
                "A tool is disabled while the server's definition of it differs from the pinned one.";
            let kept = mcp
                .keeps_sessions
                .then_some("The server's state carries over between the calls of one consumer.");
            std::iter::once(pinned).chain(kept).map(Into::into).collect()
        }
        Protocol::Postgres(Postgres { database, timeout, max_rows, .. }) => vec![format!(
            "It logs in to the database {database} over verified TLS. Each query is read-only, and ends after \
             {timeout:?} or {max_rows} rows."
        )],
    }
}

fn describe_evm(evm: &Evm) -> Vec<String> {
    let hosts: HashSet<_> = evm.nodes.iter().map(|node| node.origin.host()).collect();
    let mut lines = vec![match evm.trust {
        Trust::Single => "Each result comes from one node, and is not cross-checked.".into(),
        Trust::CrossChecked => {
            format!("Each result needs {} of the {} nodes to agree.", evm.quorum, evm.nodes.len())
        }
    }];
    lines.push(format!("It makes at most {} calls a day, and can neither sign nor send.", evm.calls_per_day));
    if evm.trust == Trust::CrossChecked && hosts.len() < evm.nodes.len() {
        lines.push("Some nodes share a host, so whoever controls it has several votes.".into());
    }
    lines
}
