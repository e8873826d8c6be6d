//! The Devices page: pins, mismatches and pairing. Only the certificate that was shown can be pinned
//! (LEGATE-SEC-014).

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use legate_authoring::AllowlistEdit;
use legate_daemon::{DeviceStatus, PinChange};
use legate_dial::{PeerCertificate, Pin};
use legate_executor::PairingProvider;
use legate_policy::{PinSource, Rules};
use serde_json::{Value, json};

use super::{commit, is_reference};
use crate::devices::{
    ButtonPairing, NewDevice, change_first_use_pin, fetch_certificate, find_provider, pin_of, pin_to_add,
    statuses,
};
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;

const PER_PAGE: usize = 50;
const BUTTON_TIMEOUT: Duration = Duration::from_secs(60);
const PAIRING_FIELDS: [&str; 5] = ["address", "name", "fingerprint", "public_key", "provider"];
const CHANGED_SINCE_SHOWN: &str = "Nothing was pinned: the device or the files have changed since you looked. Review the current details below.";

pub(in crate::page) async fn list(request: &PageRequest, error: Option<String>) -> anyhow::Result<Reply> {
    let (mut devices, wanted) =
        (statuses(request.directories()).await?, request.fields.get("q").to_lowercase());
    devices.retain(|device| device.name.contains(&wanted) || device.address.contains(&wanted));
    devices.sort_by_key(|device| (device.shown.is_none(), device.pin.is_some()));
    let (shown, pager) = page_of(&devices, PER_PAGE, request);
    let config = request.directories().config().agent().ok();
    let takes_pins = config.as_ref().is_some_and(|config| config.first_use_pins);
    let secret = request
        .fields
        .given("secret")
        .filter(|text| config.is_some_and(|config| is_reference(text, &config)));
    let row = |device: &DeviceStatus| json!({ "status": device, "trouble": device.problem(takes_pins) });
    let context = json!({
        "devices": shown.iter().map(row).collect::<Vec<_>>(), "pager": pager, "q": request.fields.get("q"), "error": error, "secret": secret,
        "form": request.fields.echo(&PAIRING_FIELDS), "providers": Vec::from_iter(PairingProvider::ALL.iter().map(|provider| provider.name)),
    });
    request.show("devices.html", context).await
}

pub(in crate::page) async fn pair(request: &PageRequest) -> anyhow::Result<Reply> {
    match try_to_pair(request).await {
        Err(error) => list(request, Some(format!("{error:#}"))).await,
        paired => paired,
    }
}

async fn try_to_pair(request: &PageRequest) -> anyhow::Result<Reply> {
    let (fields, directories) = (&request.fields, request.directories());
    let (name, fingerprint) = (
        fields.given("name").map(str::parse).transpose(),
        fields.given("fingerprint").map(str::parse).transpose(),
    );
    let wanted = name
        .and_then(|name| NewDevice::new(fields.get("address"), None, name, fingerprint?))
        .map_err(anyhow::Error::msg)?;
    let provider = fields.given("provider").map(find_provider).transpose().map_err(anyhow::Error::msg)?;
    let pairing = provider
        .map(|provider| ButtonPairing::prepare(provider, fields.get("secret"), &wanted.name, directories))
        .transpose()?;

    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let (rules, name) = (allowlist.validate()?, wanted.name.as_str());
    let shown = fetch_certificate(&wanted.origin, &rules, directories).await.map_err(anyhow::Error::msg)?;
    let new = pin_to_add(&wanted, &shown, &rules, fields.given("public_key").is_some())
        .map_err(anyhow::Error::msg)?;
    if new.is_none() && pairing.is_none() {
        return request.done("devices", Severity::Good, format!("{name} is paired already."));
    }
    let mut hidden = fields.echo(&PAIRING_FIELDS);
    hidden["secret"] = json!(pairing.as_ref().map(|pairing| pairing.reference.to_string()));
    let prompt = TrustPrompt {
        route: "pair",
        name,
        origin: wanted.origin.to_string(),
        shown,
        old: None,
        new,
        button: pairing.as_ref().zip(provider).map(|(pairing, provider)| json!({ "instruction": provider.instruction, "connection": pairing.edit.name(), "text": pairing.connection_text() })),
        hidden,
    };
    if let Some(question) = prompt.show_unless_confirmed(request).await? {
        return Ok(question);
    }

    let mut to_commit = None;
    if let Some(pin) = new {
        allowlist.add_device(&wanted.name, &wanted.origin, pin);
        to_commit = commit::save_allowlist(&allowlist, request).await?;
    }
    match (to_commit, pairing) {
        (Some(to_commit), _) => Ok(to_commit),
        (None, Some(pairing)) => pair_by_button(&pairing, &allowlist.validate()?, request).await,
        (None, None) => request.done("devices", Severity::Good, format!("Paired {name}.")),
    }
}

async fn pair_by_button(
    pairing: &ButtonPairing,
    rules: &Rules,
    request: &PageRequest,
) -> anyhow::Result<Reply> {
    pairing
        .store_key(rules, BUTTON_TIMEOUT, |_| ())
        .await
        .context("the device is pinned, but it gave no key")?;
    let stored = format!("Paired. The key works, and is stored at {}.", pairing.reference);
    let Some(text) =
        pairing.write_connection(request.directories()).await?.and_then(|written| written.to_commit)
    else {
        return request.done("devices", Severity::Good, stored);
    };
    request.session.add_notice(Severity::Good, stored);
    let edit = &pairing.edit;
    commit::show(request, Some(edit.name()), edit.file(), &edit.diff(&text), &text).await
}

pub(in crate::page) async fn repin(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, directories) = (request.fields.get("name"), request.directories());
    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let rules = allowlist.validate()?;
    let device = rules.devices.get(name).with_context(|| format!("there is no device `{name}` any more"))?;
    let old = pin_of(device, directories)?;
    let shown = fetch_certificate(&device.origin, &rules, directories)
        .await
        .map_err(|error| anyhow!("{name}: {error}"))?;
    let new = old.map_or(shown.certificate, |old| shown.fingerprint_like(old));
    if old == Some(new) {
        return request.done(
            "devices",
            Severity::Good,
            format!("{name} shows the certificate that it is pinned to."),
        );
    }
    let prompt = TrustPrompt {
        route: "repin",
        name,
        origin: device.origin.to_string(),
        shown,
        old,
        new: Some(new),
        button: None,
        hidden: json!({ "name": name }),
    };
    if let Some(question) = prompt.show_unless_confirmed(request).await? {
        return Ok(question);
    }
    if device.pin == PinSource::FirstUse {
        change_first_use_pin(PinChange { device: name, old, new: Some(new), by: "repin" }, directories)
            .await?;
    } else {
        ensure!(
            allowlist.set_device_pin(name, new),
            "the entry of `{name}` cannot be found; edit its pin in the file"
        );
        if let Some(to_commit) = commit::save_allowlist(&allowlist, request).await? {
            return Ok(to_commit);
        }
    }
    request.done("devices", Severity::Good, format!("{name} is pinned to its new certificate."))
}

/// The page that asks whether to trust a certificate.
struct TrustPrompt<'a> {
    route: &'a str,
    name: &'a str,
    origin: String,
    shown: PeerCertificate,
    old: Option<Pin>,
    new: Option<Pin>,
    /// For a button pairing, the instruction for the admin and the connection that would be written.
    button: Option<Value>,
    hidden: Value,
}

impl TrustPrompt<'_> {
    async fn show_unless_confirmed(self, request: &PageRequest) -> anyhow::Result<Option<Reply>> {
        let (Self { shown, name, .. }, catalog) = (&self, request.catalog()?);
        let senders = catalog
            .policy
            .connections()
            .filter(|connection| connection.names_device(name))
            .map(|connection| &connection.name);
        let text = |pin: Option<Pin>| pin.map(|pin| pin.to_string());
        let mut context = json!({
            "route": self.route, "name": name, "origin": self.origin, "old": text(self.old), "new": text(self.new),
            "certificate": shown.certificate.to_string(), "public_key": shown.public_key.to_string(),
            "subject": shown.subject, "issuer": shown.issuer, "valid_until": shown.valid_until,
            "senders": senders.collect::<Vec<_>>(), "button": self.button, "hidden": self.hidden,
        });
        let content_digest = super::content_digest(&context.to_string());
        match request.fields.given("seal") {
            Some(given) if given == content_digest => return Ok(None),
            Some(_) => request.session.add_notice(Severity::Bad, CHANGED_SINCE_SHOWN),
            None => {}
        }
        context["seal"] = content_digest.into();
        request.show("pin.html", context).await.map(Some)
    }
}
