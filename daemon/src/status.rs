//! The status of the running agent, for `legate status`, the admin page and the metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use legate_policy::{Device, PinSource};
use legate_state::{AuditStatus, Pins};
use serde::{Deserialize, Serialize};

use crate::dispatch::{JobsStatus, LinkStatus};
use crate::reload::ReloadReport;
use crate::replica::Replica;
use crate::sandbox::SandboxStatus;

/// A snapshot of the running agent. `legate status --json` prints it.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// The agent's id.
    pub agent: String,
    /// The agent's version.
    pub version: String,
    /// The id of this instance.
    pub instance: String,
    /// When the process started.
    pub started_at: Timestamp,
    /// Whether the agent has a link and takes jobs.
    pub ready: bool,
    /// Whether writes are paused.
    pub paused: bool,
    /// Whether reads are paused too.
    pub reads_paused: bool,
    /// Which replica this process is.
    pub replica: Replica,
    /// The connections whose refresh token has been refused.
    pub needs_link: Vec<String>,
    /// For each connection, the pinned MCP tools whose definition has changed on the server.
    pub changed_tools: BTreeMap<String, Vec<String>>,
    /// The connections that the platform is not told about, because the inventory would be too large.
    #[serde(default)]
    pub not_in_inventory: Vec<String>,
    /// The `first_use_pins` setting of `agent.toml`.
    pub first_use_pins: bool,
    /// The status of the link.
    pub link: LinkStatus,
    /// The current load.
    pub jobs: JobsStatus,
    /// The result of the last reload.
    pub policy: ReloadReport,
    /// The restrictions on the process.
    pub sandbox: SandboxStatus,
    /// The hash of the last audit line.
    pub audit_head: Option<String>,
    /// The health of the audit log.
    pub audit: AuditStatus,
    /// The names of the approved connections.
    pub connections: Vec<String>,
    /// The status of each device in the allowlist.
    pub devices: Vec<DeviceStatus>,
}

impl Status {
    /// Describes each problem that needs an admin, in one line.
    pub fn attention(&self) -> Vec<String> {
        let of_devices = self.devices.iter().filter_map(|device| {
            Some(format!("device {}: {}", device.name, device.problem(self.first_use_pins)?))
        });
        self.policy
            .attention()
            .chain(self.audit.attention())
            .chain(self.replica.attention())
            .chain(of_devices)
            .chain(self.changed_tools.iter().map(|(name, tools)| {
                format!(
                    "tools have changed, and are off: {}; see `legate connections tools {name}`",
                    tools.join(", ")
                )
            }))
            .chain(self.describe_inventory())
            .chain(self.describe_pause().map(Into::into))
            .chain(
                self.needs_link.iter().map(|name| format!("{name} needs `legate connections link {name}`")),
            )
            .collect()
    }

    /// Says which connections are missing from the inventory, if any are.
    pub fn describe_inventory(&self) -> Option<String> {
        (!self.not_in_inventory.is_empty()).then(|| describe_left_out(&self.not_in_inventory))
    }

    fn describe_pause(&self) -> Option<&'static str> {
        self.paused.then_some(match (self.reads_paused, self.policy.stops_writes) {
            (true, _) => "reads and writes are paused",
            (false, true) => "writes are paused while agent.toml or the allowlist is broken",
            (false, false) => "writes are paused",
        })
    }
}

pub(crate) fn describe_left_out(names: &[String]) -> String {
    const MAX_NAMES: usize = 10;
    let more = if names.len() > MAX_NAMES {
        format!(" and {} more", names.len() - MAX_NAMES)
    } else {
        String::new()
    };
    format!(
        "the inventory would be over 8 MiB, so the platform is not told about {}{more}; remove unused actions, or spread the connections over several agents",
        names[..names.len().min(MAX_NAMES)].join(", ")
    )
}

/// The status of one device's pin.
#[derive(Serialize, Deserialize)]
pub struct DeviceStatus {
    /// The device's name.
    pub name: String,
    /// The device's address and port.
    pub address: String,
    /// Whether the pin is taken on first use. Otherwise the pin is written in the allowlist.
    pub first_use: bool,
    /// The device's pin, if it has a pin yet.
    pub pin: Option<String>,
    /// The fingerprint that the device last showed, if that did not match the pin.
    pub shown: Option<String>,
}

impl DeviceStatus {
    /// Looks up the status of `device` in `pins`.
    pub fn of(device: &Device, pins: &Pins) -> Self {
        Self {
            name: device.name.clone(),
            address: device.origin.authority(),
            first_use: device.pin == PinSource::FirstUse,
            pin: pins.of(device).map(|pin| pin.to_string()),
            shown: pins.mismatch(device).map(|pin| pin.to_string()),
        }
    }

    /// Describes what is wrong with the pin and how to fix it. Returns `None` if nothing is wrong.
    pub fn problem(&self, first_use_pins: bool) -> Option<String> {
        match (&self.pin, &self.shown) {
            (None, _) if !first_use_pins => {
                Some("no pin, and `first_use_pins` is off; write its pin in allowlist.toml".into())
            }
            (None, _) => Some(
                "no pin yet; the running agent pins the device as soon as the device is reachable".into(),
            ),
            (Some(pin), Some(shown)) => Some(format!(
                "pinned to {pin} but shows {shown}; if its certificate was replaced, run `legate devices repin {}`",
                self.name
            )),
            (Some(_), None) => None,
        }
    }
}
