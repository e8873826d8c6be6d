//! How the running agent stands, for `legate status`, readiness and the gauges.

use std::collections::BTreeMap;

use jiff::Timestamp;
use legate_policy::{Device, Paused, PinSource};
use legate_state::{AuditStatus, Pins};
use serde::{Deserialize, Serialize};

use crate::daemon::Agent;
use crate::dispatch::{LinkStatus, Load};
use crate::reload::Report;
use crate::replica::Replica;
use crate::sandbox::Sandbox;

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) agent: String,
    pub(crate) version: String,
    pub(crate) instance: String,
    pub(crate) started_at: Timestamp,
    /// It has a link, and takes jobs.
    pub(crate) ready: bool,
    /// No write may run.
    pub(crate) paused: bool,
    /// No read may run either.
    pub(crate) reads_paused: bool,
    pub(crate) replica: Replica,
    /// The connections whose refresh token has been refused.
    pub(crate) needs_link: Vec<String>,
    /// By connection, the pinned MCP tools that their server last described otherwise.
    pub(crate) changed_tools: BTreeMap<String, Vec<String>>,
    pub(crate) first_use_pins: bool,
    pub(crate) link: LinkStatus,
    pub(crate) jobs: Load,
    pub(crate) policy: Report,
    pub(crate) sandbox: Sandbox,
    pub(crate) audit_head: Option<String>,
    pub(crate) audit: AuditStatus,
    pub(crate) connections: Vec<String>,
    pub(crate) devices: Vec<DeviceStatus>,
}

impl Status {
    pub(crate) fn pause_in_words(&self) -> Option<&'static str> {
        self.paused.then_some(match (self.reads_paused, self.policy.stops_writes) {
            (true, _) => "reads and writes are paused",
            (false, true) => "writes are paused while agent.toml or the allowlist is broken",
            (false, false) => "writes are paused",
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeviceStatus {
    pub(crate) name: String,
    pub(crate) address: String,
    pub(crate) first_use: bool,
    pub(crate) pin: Option<String>,
    /// What it last showed in place of its pin.
    pub(crate) shown: Option<String>,
}

impl DeviceStatus {
    pub(crate) fn of(device: &Device, pins: &Pins) -> Self {
        Self {
            name: device.name.clone(),
            address: device.origin.authority(),
            first_use: device.pin == PinSource::FirstUse,
            pin: pins.of(device).map(|pin| pin.to_string()),
            shown: pins.mismatch(device).map(|pin| pin.to_string()),
        }
    }

    /// What is wrong with it and what to do, if anything is.
    pub(crate) fn trouble(&self, first_use_pins: bool) -> Option<String> {
        match (&self.pin, &self.shown) {
            (None, _) if !first_use_pins => {
                Some("no pin, and `first_use_pins` is off; write its pin in allowlist.toml".into())
            }
            (None, _) => Some("no pin yet; the running agent takes it once the device answers".into()),
            (Some(pin), Some(shown)) => Some(format!(
                "pinned to {pin} but shows {shown}; if its certificate was replaced, run `legate devices repin {}`",
                self.name
            )),
            (Some(_), None) => None,
        }
    }
}

impl Agent {
    pub(crate) fn status(&self) -> Status {
        let (policy, services) = (self.executor.policy(), self.executor.services());
        let (link, jobs) = self.dispatcher.status();
        let (audit, paused) = (services.audit.status(), self.executor.kill_switch().paused());
        Status {
            agent: self.config.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            instance: services.journal.instance().into(),
            started_at: self.started_at,
            ready: link.connected && !jobs.draining && !audit.stops_jobs(),
            paused: paused >= Paused::Writes,
            reads_paused: paused == Paused::All,
            replica: self.replica.clone(),
            needs_link: self.executor.needing_a_link(),
            changed_tools: self.executor.changed_tools(),
            first_use_pins: self.config.first_use_pins,
            link,
            jobs,
            policy: self.reloader.report(),
            sandbox: self.sandbox.clone(),
            audit_head: services.audit.head(),
            audit,
            connections: policy.connections().map(|connection| connection.name.clone()).collect(),
            devices: policy.devices().iter().map(|device| DeviceStatus::of(device, &services.pins)).collect(),
        }
    }
}
