//! Gate 5: the allowlist admits the request, at the addresses that its host has now (LEGATE-SEC-003).

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;

use legate_allowlist::{Admitted, Verdict};
use legate_protocol::Code;
use legate_state::JobFacts;

use super::content::Inspected;
use super::reads_as;
use crate::reach::{self, ClientPem, Destination, Hop};
use crate::refusal::Refusal;

pub(crate) struct Cleared<'a> {
    inside: Inspected<'a>,
    pub(crate) route: Route<'a>,
}

pub(crate) enum Route<'a> {
    /// The name is resolved once, here. Only these addresses are dialled.
    Network(Admitted),
    /// The connection's own Unix socket, and never anything else.
    Helper(&'a Path),
}

reads_as!(Cleared.inside: Inspected);

impl Cleared<'_> {
    /// The error is the helper's socket, where the connection has one instead.
    pub(crate) fn destination<'d>(
        &'d self,
        client: Option<&'d ClientPem>,
    ) -> Result<Destination<'d>, &'d Path> {
        match &self.route {
            Route::Network(admitted) => Ok(Destination {
                origin: &self.origin,
                admitted,
                tls: &self.connection.tls,
                client,
                pinned: self.pinned,
            }),
            Route::Helper(socket) => Err(socket),
        }
    }
}

/// `given` addresses, if there are any, stand in for DNS.
pub(crate) async fn clear<'a>(
    inside: Inspected<'a>,
    given: &[IpAddr],
    own_listener: Option<SocketAddr>,
    facts: &mut JobFacts,
) -> Result<Cleared<'a>, Refusal> {
    if let Some(socket) = inside.connection.helper() {
        return Ok(Cleared { inside, route: Route::Helper(socket) });
    }
    let (allowlist, request) = (inside.policy.allowlist(), inside.network_request());
    facts.address = inside.origin.host().address();
    if let Some(denial) =
        inside.device().is_none().then(|| allowlist.refusal_before_lookup(request)).flatten()
    {
        return Err(blocked(&denial, facts));
    }
    let addresses =
        if given.is_empty() { reach::addresses(allowlist, request).await? } else { given.to_vec() };
    facts.address = addresses.first().copied();
    let admitted = reach::admit(allowlist, request, inside.device(), &addresses)
        .map_err(|denial| blocked(&denial, facts))?;
    if own_listener.is_some_and(|own| admitted.addresses().iter().any(|&address| leads_to(own, address))) {
        return Err(Refusal::plain(Code::NetworkBlocked, "no rule can open the agent's own listener"));
    }
    let first = admitted.addresses().first().map_or(Hop::Proxy, |&first| Hop::Address(first));
    let route = Route::Network(admitted);
    route.note_hop(first, facts);
    Ok(Cleared { inside, route })
}

fn leads_to(listener: SocketAddr, address: SocketAddr) -> bool {
    // Only an address of this machine can be bound.
    let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
    listener.port() == address.port()
        && (listener.ip().to_canonical() == address.ip() || (listener.ip().is_unspecified() && is_local()))
}

impl Route<'_> {
    pub(super) fn leads_to(&self, hop: Hop) -> bool {
        match self {
            Self::Network(admitted) => hop.rule_in(admitted).is_some(),
            Self::Helper(_) => hop == Hop::Helper,
        }
    }

    pub(crate) fn note_hop(&self, hop: Hop, facts: &mut JobFacts) {
        if let Self::Network(admitted) = self {
            facts.address = hop.address();
            facts.rule = hop.rule_in(admitted).map(str::to_owned);
        }
    }
}

fn blocked(denial: &Verdict<'_>, facts: &mut JobFacts) -> Refusal {
    facts.rule = denial.rule().map(str::to_owned);
    Refusal::plain(Code::NetworkBlocked, denial)
}
