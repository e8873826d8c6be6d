//! Compares the certificates of devices with their pins, and replaces the pins (LEGATE-SEC-014).

use std::collections::HashMap;

use anyhow::ensure;
use legate_authoring::AllowlistEdit;
use legate_daemon::{AdminRequest, PinChange, SeenCertificate, send_request};
use legate_dial::{PeerCertificate, Pin};
use legate_policy::{Device, PinSource, Rules};
use legate_state::Pins;

use super::{change_first_use_pins, fetch_certificates};
use crate::Directories;
use crate::reload::Reloaded;

/// This many devices fit in one request to the agent.
const DEVICES_PER_REQUEST: usize = 100;

/// A device's pin, beside the certificate that the device shows now.
pub struct Comparison<'r> {
    /// The device.
    pub device: &'r Device,
    /// The device's pin, if it has one yet.
    pub old: Option<Pin>,
    /// The fingerprint that the admin expects.
    pub expected: Option<Pin>,
    /// The certificate, or why the handshake failed.
    pub shown: Result<PeerCertificate, String>,
}

impl Comparison<'_> {
    /// Returns the pin to save, or `None` if the pin still fits. An error says why the device must keep its pin.
    pub fn new_pin(&self) -> Result<Option<Pin>, String> {
        let shown = self.shown.as_ref()?;
        if let Some(expected) = self.expected.filter(|&expected| shown.fingerprint_like(expected) != expected)
        {
            return Err(format!(
                "the device shows {}, which does not match the {expected} that was given",
                shown.fingerprint_like(expected)
            ));
        }
        Ok(Some(self.old.map_or(shown.certificate, |old| shown.fingerprint_like(old)))
            .filter(|&new| Some(new) != self.old))
    }
}

/// Connects to each device. The running agent is told what was seen, so that its status does not contradict this.
///
/// `on_progress` is called each time that a handshake ends.
pub async fn compare<'r>(
    devices: &[(&'r Device, Option<Pin>)],
    rules: &Rules,
    directories: &Directories,
    on_progress: impl Fn(),
) -> anyhow::Result<Vec<Comparison<'r>>> {
    let pins = Pins::open(&directories.state_dir)?;
    let origins = devices.iter().map(|(device, _)| &device.origin);
    let shown = fetch_certificates(origins, rules, directories, on_progress).await;
    let comparisons =
        Vec::from_iter(devices.iter().zip(shown).map(|(&(device, expected), shown)| Comparison {
            device,
            old: pins.of(device),
            expected,
            shown,
        }));
    let seen = Vec::from_iter(comparisons.iter().filter_map(|Comparison { device, old, shown, .. }| {
        let (pin, shown) = ((*old)?, shown.as_ref().ok()?);
        Some(SeenCertificate {
            device: device.name.clone(),
            pin: pin.to_string(),
            shown: shown.fingerprint_like(pin).to_string(),
        })
    }));
    for seen in seen.chunks(DEVICES_PER_REQUEST) {
        let request = AdminRequest::NoteCertificates { seen: seen.into() };
        if send_request::<()>(&directories.state_dir, &request).await.is_err() {
            break;
        }
    }
    Ok(comparisons)
}

fn changes<'c>(
    comparisons: &'c [Comparison<'c>],
    first_use: bool,
) -> impl Iterator<Item = (&'c Comparison<'c>, Pin)> {
    let wanted = comparisons.iter().filter(move |one| (one.device.pin == PinSource::FirstUse) == first_use);
    wanted.filter_map(|one| Some((one, one.new_pin().ok()??)))
}

/// Writes the new pins that belong in the allowlist into `edit`. Returns whether there are any.
pub fn edit_explicit_pins(comparisons: &[Comparison<'_>], edit: &mut AllowlistEdit) -> anyhow::Result<bool> {
    let pins: HashMap<_, _> =
        changes(comparisons, false).map(|(one, new)| (one.device.name.as_str(), new)).collect();
    ensure!(edit.set_device_pins(&pins), "the entry of a device cannot be found; edit its pin in the file");
    Ok(!pins.is_empty())
}

/// Saves the new pins of the devices that are pinned on first use. Returns `None` if there are none.
pub async fn save_first_use_pins(
    comparisons: &[Comparison<'_>],
    directories: &Directories,
) -> anyhow::Result<Option<Reloaded>> {
    let change = |(one, new)| -> PinChange<'_> {
        let &Comparison { device, old, .. } = one;
        PinChange { device: &device.name, old, new: Some(new), by: "repin" }
    };
    let changes = Vec::from_iter(changes(comparisons, true).map(change));
    if changes.is_empty() {
        return Ok(None);
    }
    change_first_use_pins(changes, directories).await.map(Some)
}

/// Counts the pins that [`save_first_use_pins`] would replace.
pub(crate) fn first_use_changes(comparisons: &[Comparison<'_>]) -> usize {
    changes(comparisons, true).count()
}
