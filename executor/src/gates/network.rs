//! Gate 5: the allowlist admits the request, at the addresses that its host has now (LEGATE-SEC-003).
//!
//! `legate-egress` decides. This gate records the decision for the audit log.

use legate_egress::{EgressError, Route};
use legate_state::JobFacts;

use super::content::Inspected;
use super::reads_as;
use crate::context::note_hop;
use crate::refusal::Refusal;

pub(crate) struct Routed<'a> {
    job: Inspected<'a>,
    pub(crate) route: Route,
}

reads_as!(Routed.job: Inspected);

pub(super) fn check<'a>(
    job: Inspected<'a>,
    route: Result<Route, EgressError>,
    facts: &mut JobFacts,
) -> Result<Routed<'a>, Refusal> {
    match &route {
        Ok(_) => {}
        Err(EgressError::Denied(denial)) => {
            (facts.address, facts.rule) = (denial.addresses.first().copied(), denial.rule.clone());
        }
        // An earlier attempt of the same job may have recorded a resolved address.
        Err(_) => facts.address = job.origin.host().address(),
    }
    let route = route?;
    note_hop(facts, &route, route.first_hop());
    Ok(Routed { job, route })
}
