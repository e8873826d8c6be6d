//! Gate 5: the allowlist admits the request, at the addresses that its host has now (LEGATE-SEC-003).

use legate_allowlist::{Admitted, Verdict};
use legate_policy::Policy;
use legate_protocol::Code;
use legate_state::JobFacts;

use super::ceiling::Inside;
use super::reads_as;
use crate::refusal::Refusal;

pub(crate) struct Cleared<'a> {
    inside: Inside<'a>,
    /// The name is resolved once, here. Only these addresses are dialled.
    pub(crate) admitted: Admitted,
}

reads_as!(Cleared.inside: Inside);

pub(crate) async fn clear<'a>(
    inside: Inside<'a>,
    policy: &Policy,
    facts: &mut JobFacts,
) -> Result<Cleared<'a>, Refusal> {
    let (allowlist, request, host) = (policy.allowlist(), inside.network_request(), inside.origin.host());
    facts.address = host.address();
    if let Some(denial) = allowlist.refusal_before_lookup(request) {
        return Err(blocked(&denial, facts));
    }
    let addresses = match host.address() {
        Some(address) => vec![address],
        None => legate_dial::resolve(&host.to_string())
            .await
            .map_err(|error| Refusal::new(Code::FetchFailed, "dns", error))?,
    };
    facts.address = addresses.first().copied();
    let admitted = allowlist.admit(request, &addresses).map_err(|denial| blocked(&denial, facts))?;
    if let Some(&first) = admitted.addresses().first() {
        note_address(&admitted, first, facts);
    }
    Ok(Cleared { inside, admitted })
}

pub(super) fn note_address(admitted: &Admitted, address: std::net::SocketAddr, facts: &mut JobFacts) {
    facts.address = Some(address.ip());
    facts.rule = admitted.rule_for(address).map(str::to_owned);
}

pub(super) fn blocked(denial: &Verdict<'_>, facts: &mut JobFacts) -> Refusal {
    facts.rule = denial.rule().map(str::to_owned);
    Refusal::plain(Code::NetworkBlocked, denial)
}
