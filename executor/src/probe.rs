//! Trying a route, a device or a job's first gates for an admin, with no request sent.

use std::net::IpAddr;
use std::sync::Arc;

use legate_allowlist::{Admitted, Allowlist, Method, Origin, Request};
use legate_dial::{Dialer, Shown};
use legate_policy::{Connection, Device, Policy};
use legate_protocol::{Budget, Failure, MAX_PARSED_BYTES};
use legate_resolvers::Stores;
use legate_state::{JobFacts, Pins};

use crate::Call;
use crate::gates::confirm::Verdict;
use crate::gates::{action, binding, ceiling, confirm, content, grant, network, shape};
use crate::reach::{self, ClientPem, Destination, Hop, Pinned};
use crate::refusal::Refusal;

/// What a route is tried with.
pub struct Prober<'a> {
    /// The files.
    pub policy: &'a Policy,
    /// The way out.
    pub dialer: &'a Dialer,
    /// Holds client keys.
    pub stores: &'a Stores,
    /// The devices' pins.
    pub pins: &'a Pins,
}

impl Prober<'_> {
    /// Takes the steps that a job would, up to the end of the TLS handshake with `origin`, which is that
    /// of `device` if one is given. It says which way that went, or what failed and what to do.
    pub async fn route(
        &self,
        connection: &Connection,
        origin: &Origin,
        device: Option<&Device>,
    ) -> Result<String, String> {
        if let Some(socket) = connection.helper() {
            reach::helper(socket).await?;
            return Ok(format!("the helper listens at {}", socket.display()));
        }
        let admitted = self.admit_any(connection, origin, device).await?;
        let client = ClientPem::read(connection, self.stores).await?;
        let pinned = device.map(|device| Pinned::of(device, self.pins)).transpose()?;

        let destination = Destination {
            origin,
            admitted: &admitted,
            tls: &connection.tls,
            client: client.as_ref(),
            pinned,
        };
        let (_, hop) = destination.open(self.dialer, self.pins, &mut Default::default()).await?;
        let rule = hop.rule_in(&admitted).unwrap_or_default();
        Ok(match (hop, self.dialer.proxy()) {
            _ if device.is_some() => format!("the device `{rule}` matches its pin"),
            (Hop::Address(address), _) => format!("reached directly at {address}, by rule `{rule}`"),
            (Hop::Proxy | Hop::Helper, proxy) => format!(
                "reached through the proxy {}, by rule `{rule}`",
                proxy.map(ToString::to_string).unwrap_or_default()
            ),
        })
    }

    async fn admit_any(
        &self,
        connection: &Connection,
        origin: &Origin,
        device: Option<&Device>,
    ) -> Result<Admitted, String> {
        let (allowlist, samples) = (self.policy.allowlist(), self.policy.sample_requests(connection));
        let (mut denial, mut addresses) = (String::new(), Vec::new());
        for (method, path) in &samples {
            let request = Request::new(origin, *method, path);
            if addresses.is_empty() && allowlist.refusal_before_lookup(request).is_none() {
                addresses = reach::addresses(allowlist, request).await?;
            }
            match reach::admit(allowlist, request, device, &addresses) {
                Ok(admitted) => return Ok(admitted),
                Err(verdict) => denial = verdict.to_string(),
            }
        }
        Err(format!("the allowlist admits no request of this connection: {denial}"))
    }
}

/// The certificate at `origin`, by a bare handshake. An address that a deny rule closes is not dialled.
pub async fn first_contact(allowlist: &Allowlist, origin: &Origin) -> Result<Shown, String> {
    let root = "/".parse().ok();
    let admitted =
        allowlist.admit_device(Request { origin, method: Some(Method::Get), path: root.as_ref() }, "");
    Ok(reach::shake_hands(&admitted.map_err(|denial| denial.to_string())?, None, None).await?.0.shown)
}

/// Takes `call` through gates 1 to 6, with `addresses` in place of DNS if any are given. No store or
/// target is touched, and no limit is counted. On a refusal it also gives the local detail.
pub async fn rehearse(
    policy: &Arc<Policy>,
    pins: &Pins,
    call: &Call,
    addresses: &[IpAddr],
) -> (JobFacts, Result<(), (Failure, String)>) {
    let mut facts = JobFacts::default();
    let gates = async {
        let memory = Budget::new(MAX_PARSED_BYTES).empty_lease();
        let shaped = shape::check(action::expand(call, policy, &mut facts, &memory).await?, &mut facts)?;
        let granted = grant::find(shaped, policy, pins, &mut facts)?;
        let inside = ceiling::check(binding::check(granted)?)?;
        let cleared = network::clear(content::inspect(inside).await?, addresses, None, &mut facts).await?;
        match confirm::verdict(&cleared, confirm::classify(&cleared, &mut facts))? {
            Verdict::Read | Verdict::Standing(_) => Ok(()),
            Verdict::Unapproved(refusal) if cleared.connection.asking.is_some() => Err(Refusal {
                detail: "it would wait for a person, and be denied without one".into(),
                ..refusal
            }),
            Verdict::Unapproved(refusal) => Err(refusal),
        }
    };
    let passed = gates.await.map_err(|Refusal { failure, detail, .. }| (failure, detail));
    (facts, passed)
}
