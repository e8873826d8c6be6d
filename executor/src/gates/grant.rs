//! Gate 2: exactly one approved, unexpired connection serves the job (LEGATE-SEC-002).

use std::sync::Arc;

use legate_allowlist::{Origin, Request};
use legate_policy::{Connection, Grant, Policy};
use legate_protocol::Code;
use legate_state::JobFacts;

use super::reads_as;
use super::shape::Shaped;
use crate::refusal::Refusal;

pub(crate) struct Granted<'a> {
    shaped: Shaped<'a>,
    pub(crate) policy: &'a Arc<Policy>,
    pub(crate) connection: &'a Arc<Connection>,
    /// What the job asks for. Only gate 4 shows that it is one of the connection's.
    pub(crate) origin: Origin,
}

reads_as!(Granted.shaped: Shaped);

impl Granted<'_> {
    /// The request as the allowlist sees it.
    pub(crate) fn network_request(&self) -> Request<'_> {
        Request { origin: &self.origin, method: Some(self.method), path: Some(self.url.path()) }
    }
}

pub(crate) fn find<'a>(
    shaped: Shaped<'a>,
    policy: &'a Arc<Policy>,
    facts: &mut JobFacts,
) -> Result<Granted<'a>, Refusal> {
    let connection = match &shaped.call.job.connection {
        Some(name) => by_name(name, policy)?,
        None => by_origin(shaped.url.origin(), policy)?,
    };
    facts.connection = Some(connection.name.clone());
    let origin = match (shaped.url.origin(), connection.origins.as_slice()) {
        (Some(origin), _) | (None, [origin]) => origin.clone(),
        (None, _) => {
            let detail =
                format!("`{}` has several origins, so the job must give a whole URL", connection.name);
            return Err(Refusal::new(Code::AmbiguousConnection, "origin", detail));
        }
    };
    facts.origin.get_or_insert_with(|| origin.to_string());
    Ok(Granted { shaped, policy, connection, origin })
}

pub(super) fn by_name<'a>(name: &str, policy: &'a Policy) -> Result<&'a Arc<Connection>, Refusal> {
    let refuse =
        |reason, why| Refusal::new(Code::NotApproved, reason, format!("connections/{name:.40}.toml {why}"));
    match policy.grant(name) {
        Some(Grant::Approved(connection)) if connection.has_expired() => {
            Err(refuse("expired", "is past its `expires`"))
        }
        Some(Grant::Approved(connection)) => Ok(connection),
        Some(Grant::Revoked) => Err(refuse("revoked", "is revoked")),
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
