//! The Devices page: pins, mismatches, and removing a device.

mod pair;
mod repin;
mod trust;

use anyhow::Context;
use legate_authoring::{AllowlistEdit, EntryKind};
use legate_daemon::DeviceStatus;
use legate_executor::PairingProvider;
use serde_json::json;

pub(in crate::page) use self::pair::pair;
pub(in crate::page) use self::repin::{repin, repin_fleet};
use super::preview::{is_confirmed, preview};
use super::{commit, is_reference};
use crate::devices::statuses_on_disk;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::policy_edit::PolicyEdit;
use crate::secrets::{example_reference, is_writable};

const PER_PAGE: usize = 50;
const PAIRING_FIELDS: [&str; 5] = ["address", "name", "fingerprint", "public_key", "provider"];

pub(in crate::page) async fn list(request: &PageRequest, error: Option<String>) -> anyhow::Result<Reply> {
    let (status, wanted) = (request.status().await.ok(), request.fields.get("q").to_lowercase());
    let on_disk = match status {
        Some(_) => Vec::new(),
        None => statuses_on_disk(
            &*AllowlistEdit::open(&request.directories().config())?.rules_before(None)?,
            request.directories(),
        )?,
    };
    let all = status.map_or(&on_disk, |status| &status.devices).iter();
    let mut devices = Vec::from_iter(
        all.filter(|device| device.name.contains(&wanted) || device.address.contains(&wanted)),
    );
    devices.sort_by_key(|device| (device.shown.is_none(), device.pin.is_some()));
    let (shown, pager) = page_of(&devices, PER_PAGE, request);
    let config = request.directories().config().agent().ok();
    let takes_pins = config.as_ref().is_some_and(|config| config.first_use_pins);
    let secret = request
        .fields
        .given("secret")
        .filter(|text| config.as_ref().is_some_and(|config| is_reference(text, config)));
    let example = config.and_then(|config| {
        example_reference(&config, "hue", "key")
            .filter(|text| text.parse().is_ok_and(|reference| is_writable(&reference, &config)))
    });
    let row = |device: &&DeviceStatus| json!({ "status": device, "trouble": device.problem(takes_pins) });
    let context = json!({
        "devices": shown.iter().map(row).collect::<Vec<_>>(), "has_agent": status.is_some(), "pager": pager, "q": request.fields.get("q"),
        "error": error, "secret": secret, "example": example, "form": request.fields.echo(&PAIRING_FIELDS),
        "providers": Vec::from_iter(PairingProvider::ALL.iter().map(|provider| provider.name)),
    });
    request.show("devices.html", context).await
}

pub(in crate::page) async fn remove(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, mut allowlist) =
        (request.fields.get("device"), AllowlistEdit::open(&request.directories().config())?);
    allowlist
        .validate()?
        .devices
        .get(name)
        .with_context(|| format!("there is no device `{name}` any more"))?;
    allowlist.remove(EntryKind::Device, name);
    let edit = PolicyEdit::of_allowlist(&allowlist)?;
    let preview = preview(&edit, request)?;
    if is_confirmed(&preview, request) {
        return commit::save_allowlist(&edit, "devices", &format!("Removed the device {name}."), request)
            .await;
    }
    request
        .show(
            "remove_device.html",
            json!({ "device": name, "preview": preview, "users": connections_of(name, request) }),
        )
        .await
}

/// Names the connections that send a credential to the device `name`.
fn connections_of(name: &str, request: &PageRequest) -> Vec<String> {
    let Ok(catalog) = request.catalog() else { return Vec::new() };
    catalog
        .policy
        .connections()
        .filter(|connection| connection.names_device(name))
        .map(|connection| connection.name.clone())
        .collect()
}
