//! Checks a request against the allowlist: once before connecting, and again just before sending
//! (LEGATE-SEC-003, LEGATE-SEC-015).

use std::net::{IpAddr, SocketAddr, UdpSocket};

use legate_allowlist::{Admitted, Allowlist, Method, Origin, Path, Request, Verdict};
use legate_dial::Pin;
use legate_policy::{Connection, Device, NetworkRules};
use legate_state::Pins;

use crate::error::{Denial, EgressError};

/// The destination of a request.
#[derive(Clone, Copy)]
pub struct Target<'t> {
    /// The origin and, for HTTP, the method and the path.
    pub request: Request<'t>,
    /// The connection that the request is for. If it has a helper, the request goes to that Unix socket.
    pub connection: Option<&'t Connection>,
    /// The device at that origin, if the request is for a device.
    pub device: Option<&'t Device>,
    /// Addresses to check in place of a DNS lookup. If there are none, the name is resolved.
    pub addresses: &'t [IpAddr],
}

/// A way to a target that the allowlist has admitted. Only [`admit`] makes one.
pub struct Route {
    pub(crate) origin: Origin,
    path: Option<Path>,
    pub(crate) via: Via,
}

pub(crate) enum Via {
    /// The name was resolved once, when it was admitted. Sockets go only to those addresses.
    Network(Admitted, Option<PinnedDevice>),
    /// The connection's own Unix socket.
    Helper(std::path::PathBuf),
}

pub(crate) struct PinnedDevice {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) pin: Pin,
}

/// The other end of a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hop {
    /// The target itself.
    Address(SocketAddr),
    /// The proxy, which alone knows the target's address.
    Proxy,
    /// The connection's helper.
    Helper,
}

impl Hop {
    /// The target's address, if the agent connects to it directly.
    pub fn address(self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(address.ip()) } else { None }
    }

    fn rule_in(self, admitted: &Admitted) -> Option<&str> {
        match self {
            Self::Address(address) => admitted.rule_for(address),
            Self::Proxy => admitted.proxy_rule(),
            Self::Helper => None,
        }
    }
}

/// Proof that the allowlist in force still admits a route. Sending one request uses it up.
#[must_use]
pub struct Rechecked(());

/// Checks `target` against the allowlist, at the addresses that its host has now.
///
/// A name that no rule could admit is never looked up. No rule admits `own_listener`, the agent's own port.
pub async fn admit(
    rules: NetworkRules<'_>,
    target: Target<'_>,
    pins: &Pins,
    own_listener: Option<SocketAddr>,
) -> Result<Route, EgressError> {
    let Target { request, connection, device, addresses } = target;
    let via = match connection.and_then(Connection::helper) {
        Some(socket) => Via::Helper(socket.into()),
        None => {
            let name = device.map(|device| device.name.as_str());
            let prepared = prepared_verdict(rules, request, name)
                .filter(|admitted| !reaches_own_listener(admitted, own_listener));
            let admitted = match prepared {
                Some(admitted) => admitted,
                None => admit_addresses(rules.allowlist(), request, name, addresses, own_listener).await?,
            };
            let pinned = device.zip(admitted.addresses().first()).map(|(device, address)| {
                let pin = pin_of(device, pins)?;
                Ok::<_, EgressError>(PinnedDevice { name: device.name.clone(), address: address.ip(), pin })
            });
            let pinned = pinned.transpose()?;
            Via::Network(admitted, pinned)
        }
    };
    Ok(Route { origin: request.origin.clone(), path: request.path.cloned(), via })
}

/// The device's pin. A job never takes a first-use pin, because the platform could then choose the moment.
pub fn pin_of(device: &Device, pins: &Pins) -> Result<Pin, EgressError> {
    pins.of(device).ok_or_else(|| EgressError::Unpinned { device: device.name.clone() })
}

pub(crate) async fn admit_addresses(
    allowlist: &Allowlist,
    request: Request<'_>,
    device: Option<&str>,
    given: &[IpAddr],
    own_listener: Option<SocketAddr>,
) -> Result<Admitted, EgressError> {
    let literal = request.origin.host().address();
    if device.is_none()
        && let Some(verdict) = allowlist.refusal_before_lookup(request)
    {
        return Err(denied(&verdict, Vec::from_iter(literal)));
    }
    let addresses = match literal {
        _ if !given.is_empty() => given.to_vec(),
        Some(address) => vec![address],
        // A device must have a literal address, so the allowlist refuses a name without a lookup.
        None if device.is_some() => Vec::new(),
        // The proxy resolves the name.
        None if allowlist.goes_via_proxy(request) => Vec::new(),
        None => Box::pin(legate_dial::resolve(&request.origin.host().to_string())).await?,
    };
    match apply_allowlist(allowlist, request, device, &addresses) {
        Err(verdict) => Err(denied(&verdict, addresses)),
        Ok(admitted) if reaches_own_listener(&admitted, own_listener) => Err(EgressError::Denied(Denial {
            reason: "no rule can open the agent's own listener".into(),
            rule: None,
            addresses,
            is_own_listener: true,
        })),
        Ok(admitted) => Ok(admitted),
    }
}

/// A device is admitted under its own name, and not by an allow rule.
fn prepared_verdict(rules: NetworkRules<'_>, request: Request<'_>, device: Option<&str>) -> Option<Admitted> {
    device.is_none().then(|| rules.admit_prepared(request))?
}

fn apply_allowlist<'a>(
    allowlist: &'a Allowlist,
    request: Request<'_>,
    device: Option<&str>,
    addresses: &[IpAddr],
) -> Result<Admitted, Verdict<'a>> {
    match device {
        Some(name) => allowlist.admit_device(request, name),
        None => allowlist.admit(request, addresses),
    }
}

fn denied(verdict: &Verdict<'_>, addresses: Vec<IpAddr>) -> EgressError {
    let (reason, rule) = (verdict.to_string(), verdict.rule().map(str::to_owned));
    EgressError::Denied(Denial { reason, rule, addresses, is_own_listener: false })
}

fn reaches_own_listener(admitted: &Admitted, own_listener: Option<SocketAddr>) -> bool {
    own_listener.is_some_and(|own| admitted.addresses().iter().any(|&address| reaches_listener(address, own)))
}

fn reaches_listener(address: SocketAddr, listener: SocketAddr) -> bool {
    // Binding succeeds only for an address of this machine.
    let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
    listener.port() == address.port()
        && (listener.ip().to_canonical() == address.ip() || (listener.ip().is_unspecified() && is_local()))
}

impl Route {
    /// The hop that is tried first.
    pub fn first_hop(&self) -> Hop {
        match &self.via {
            Via::Network(admitted, _) => {
                admitted.addresses().first().map_or(Hop::Proxy, |&first| Hop::Address(first))
            }
            Via::Helper(_) => Hop::Helper,
        }
    }

    /// The name of the allow rule, or of the device, that admitted `hop`.
    pub fn rule_for(&self, hop: Hop) -> Option<&str> {
        if let Via::Network(admitted, _) = &self.via { hop.rule_in(admitted) } else { None }
    }

    /// Whether this route admits a socket to `hop`.
    pub fn includes(&self, hop: Hop) -> bool {
        match &self.via {
            Via::Network(admitted, _) => hop.rule_in(admitted).is_some(),
            Via::Helper(_) => hop == Hop::Helper,
        }
    }

    pub(crate) fn device(&self) -> Option<&PinnedDevice> {
        if let Via::Network(_, device) = &self.via { device.as_ref() } else { None }
    }

    pub(crate) fn recheck(
        &self,
        rules: NetworkRules<'_>,
        pins: &Pins,
        method: Option<Method>,
        hop: Hop,
    ) -> Result<Rechecked, EgressError> {
        let is_same_device = self.device().is_none_or(|pinned| {
            let device = rules.devices().get(&pinned.name);
            device.is_some_and(|device| device.origin == self.origin && pins.of(device) == Some(pinned.pin))
        });
        let is_still_admitted = || {
            let request = Request { origin: &self.origin, method, path: self.path.as_ref() };
            let device = self.device().map(|pinned| pinned.name.as_str());
            prepared_verdict(rules, request, device)
                .or_else(|| {
                    apply_allowlist(rules.allowlist(), request, device, hop.address().as_slice()).ok()
                })
                .is_some_and(|admitted| hop.rule_in(&admitted).is_some())
        };
        // The allowlist does not cover a helper's socket. The connection file alone allows that socket.
        let holds = self.includes(hop) && (hop == Hop::Helper || (is_same_device && is_still_admitted()));
        holds.then_some(Rechecked(())).ok_or(EgressError::Stale)
    }
}
