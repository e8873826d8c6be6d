//! Resolves the connections' origins, and says which standing approvals can really let a write run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use legate_allowlist::{Origin, Request};
use legate_authoring::reachability;
use legate_policy::{Connection, Policy};
use serde::Serialize;

const MAX_CONCURRENT_LOOKUPS: usize = 32;

/// The addresses of each origin. An origin that did not resolve has no entry.
pub(crate) type Addresses = HashMap<Origin, Vec<IpAddr>>;

/// Returns the connection's origins and the origin of its token endpoint.
pub(crate) fn origins(connection: &Connection) -> impl Iterator<Item = &Origin> {
    let token_origin = connection.credential.flow.token_url().map(|url| &url.origin);
    connection.origins.iter().filter(|_| connection.helper().is_none()).chain(token_origin)
}

/// Resolves as many origins as it can within `timeout`. As for a job, a name is not sent to DNS if it is denied or if
/// the proxy resolves it.
pub(crate) async fn look_up(
    connections: impl Iterator<Item = &Connection>,
    policy: &Policy,
    timeout: Duration,
) -> Addresses {
    let (allowlist, mut addresses, mut names) = (policy.allowlist(), Addresses::new(), HashSet::new());
    for origin in connections.flat_map(origins) {
        let is_denied = || {
            allowlist
                .deny_rules_for(origin, &[])
                .iter()
                .any(|deny| deny.methods.is_empty() && deny.paths.is_empty())
        };
        let literal = origin.host().address();
        if literal.is_some()
            || is_denied()
            || allowlist.goes_via_proxy(Request { origin, method: None, path: None })
        {
            addresses.insert(origin.clone(), Vec::from_iter(literal));
        } else {
            names.insert(origin);
        }
    }
    let find = async |origin: &Origin| {
        Some((origin.clone(), legate_dial::resolve(&origin.host().to_string()).await.ok()?))
    };
    let lookups = stream::iter(names)
        .map(find)
        .buffer_unordered(MAX_CONCURRENT_LOOKUPS)
        .take_until(tokio::time::sleep(timeout));
    addresses.extend(lookups.filter_map(std::future::ready).collect::<Vec<_>>().await);
    addresses
}

/// Whether a standing approval lets a write run.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalState {
    Active,
    Expired,
    /// The connection or the allowlist refuses every write that the approval covers.
    NotAdmitted,
    /// That depends on the address of a name that did not resolve.
    Unresolved,
}

impl ApprovalState {
    pub(crate) fn may_run(self) -> bool {
        matches!(self, Self::Active | Self::Unresolved)
    }
}

/// Returns the state of each of the connection's standing approvals.
pub(crate) fn approval_states(
    connection: &Connection,
    policy: &Policy,
    addresses: &Addresses,
) -> Vec<ApprovalState> {
    let (approvals, mut admitted) = (connection.standing(), BTreeSet::new());
    let devices = policy.devices_of(connection).map(|device| (&device.origin, Some(device.name.as_str())));
    for (origin, device) in connection.origins.iter().map(|origin| (origin, None)).chain(devices) {
        if admitted.len() == approvals.iter().filter(|standing| !standing.has_expired()).count() {
            break;
        }
        let found = addresses.get(origin).cloned().unwrap_or_else(|| Vec::from_iter(origin.host().address()));
        admitted.extend(reachability(policy, connection, origin, &found, device).approvals);
    }
    let is_resolved = connection.origins.iter().all(|origin| addresses.contains_key(origin));
    let state = |(index, standing): (usize, &legate_policy::StandingApproval)| match () {
        () if standing.has_expired() || connection.has_expired() => ApprovalState::Expired,
        () if admitted.contains(&index) || connection.helper().is_some() => ApprovalState::Active,
        () if is_resolved => ApprovalState::NotAdmitted,
        () => ApprovalState::Unresolved,
    };
    approvals.iter().enumerate().map(state).collect()
}
