//! Prepares the verdict for an origin whose host is a literal address, so that a job need not search the indexes.
//!
//! LEGATE-SEC-003: a prepared verdict admits exactly what [`Allowlist::admit`] admits, under the same rule. The
//! method, the path and a rule's expiry are still checked for each request.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::address::Destination;
use crate::allowlist::refusal_of_address;
use crate::rule::{Conditions, Rule};
use crate::{Admitted, Allowlist, Origin, Request};

/// An address is not prepared if more entries of `networks` contain it. Otherwise the time and the memory to load a
/// policy could grow with the number of origins times the number of rules.
const MAX_NETWORKS: usize = 8;

/// The rules that cover one origin's address.
#[derive(Debug)]
pub struct PreparedVerdict {
    origin: Origin,
    deny: Box<[Arc<Conditions>]>,
    /// The allow rules in file order, each with its verdict.
    allow: Box<[(Arc<Conditions>, Admitted)]>,
}

impl Allowlist {
    /// Returns `None` if the origin's host is a name, if no rule could admit its address, or if many rules cover it.
    pub fn prepare(&self, origin: &Origin) -> Option<PreparedVerdict> {
        let address = origin.host().address()?;
        let destination =
            Some(Destination::of(address)).filter(|&to| refusal_of_address(origin, to).is_none())?;
        let socket = SocketAddr::new(address.to_canonical(), origin.port());
        let verdict = |rule: &Rule| (rule.conditions.clone(), Admitted::at(socket, rule.name.clone()));
        // A `via_proxy` rule has only `hosts`, so it never covers a literal address.
        let allow = Box::from_iter(self.allow.rules_for_address(destination, MAX_NETWORKS)?.map(verdict));
        let deny =
            self.deny.rules_for_address(destination, MAX_NETWORKS)?.map(|rule| rule.conditions.clone());
        (!allow.is_empty()).then(|| PreparedVerdict { origin: origin.clone(), deny: deny.collect(), allow })
    }
}

impl PreparedVerdict {
    /// Returns `None` if the request is not admitted. [`Allowlist::admit`] then gives the reason.
    pub fn admit(&self, request: Request<'_>) -> Option<Admitted> {
        if *request.origin != self.origin || self.deny.iter().any(|rule| rule.restricts(request)) {
            return None;
        }
        self.allow.iter().find(|(rule, _)| rule.grants(request)).map(|(_, admitted)| admitted.clone())
    }
}
