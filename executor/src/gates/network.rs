//! Gate 5: the allowlist admits the request, at the addresses that its host has now (LEGATE-SEC-003).

use legate_allowlist::{Admitted, Verdict};
use legate_policy::Policy;
use legate_protocol::Code;
use legate_state::JobFacts;

use super::ceiling::Inside;
use super::reads_as;
use crate::reach::{self, Hop};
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
    let addresses = reach::addresses(allowlist, request).await?;
    facts.address = addresses.first().copied();
    let admitted = allowlist.admit(request, &addresses).map_err(|denial| blocked(&denial, facts))?;
    note_hop(&admitted, admitted.addresses().first().map_or(Hop::Proxy, |&first| Hop::Address(first)), facts);
    Ok(Cleared { inside, admitted })
}

pub(super) fn note_hop(admitted: &Admitted, hop: Hop, facts: &mut JobFacts) {
    facts.address = hop.address();
    facts.rule = hop.rule_in(admitted).map(str::to_owned);
}

pub(super) fn blocked(denial: &Verdict<'_>, facts: &mut JobFacts) -> Refusal {
    facts.rule = denial.rule().map(str::to_owned);
    Refusal::plain(Code::NetworkBlocked, denial)
}
