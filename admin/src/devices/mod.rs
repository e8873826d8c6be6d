//! Pairing devices, and changing their pins (LEGATE-SEC-014).

mod button;
mod csv_file;
mod repin;

use std::net::SocketAddr;

use futures_util::{StreamExt, stream};
use legate_allowlist::Origin;
use legate_daemon::{AdminRequest, DeviceStatus, PinChange, Status, send_request};
use legate_dial::{PeerCertificate, Pin};
use legate_egress::first_contact;
use legate_policy::{DeviceAddress, DeviceName, PinSource, Rules};
use legate_state::{Pins, StateDir};

pub use self::button::{ButtonPairing, find_provider};
pub use self::csv_file::{DeviceFile, read_file};
pub(crate) use self::repin::first_use_changes;
pub use self::repin::{Comparison, compare, edit_explicit_pins, save_first_use_pins};
use crate::Directories;
use crate::reload::Reloaded;

const MAX_CONCURRENT_HANDSHAKES: usize = 16;

/// A device that the admin wants to pair.
pub struct NewDevice {
    /// The device's name in the allowlist.
    pub name: DeviceName,
    /// The device's address and port.
    pub origin: Origin,
    /// The fingerprint that the admin expects, for example from the device's console.
    pub fingerprint: Option<Pin>,
}

impl NewDevice {
    /// Parses a device. `address` may include a port, and may be written as a URL. The default name is made
    /// from the address.
    pub fn new(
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
            return Err("the address has a different port from the `port` column; remove one of them");
        }
        let origin = ip.parse::<DeviceAddress>()?.origin(own_port.or(port).unwrap_or(443))?;
        let by_address = || {
            format!("device-{}", origin.authority().replace(['[', ']'], "").replace(['.', ':'], "-")).parse()
        };
        Ok(Self { name: name.map_or_else(by_address, Ok)?, origin, fingerprint })
    }
}

/// Returns the pin to write, or `None` if the allowlist already has this pin. Pairing never replaces a pin.
pub fn pin_to_add(
    device: &NewDevice,
    shown: &PeerCertificate,
    rules: &Rules,
    public_key: bool,
) -> Result<Option<Pin>, String> {
    if let Some(expected) =
        device.fingerprint.filter(|&expected| shown.fingerprint_like(expected) != expected)
    {
        return Err(format!(
            "the device shows {}, not the {expected} that was given",
            shown.fingerprint_like(expected)
        ));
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
        PinSource::Explicit(pin) if is_same && shown.fingerprint_like(pin) == pin => Ok(None),
        _ if is_same => Err(format!(
            "the device has another pin, or a first-use pin; to change the pin, run `legate devices repin {}`",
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

/// Returns the status of each device. The running agent is asked first, and the files are the fallback.
pub async fn statuses(directories: &Directories) -> anyhow::Result<Vec<DeviceStatus>> {
    match send_request::<Status>(&directories.state_dir, &AdminRequest::Status).await {
        Ok(status) => Ok(status.devices),
        Err(_) => statuses_on_disk(&*directories.config().rules()?, directories),
    }
}

/// Returns the pin of each device. Only a running agent knows of mismatches.
pub(crate) fn statuses_on_disk(
    rules: &Rules,
    directories: &Directories,
) -> anyhow::Result<Vec<DeviceStatus>> {
    let pins = Pins::open(&directories.state_dir)?;
    Ok(rules.devices.iter().map(|device| DeviceStatus::of(device, &pins)).collect())
}

/// Changes first-use pins, and writes each change to the audit log.
pub async fn change_first_use_pins(
    changes: Vec<PinChange<'_>>,
    directories: &Directories,
) -> anyhow::Result<Reloaded> {
    let state = StateDir::create(&directories.state_dir)?;
    let (pins, audit) = (Pins::open(state.path())?.into(), crate::audit::open(directories)?);
    for change in changes {
        change.apply(&state, &pins, &audit).await?;
    }
    // A running agent would notice the change by itself. This request puts the change in force before the
    // command ends.
    Ok(send_request(state.path(), &AdminRequest::RefreshPins)
        .await
        .map_or_else(Reloaded::from, |()| Reloaded::InForce))
}

/// Connects to the device at `origin`, and returns the certificate that it presents.
pub async fn fetch_certificate(
    origin: &Origin,
    rules: &Rules,
    directories: &Directories,
) -> Result<PeerCertificate, String> {
    first_contact(&rules.allowlist, origin, directories.own_listener())
        .await
        .map_err(|error| error.to_string())
}

/// Connects to each device, and returns the certificate that each one shows, in the order of `origins`.
///
/// `on_progress` is called each time that a handshake ends.
pub async fn fetch_certificates(
    origins: impl Iterator<Item = &Origin>,
    rules: &Rules,
    directories: &Directories,
    on_progress: impl Fn(),
) -> Vec<Result<PeerCertificate, String>> {
    let own_listener = directories.own_listener();
    let contact = async |(index, origin): (usize, &Origin)| {
        let shown = first_contact(&rules.allowlist, origin, own_listener).await;
        on_progress();
        (index, shown.map_err(|error| error.to_string()))
    };
    let mut contacts: Vec<_> = stream::iter(origins.enumerate())
        .map(contact)
        .buffer_unordered(MAX_CONCURRENT_HANDSHAKES)
        .collect()
        .await;
    contacts.sort_by_key(|(index, _)| *index);
    contacts.into_iter().map(|(_, shown)| shown).collect()
}
