//! Pairing devices, and changing their pins (LEGATE-SEC-014).

use std::net::SocketAddr;

use legate_allowlist::Origin;
use legate_dial::{Pin, Shown};
use legate_policy::{Device, DeviceAddress, DeviceName, PinSource, Rules};
use legate_state::{Pins, StateDir};

use super::Directories;
use crate::admin::{Request, ask};
use crate::observe::{DeviceStatus, Status};
use crate::pinning::PinChange;

pub(crate) struct Wanted {
    pub(crate) name: DeviceName,
    pub(crate) origin: Origin,
    /// What the admin knows from elsewhere.
    pub(crate) fingerprint: Option<Pin>,
}

impl Wanted {
    /// `address` may have a port, and may be written as a URL.
    pub(crate) fn new(
        address: &str,
        port: Option<u16>,
        name: Option<DeviceName>,
        fingerprint: Option<Pin>,
    ) -> Result<Self, &'static str> {
        let address = address.trim_start_matches("https://").trim_end_matches('/');
        let (ip, own_port) = address.parse::<SocketAddr>().map_or_else(
            |_| (address.trim_matches(['[', ']']).to_owned(), None),
            |socket| (socket.ip().to_string(), Some(socket.port())),
        );
        if own_port.zip(port).is_some_and(|(own, column)| own != column) {
            return Err("the address has another port than the `port` column; keep one");
        }
        let origin = ip.parse::<DeviceAddress>()?.origin(own_port.or(port).unwrap_or(443))?;
        let by_address = || {
            format!("device-{}", origin.authority().replace(['[', ']'], "").replace(['.', ':'], "-")).parse()
        };
        Ok(Self { name: name.map_or_else(by_address, Ok)?, origin, fingerprint })
    }
}

/// The pin to write, or none if the allowlist has it already. Pairing never replaces a pin.
pub(crate) fn judge(
    device: &Wanted,
    shown: &Shown,
    rules: &Rules,
    public_key: bool,
) -> Result<Option<Pin>, String> {
    if let Some(expected) = device.fingerprint.filter(|&expected| shown.like(expected) != expected) {
        return Err(format!("it shows {}, not the {expected} that was given", shown.like(expected)));
    }
    let known = rules
        .devices
        .iter()
        .find(|known| known.name == device.name.as_str() || known.origin == device.origin);
    let Some(known) = known else {
        let as_given = device.fingerprint.unwrap_or(shown.certificate);
        return Ok(Some(if public_key { shown.public_key } else { as_given }));
    };
    let is_same = known.name == device.name.as_str() && known.origin == device.origin;
    match known.pin {
        PinSource::Explicit(pin) if is_same && shown.like(pin) == pin => Ok(None),
        _ if is_same => Err(format!(
            "it has another pin, or a first-use one; to change that, run `legate devices repin {}`",
            known.name
        )),
        _ => Err(format!(
            "line {} of the allowlist has `{}` at {}; edit that entry, or remove it",
            known.line,
            known.name,
            known.origin.authority()
        )),
    }
}

pub(crate) fn pin_of(device: &Device, directories: &Directories) -> anyhow::Result<Option<Pin>> {
    Ok(match device.pin {
        PinSource::Explicit(pin) => Some(pin),
        PinSource::FirstUse => Pins::open(&directories.state_dir)?.saved(&device.name),
    })
}

/// As the running agent has them, or else as the files do.
pub(crate) async fn statuses(directories: &Directories) -> anyhow::Result<Vec<DeviceStatus>> {
    if let Ok(status) = ask::<Status>(&directories.state_dir, &Request::Status).await {
        return Ok(status.devices);
    }
    let (rules, pins) = (directories.config().rules()?, Pins::open(&directories.state_dir)?);
    Ok(rules.devices.iter().map(|device| DeviceStatus::of(device, &pins)).collect())
}

pub(crate) async fn change_first_use_pin(
    change: PinChange<'_>,
    directories: &Directories,
) -> anyhow::Result<()> {
    let state = StateDir::create(&directories.state_dir)?;
    change.apply(&state, &Pins::open(state.path())?.into(), &super::record::open(directories)?).await?;
    // A running agent would notice by itself. This makes the change hold on return.
    ask::<()>(state.path(), &Request::RefreshPins).await.ok();
    Ok(())
}
