//! Parses an audit line into a call and the allowlist's verdict on that call.

use std::net::IpAddr;

use legate_allowlist::{Method, Origin, Path, Request};
use legate_policy::{Judgement, Rules};
use legate_protocol::Code;
use serde::Deserialize;

#[derive(Deserialize)]
struct Line {
    event: String,
    method: Option<String>,
    origin: Option<String>,
    path: Option<String>,
    /// This key is present if `path` was truncated. The missing part could change the verdict.
    path_sha256: Option<String>,
    address: Option<IpAddr>,
    device: Option<String>,
    rule: Option<String>,
    outcome: Option<String>,
}

pub(crate) enum Entry {
    Call(Call),
    /// The line is another kind of event, or a job that ended before the allowlist was checked.
    NoVerdict,
    Unreadable,
}

#[derive(PartialEq)]
pub(crate) struct Call {
    /// A port check or a database query has no method and no path.
    pub(crate) method: Option<Method>,
    pub(crate) origin: Origin,
    pub(crate) path: Option<Path>,
    pub(crate) address: Option<IpAddr>,
    pub(crate) device: Option<String>,
    pub(crate) was_allowed: bool,
    pub(crate) rule: Option<String>,
}

impl Entry {
    pub(crate) fn read(bytes: &[u8]) -> Self {
        let Ok(line) = serde_json::from_slice::<Line>(bytes) else { return Self::Unreadable };
        let was_blocked = line.outcome.as_deref() == Some(Code::NetworkBlocked.as_str());
        if line.event != "job" || !was_blocked && line.rule.is_none() {
            return Self::NoVerdict;
        }
        if line.path_sha256.is_some() {
            return Self::Unreadable;
        }
        let call = || {
            Some(Call {
                method: line.method.map(|method| method.parse()).transpose().ok()?,
                origin: line.origin?.parse().ok()?,
                path: line.path.map(|path| path.parse()).transpose().ok()?,
                address: line.address,
                device: line.device,
                was_allowed: !was_blocked,
                rule: line.rule,
            })
        };
        call().map_or(Self::Unreadable, Self::Call)
    }
}

impl Call {
    pub(crate) fn method_text(&self) -> &'static str {
        self.method.map_or("TCP", Method::as_str)
    }

    pub(crate) fn judge(&self, candidate: &Rules) -> Judgement {
        let origin = &self.origin;
        let request = |origin| Request { origin, method: self.method, path: self.path.as_ref() };
        let Some(name) = &self.device else {
            return Judgement::offline(&candidate.allowlist, None, request(origin), self.address.as_slice());
        };
        match candidate.devices.get(name) {
            // A job names its device, so it follows the device to a new address.
            Some(device) => {
                Judgement::offline(&candidate.allowlist, Some(device), request(&device.origin), &[])
            }
            None => Judgement { reason: format!("there is no device `{name}`"), ..Judgement::default() },
        }
    }

    /// Returns whether the verdict depends on a guess about the name's address.
    pub(crate) fn lacks_address(&self, candidate: &Rules, judged: &Judgement) -> bool {
        let request = Request { origin: &self.origin, method: self.method, path: self.path.as_ref() };
        self.address.or(self.origin.host().address()).is_none()
            && (judged.needs_address || judged.allowed && !candidate.allowlist.goes_via_proxy(request))
    }
}
