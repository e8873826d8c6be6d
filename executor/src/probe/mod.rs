//! Dry runs for an admin: testing the route to a target, and taking a job through the first gates. No request is
//! sent.

mod coverage;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use legate_allowlist::{Method, Origin, Request};
use legate_egress::{ClientCertificate, Egress, EgressError, Hop, Route, Target, Timings, TlsOptions};
use legate_policy::{Connection, Device, Policy};
use legate_protocol::{Budget, Failure, MAX_PARSED_BYTES};
use legate_resolvers::Stores;
use legate_state::{JobFacts, Pins};

use self::coverage::Coverage;
use crate::call::Call;
use crate::gates;
use crate::refusal::Refusal;

/// Tests whether a connection can reach its targets, for `legate doctor`.
pub struct Prober<'a> {
    /// The allowlist and the connections.
    pub policy: &'a Policy,
    /// Opens the sockets.
    pub egress: &'a Egress,
    /// The stores that hold client certificates.
    pub stores: &'a Stores,
}

/// A route that works.
pub struct Reached {
    /// Which way the socket went, and which part of the connection the allowlist does not admit.
    pub detail: String,
    /// Whether the allowlist refuses so much of the connection that it is probably a mistake.
    pub is_mostly_closed: bool,
}

impl Prober<'_> {
    /// Connects to `origin` as a job would, and stops after the TLS handshake. `device` is the device at that
    /// origin, if there is one. The error says what failed and how to fix it.
    pub async fn route(
        &self,
        connection: &Connection,
        origin: &Origin,
        device: Option<&Device>,
    ) -> Result<Reached, String> {
        let route = self.admit_any(connection, origin, device).await?;
        let connect = async {
            let certificate = ClientCertificate::read(connection, self.stores).await?;
            let tls = TlsOptions { connection: Some(connection), client: certificate.as_ref() };
            self.egress.connect(&route, tls, &mut Timings::default()).await
        };
        let hop = connect.await.map_err(|error| error.to_string())?.hop();
        let rule = route.rule_for(hop).unwrap_or_default();
        let way = match (hop, connection.helper()) {
            (_, Some(socket)) => format!("the helper listens at {}", socket.display()),
            _ if device.is_some() => format!("the device `{rule}` matches its pin"),
            (Hop::Address(address), _) => format!("reached directly at {address}, by rule `{rule}`"),
            (Hop::Proxy | Hop::Helper, _) => {
                format!(
                    "reached through the proxy {}, by rule `{rule}`",
                    self.egress.proxy().unwrap_or_default()
                )
            }
        };
        Ok(match (Coverage { prober: self, connection, origin, device, hop }).gap().await {
            Some(gap) => Reached {
                detail: format!("{way}; the allowlist is narrower than the connection: {}", gap.text),
                is_mostly_closed: gap.is_mistake,
            },
            None => Reached { detail: way, is_mostly_closed: false },
        })
    }

    /// Returns the route of the first sample request that the allowlist admits.
    async fn admit_any(
        &self,
        connection: &Connection,
        origin: &Origin,
        device: Option<&Device>,
    ) -> Result<Route, String> {
        let (mut reason, mut addresses) = (String::new(), Vec::new());
        let mut samples = self.policy.sample_requests(connection);
        // The allowlist does not cover a helper, so any request will do.
        samples.extend(connection.helper().and("/".parse().ok()).map(|root| (Method::Get, root)));
        for (method, path) in &samples {
            let request = Request::new(origin, *method, path);
            let target = Target { request, connection: Some(connection), device, addresses: &addresses };
            match self.egress.admit(self.policy.network_rules(), target).await {
                Err(EgressError::Denied(denial)) if !denial.is_own_listener => {
                    reason = denial.reason;
                    // The name is looked up only once, however many samples there are.
                    if addresses.is_empty() {
                        addresses = denial.addresses;
                    }
                }
                admitted => return admitted.map_err(|error| error.to_string()),
            }
        }
        Err(format!("the allowlist admits no request of this connection: {reason}"))
    }
}

/// Takes `call` through gates 1 to 6. No store or target is contacted, and no rate limit is charged.
///
/// If `addresses` is not empty, those addresses are used in place of DNS. A refusal comes with its local detail.
pub async fn dry_run_job(
    policy: &Arc<Policy>,
    pins: &Pins,
    own_listener: Option<SocketAddr>,
    call: &Call,
    addresses: &[IpAddr],
) -> (JobFacts, Result<(), (Failure, String)>) {
    let mut facts = JobFacts::default();
    let run_gates = async {
        let memory = Budget::new(MAX_PARSED_BYTES).empty_reservation();
        let request = gates::build_request(call, policy, &mut facts, &memory).await?;
        let job = gates::check_request(request, policy, pins, &mut facts)?;
        gates::dry_run(job, addresses, pins, own_listener, &mut facts).await
    };
    let passed = run_gates.await.map_err(|Refusal { failure, detail, .. }| (failure, detail));
    (facts, passed)
}
