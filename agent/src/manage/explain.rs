//! Why the allowlist admits or refuses a request, and what would change that.

use std::net::IpAddr;

use legate_allowlist::{Method, Nearest, Request};
use legate_policy::{Judgement, Rules};
use legate_protocol::Code;

pub(crate) struct Explanation<'a> {
    pub(crate) judgement: Judgement,
    pub(crate) device: Option<&'a str>,
    pub(crate) nearest: Option<Nearest<'a>>,
    /// The smallest change that would allow the request.
    pub(crate) change: Option<String>,
    /// With a connection: the gate that refuses, and the code that the platform would get.
    pub(crate) refusal: Option<(u8, Code)>,
}

impl Explanation<'_> {
    pub(crate) fn bare(judgement: Judgement) -> Self {
        Self { judgement, device: None, nearest: None, change: None, refusal: None }
    }
}

/// The same steps as the gate takes for a job.
pub(crate) async fn explain<'a>(rules: &'a Rules, request: Request<'_>, given: &[IpAddr]) -> Explanation<'a> {
    let (allowlist, host, device) =
        (&rules.allowlist, request.origin.host(), rules.device_at(request.origin));
    let needs_lookup = given.is_empty()
        && host.address().is_none()
        && !allowlist.goes_via_proxy(request)
        && allowlist.refusal_before_lookup(request).is_none();
    let found = if needs_lookup { legate_dial::resolve(&host.to_string()).await } else { Ok(given.to_vec()) };
    let addresses = match found {
        Ok(addresses) => addresses,
        Err(error) => {
            let judgement =
                Judgement { reason: format!("{error}, or give --address"), ..Judgement::default() };
            return Explanation::bare(judgement);
        }
    };
    let judgement = Judgement::offline(allowlist, device, request, &addresses);

    // One open address is enough, even where a deny rule closes the name's others.
    let openable =
        addresses.iter().copied().find(|&address| !allowlist.verdict(request, Some(address)).is_final());
    let (nearest, change) = if judgement.allowed {
        (None, None)
    } else if judgement.is_final && openable.is_none() {
        let deny = judgement.rule.as_ref();
        (None, deny.map(|rule| format!("deny wins over every allow rule; narrow or remove `{rule}`")))
    } else {
        let nearest = allowlist.nearest(request, openable);
        let change = nearest.as_ref().map_or_else(|| new_rule(request, given), changed_rule);
        (nearest, Some(change))
    };
    Explanation {
        judgement,
        device: device.map(|device| device.name.as_str()),
        nearest,
        change,
        refusal: None,
    }
}

fn changed_rule(nearest: &Nearest<'_>) -> String {
    let changes: Vec<_> = nearest.misses.iter().map(|miss| miss.change.as_str()).collect();
    format!("in rule `{}`, {}", nearest.rule, changes.join("; "))
}

fn new_rule(request: Request<'_>, given: &[IpAddr]) -> String {
    let path = request.path.map_or("", |path| path.as_str()).replace('\'', r"'\''");
    let method =
        request.method.filter(|&method| method != Method::Get).map(|method| format!(" --method {method}"));
    let flags: String =
        method.into_iter().chain(given.iter().map(|address| format!(" --address {address}"))).collect();
    format!("add a rule, with: legate allowlist add '{}{path}'{flags}", request.origin)
}
