//! Gate 2: exactly one approved, unexpired connection serves the job (LEGATE-SEC-002).

use std::net::IpAddr;
use std::sync::Arc;

use legate_allowlist::{Origin, Request};
use legate_egress::Target;
use legate_policy::{Connection, ConnectionState, Device, Policy};
use legate_protocol::Code;
use legate_state::{JobFacts, Pins};

use super::reads_as;
use super::shape::WellFormed;
use crate::auth::Peer;
use crate::concurrency::Requester;
use crate::context::set_fact;
use crate::refusal::Refusal;

pub(crate) struct WithConnection<'a> {
    /// The job is boxed, because each later gate moves it again.
    job: Box<WellFormed<'a>>,
    pub(crate) policy: &'a Arc<Policy>,
    pub(crate) connection: &'a Arc<Connection>,
    /// The origin that the job requests. Gate 4 checks later that the connection lists this origin.
    pub(crate) origin: Origin,
    pub(crate) device: Option<&'a Device>,
}

reads_as!(WithConnection.job: WellFormed);

impl WithConnection<'_> {
    pub(crate) fn peer(&self) -> Peer {
        Peer { origin: self.origin.clone(), device: self.device.map(|device| device.name.clone()) }
    }

    pub(crate) fn requester(&self) -> Requester<'_> {
        Requester {
            connection: self.connection,
            origin: &self.origin,
            device: self.device,
            consumer: &self.call.job.consumer,
        }
    }

    /// Whether the device or the connection limits the calls that the target gets at once.
    pub(crate) fn has_concurrency_limit(&self) -> bool {
        self.device.is_some() || self.connection.concurrency.is_some()
    }

    /// The request as the allowlist sees it. If `addresses` is not empty, those addresses are used in place of DNS.
    pub(super) fn target<'t>(&'t self, addresses: &'t [IpAddr]) -> Target<'t> {
        let request = Request {
            origin: &self.origin,
            method: self.is_http.then_some(self.method),
            path: self.is_http.then(|| self.url.path()),
        };
        Target { request, connection: Some(self.connection), device: self.device, addresses }
    }
}

pub(crate) fn find<'a>(
    job: WellFormed<'a>,
    policy: &'a Arc<Policy>,
    pins: &Pins,
    facts: &mut JobFacts,
) -> Result<WithConnection<'a>, Refusal> {
    let connection = match &job.call.job.connection {
        Some(name) => by_name(name, policy)?,
        None => by_origin(job.url.origin(), policy)?,
    };
    set_fact(&mut facts.connection, Some(&connection.name));
    let device = connection.is_for_devices().then(|| choose_device(&job, policy, connection)).transpose()?;
    facts.device = device.map(|device| device.name.clone());
    let origins = device.map_or(connection.origins.as_slice(), |device| std::slice::from_ref(&device.origin));
    let origin = match (job.url.origin(), origins) {
        (Some(origin), _) | (None, [origin]) => origin.clone(),
        (None, _) => {
            let detail =
                format!("`{}` has several origins, so the job must give a whole URL", connection.name);
            return Err(Refusal::new(Code::AmbiguousConnection, "origin", detail));
        }
    };
    facts.origin.get_or_insert_with(|| origin.as_str().into());
    device.map(|device| legate_egress::pin_of(device, pins)).transpose()?;
    Ok(WithConnection { job: job.into(), policy, connection, origin, device })
}

fn choose_device<'a>(
    job: &WellFormed<'_>,
    policy: &'a Policy,
    connection: &Connection,
) -> Result<&'a Device, Refusal> {
    let name = &connection.name;
    let outside = || {
        Refusal::new(
            Code::OutsideConnection,
            "device",
            format!("`{name}` names no such device of the allowlist"),
        )
    };
    if let Some(requested) = &job.call.job.device {
        return policy
            .devices()
            .get(requested)
            .filter(|device| connection.names_device(&device.name))
            .ok_or_else(outside);
    }
    let mut possible = policy
        .devices_of(connection)
        .filter(|device| job.url.origin().is_none_or(|origin| *origin == device.origin));
    match (possible.next(), possible.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => Err(Refusal::new(
            Code::AmbiguousConnection,
            "device",
            format!("`{name}` has several devices, so the job must name one"),
        )),
        (None, _) => Err(outside()),
    }
}

pub(crate) fn by_name<'a>(name: &str, policy: &'a Policy) -> Result<&'a Arc<Connection>, Refusal> {
    let refuse =
        |reason, why| Refusal::new(Code::NotApproved, reason, format!("connections/{name:.40}.toml {why}"));
    match policy.connection_state(name) {
        Some(ConnectionState::Approved(connection)) if connection.has_expired() => {
            Err(refuse("expired", "is past its `expires`"))
        }
        Some(ConnectionState::Approved(connection)) => Ok(connection),
        Some(ConnectionState::Revoked) => Err(refuse("revoked", "is revoked")),
        None => Err(refuse("unknown", "does not exist, or did not load")),
    }
}

fn by_origin<'a>(origin: Option<&Origin>, policy: &'a Policy) -> Result<&'a Arc<Connection>, Refusal> {
    let claimants = origin.map_or(&[][..], |origin| policy.claimants(origin));
    let mut serving = claimants.iter().filter(|connection| !connection.has_expired());
    match (serving.next(), serving.next(), claimants.first()) {
        (Some(connection), None, _) => Ok(connection),
        (Some(first), Some(second), _) => {
            let detail = format!(
                "`{}` and `{}` both list this origin, so the job must name one",
                first.name, second.name
            );
            Err(Refusal::new(Code::AmbiguousConnection, "connection", detail))
        }
        (None, _, Some(expired)) => by_name(&expired.name, policy),
        (None, _, None) => {
            Err(Refusal::new(Code::NotApproved, "unknown", "no connection lists this origin under `origins`"))
        }
    }
}
