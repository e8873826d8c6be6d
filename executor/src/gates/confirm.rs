//! Gate 6: a write has a yes from this side (LEGATE-SEC-005).

use std::time::Instant;

use legate_policy::Class;
use legate_protocol::Code;
use legate_state::{Counters, JobFacts};

use super::network::Cleared;
use super::reads_as;
use crate::refusal::Refusal;

/// The job may be given a credential. Nothing before this touches a store.
pub(crate) struct Permit<'a> {
    cleared: Cleared<'a>,
    class: Class,
}

reads_as!(Permit.cleared: Cleared);

impl Permit<'_> {
    pub(crate) fn is_write(&self) -> bool {
        self.class != Class::Read
    }
}

pub(crate) fn check<'a>(
    cleared: Cleared<'a>,
    counters: &Counters,
    facts: &mut JobFacts,
) -> Result<Permit<'a>, Refusal> {
    let class = cleared.connection.classify(cleared.method, cleared.url.path());
    facts.class = Some(class.as_str());
    match class {
        Class::Read => {}
        _ if cleared.call.job.failover => return Err(Refusal::no_failover()),
        Class::WriteReversible => use_standing_approval(&cleared, counters)?,
        Class::WriteIrreversible => {
            let detail = "the write is classed `write_irreversible`, which no standing approval covers";
            return Err(Refusal::new(Code::ConfirmDenied, "irreversible", detail));
        }
    }
    Ok(Permit { cleared, class })
}

fn use_standing_approval(cleared: &Cleared<'_>, counters: &Counters) -> Result<(), Refusal> {
    let name = &cleared.connection.name;
    let approvals = cleared.connection.standing_approvals(cleared.method, cleared.url.path());
    if approvals.is_empty() {
        let detail = format!(
            "no [[standing]] entry in connections/{name}.toml covers this write; add one if it should run"
        );
        return Err(Refusal::new(Code::ConfirmDenied, "unapproved", detail));
    }
    for (standing, rate) in approvals.into_iter().filter_map(|standing| Some((standing, standing.limit()?))) {
        // Counted before the write is sent, or concurrent writes could pass the cap together.
        counters
            .take(format!("{name} {}", standing.identity()), rate.calls, rate.window.0, Instant::now())
            .map_err(|wait| {
            let detail = format!("a standing approval in `{name}` has reached its `limit` of {rate}");
            Refusal::new(Code::ConfirmDenied, "limit", detail).retry_after(wait)
        })?;
    }
    Ok(())
}
