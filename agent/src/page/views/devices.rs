//! Devices: pins, mismatches and pairing. Only the certificate that was shown is pinned (LEGATE-SEC-014).

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use legate_authoring::AllowlistEdit;
use legate_dial::{Pin, Shown};
use legate_executor::{Provider, first_contact};
use legate_policy::{PinSource, Rules};
use serde_json::{Value, json};

use super::{commit, is_reference};
use crate::manage::ceremony::{Ceremony, provider};
use crate::manage::devices::{Wanted, change_first_use_pin, judge, pin_of, statuses};
use crate::observe::DeviceStatus;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::visit::Visit;
use crate::pinning::PinChange;

const PER_PAGE: usize = 50;
const BUTTON_PATIENCE: Duration = Duration::from_secs(60);
const PAIRING_FIELDS: [&str; 5] = ["address", "name", "fingerprint", "public_key", "provider"];
const MOVED_ON: &str =
    "Nothing was pinned: the device or the files have changed since you looked. This is how they stand now.";

pub(in crate::page) async fn list(visit: &Visit, error: Option<String>) -> anyhow::Result<Reply> {
    let (mut devices, wanted) = (statuses(visit.directories()).await?, visit.fields.get("q").to_lowercase());
    devices.retain(|device| device.name.contains(&wanted) || device.address.contains(&wanted));
    devices.sort_by_key(|device| (device.shown.is_none(), device.pin.is_some()));
    let (shown, pager) = page_of(&devices, PER_PAGE, visit);
    let config = visit.directories().config().agent().ok();
    let takes_pins = config.as_ref().is_some_and(|config| config.first_use_pins);
    let secret =
        visit.fields.given("secret").filter(|text| config.is_some_and(|config| is_reference(text, &config)));
    let row = |device: &DeviceStatus| json!({ "status": device, "trouble": device.trouble(takes_pins) });
    let context = json!({
        "devices": shown.iter().map(row).collect::<Vec<_>>(), "pager": pager, "q": visit.fields.get("q"), "error": error, "secret": secret,
        "form": visit.fields.echo(&PAIRING_FIELDS), "providers": Vec::from_iter(Provider::ALL.iter().map(|provider| provider.name)),
    });
    visit.show("devices.html", context).await
}

pub(in crate::page) async fn pair(visit: &Visit) -> anyhow::Result<Reply> {
    match try_to_pair(visit).await {
        Err(why) => list(visit, Some(format!("{why:#}"))).await,
        paired => paired,
    }
}

async fn try_to_pair(visit: &Visit) -> anyhow::Result<Reply> {
    let (fields, directories) = (&visit.fields, visit.directories());
    let (name, fingerprint) = (
        fields.given("name").map(str::parse).transpose(),
        fields.given("fingerprint").map(str::parse).transpose(),
    );
    let wanted = name
        .and_then(|name| Wanted::new(fields.get("address"), None, name, fingerprint?))
        .map_err(anyhow::Error::msg)?;
    let provider = fields.given("provider").map(provider).transpose().map_err(anyhow::Error::msg)?;
    let ceremony = provider
        .map(|provider| Ceremony::prepare(provider, fields.get("secret"), &wanted.name, directories))
        .transpose()?;

    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let (rules, name) = (allowlist.validate()?, wanted.name.as_str());
    let shown = first_contact(&rules.allowlist, &wanted.origin).await.map_err(anyhow::Error::msg)?;
    let new =
        judge(&wanted, &shown, &rules, fields.given("public_key").is_some()).map_err(anyhow::Error::msg)?;
    if new.is_none() && ceremony.is_none() {
        return visit.done("devices", Tone::Good, format!("{name} is paired already."));
    }
    let mut hidden = fields.echo(&PAIRING_FIELDS);
    hidden["secret"] = json!(ceremony.as_ref().map(|ceremony| ceremony.reference.to_string()));
    let asking = Asking {
        route: "pair",
        name,
        origin: wanted.origin.to_string(),
        shown,
        old: None,
        new,
        button: ceremony.as_ref().zip(provider).map(|(ceremony, provider)| json!({ "instruction": provider.instruction, "connection": ceremony.edit.name(), "text": ceremony.connection_text() })),
        hidden,
    };
    if let Some(question) = asking.unless_answered(visit).await? {
        return Ok(question);
    }

    let mut to_commit = None;
    if let Some(pin) = new {
        allowlist.add_device(&wanted.name, &wanted.origin, pin);
        to_commit = commit::save_allowlist(&allowlist, visit).await?;
    }
    match (to_commit, ceremony) {
        (Some(to_commit), _) => Ok(to_commit),
        (None, Some(ceremony)) => hold(&ceremony, &allowlist.validate()?, visit).await,
        (None, None) => visit.done("devices", Tone::Good, format!("Paired {name}.")),
    }
}

async fn hold(ceremony: &Ceremony, rules: &Rules, visit: &Visit) -> anyhow::Result<Reply> {
    ceremony
        .store_key(rules, BUTTON_PATIENCE, |_| ())
        .await
        .context("the device is pinned, but it gave no key")?;
    let stored = format!("Paired. The key works, and is stored at {}.", ceremony.reference);
    let Some(text) =
        ceremony.write_connection(visit.directories()).await?.and_then(|written| written.to_commit)
    else {
        return visit.done("devices", Tone::Good, stored);
    };
    visit.session.tell(Tone::Good, stored);
    let edit = &ceremony.edit;
    commit::show(visit, Some(edit.name()), edit.file(), &edit.diff(&text), &text).await
}

pub(in crate::page) async fn repin(visit: &Visit) -> anyhow::Result<Reply> {
    let (name, directories) = (visit.fields.get("name"), visit.directories());
    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let rules = allowlist.validate()?;
    let device = rules.devices.get(name).with_context(|| format!("there is no device `{name}` any more"))?;
    let old = pin_of(device, directories)?;
    let shown =
        first_contact(&rules.allowlist, &device.origin).await.map_err(|why| anyhow!("{name}: {why}"))?;
    let new = old.map_or(shown.certificate, |old| shown.like(old));
    if old == Some(new) {
        return visit.done(
            "devices",
            Tone::Good,
            format!("{name} shows the certificate that it is pinned to."),
        );
    }
    let asking = Asking {
        route: "repin",
        name,
        origin: device.origin.to_string(),
        shown,
        old,
        new: Some(new),
        button: None,
        hidden: json!({ "name": name }),
    };
    if let Some(question) = asking.unless_answered(visit).await? {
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
        if let Some(to_commit) = commit::save_allowlist(&allowlist, visit).await? {
            return Ok(to_commit);
        }
    }
    visit.done("devices", Tone::Good, format!("{name} is pinned to its new certificate."))
}

/// The question whether to trust a certificate.
struct Asking<'a> {
    route: &'a str,
    name: &'a str,
    origin: String,
    shown: Shown,
    old: Option<Pin>,
    new: Option<Pin>,
    /// What getting a key by the device's button would take, and write.
    button: Option<Value>,
    hidden: Value,
}

impl Asking<'_> {
    async fn unless_answered(self, visit: &Visit) -> anyhow::Result<Option<Reply>> {
        let (Self { shown, name, .. }, books) = (&self, visit.books()?);
        let senders = books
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
        let seal = super::seal(&context.to_string());
        match visit.fields.given("seal") {
            Some(given) if given == seal => return Ok(None),
            Some(_) => visit.session.tell(Tone::Bad, MOVED_ON),
            None => {}
        }
        context["seal"] = seal.into();
        visit.show("pin.html", context).await.map(Some)
    }
}
