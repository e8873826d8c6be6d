//! The rules that decide whether a request may leave the agent (LEGATE-SEC-003).

use std::collections::HashMap;

use legate_allowlist::{Admitted, Allowlist, Origin, PreparedVerdict, Request};

use crate::{Devices, Rules};

pub(crate) type PreparedVerdicts = HashMap<Origin, PreparedVerdict>;

/// The allowlist and the devices, with any verdicts that were prepared from that same allowlist.
#[derive(Clone, Copy, Debug)]
pub struct NetworkRules<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) prepared: Option<&'a PreparedVerdicts>,
}

impl<'a> NetworkRules<'a> {
    /// The allow rules and the deny rules.
    pub fn allowlist(self) -> &'a Allowlist {
        &self.rules.allowlist
    }

    /// The devices.
    pub fn devices(self) -> &'a Devices {
        &self.rules.devices
    }

    /// Admits a request by its origin's prepared verdict. `None` means that the allowlist must be asked.
    pub fn admit_prepared(self, request: Request<'_>) -> Option<Admitted> {
        request.origin.host().address()?;
        self.prepared?.get(request.origin)?.admit(request)
    }
}

impl<'a> From<&'a Rules> for NetworkRules<'a> {
    fn from(rules: &'a Rules) -> Self {
        Self { rules, prepared: None }
    }
}
